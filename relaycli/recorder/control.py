"""The routes by which a test runner picks each test's cassette. See examples/vitest/README.md."""

import os
import secrets
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from relaycli.config.discovery import load_config
from relaycli.config.recording import RecorderSettings
from relaycli.core.advice import Advice
from relaycli.core.errors import RelayError
from relaycli.core.events import Events
from relaycli.core.json_model import JsonModel, faults_of
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.text import printable
from relaycli.core.types import ModelInvocationResult, ModelToolCall
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.background import Recorder
from relaycli.recorder.direct import address_of
from relaycli.recorder.guard import seccomp
from relaycli.recorder.guard.adoption import adopt
from relaycli.recorder.hooks import NODE_HOOK, PYTHON_HOOK
from relaycli.recorder.renamed_tape import RenamedTape
from relaycli.recorder.shared_tape import SharedTape
from relaycli.recorder.tape import Tape
from relaycli.recorder.vcr_cassette import read_interactions
from relaycli.recorder.vcr_tape import VcrCassette, VcrTape
from relaycli.recorder.vendors import placeholder_keys
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.matcher import CassetteMode
from relaycli.store.records import Record, RecordKey
from relaycli.store.upkeep import keep_only

VERSIONS = [1]
PREFIX = "/relay/v1/"

_ADVICE = {
    "recordMissing": Advice.RECORD_MISSING,
    "recordHost": Advice.RECORD_HOST,
    "allowHost": Advice.ALLOW_HOST,
}


class _Body(JsonModel):
    model_config = ConfigDict(extra="forbid", strict=False)


class _Opening(_Body):
    path: Path
    mode: CassetteMode = "replay"
    folder: Path = Path()
    mask: tuple[str, ...] = ()
    record_hosts: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    offline: bool = False
    from_vcr: bool = False
    strict: bool = False
    claims: Path | None = None
    formerly: tuple[Path, ...] = ()
    adopt: bool = False
    wording: dict[Literal["recordMissing", "recordHost", "allowHost"], str] | None = None


class _Failure(_Body):
    status: int = Field(ge=400, le=599)
    times: int = Field(1, ge=1, le=100_000)


class _Cut(_Body):
    after: int = Field(ge=0)


class _ToolCall(_Body):
    name: str = Field(min_length=1)
    input: JsonObject = Field(default_factory=dict)


class _Reply(_Body):
    text: str = ""
    tool_calls: tuple[_ToolCall, ...] = ()


class _VcrOpening(_Body):
    paths: tuple[Path, ...] = Field(min_length=1)
    interactions: list[JsonObject] | None = None


class _Adoption(_Body):
    socket: str


class _Connection(_Body):
    host: str
    port: int


class _Pruning(_Body):
    path: Path
    used: set[tuple[str | int | None, ...]]
    keep_exchanges: bool = False
    keep_file: bool = False


class _Runner(FrontEnd):
    """Speaks in a test runner's words, and remembers which records were used."""

    def __init__(self, opening: _Opening) -> None:
        vars(self)["wording"] = {_ADVICE[n]: text for n, text in (opening.wording or {}).items()}
        self.used: set[RecordKey] = set()
        # A later request repeats a made-up call's id, so each run must give the same ones.
        self.call_ids = (f"call_relay_{number}" for number in count(1))

    def note_use(self, record: Record) -> None:
        self.used.add(record.key)


def idle_tape() -> Tape:
    """Return a tape on which every call is a miss."""
    return Tape(CassetteChoice(mode="replay"), FrontEnd(), RecorderSettings())


class Control:
    """An ASGI application: these routes, and the pass-through on all others."""

    def __init__(
        self, recorder: Recorder, token: str, events: Events, profiles_file: Path | None
    ) -> None:
        self.cancel_calls = recorder.application.cancel_calls
        self._inner = recorder.application
        self._recorder = recorder
        self._vcr_cassettes: dict[str, VcrCassette] = {}
        self._authorization = f"Bearer {token}".encode()
        self._events = events
        self._open: dict[str, tuple[Tape, _Runner]] = {}
        self._ids = map(str, count(1))
        self._config = cache(lambda folder: load_config(profiles_file, os.environ, folder).config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(PREFIX) or self._inner.is_proxied(scope):
            return await self._inner(scope, receive, send)
        try:
            status, answer = 200, await self._answer(Request(scope, receive))
        except ApiError as error:
            status, answer = error.status, {"error": str(error)}
        except ValidationError as error:
            status, answer = 400, {"error": "; ".join(faults_of(error))}
        except (RelayError, OSError) as error:
            status, answer = 400, {"error": str(error)}
        respond = Response(json_bytes(answer), status, media_type="application/json")
        return await respond(scope, receive, send)

    async def _answer(self, request: Request) -> JsonObject:
        offered = request.headers.get("authorization", "").encode("latin-1")
        if not secrets.compare_digest(offered, self._authorization):
            raise ApiError(401, "invalid_api_key", "These routes need the token that relay printed")
        body = await request.body() or b"{}"
        route = request.method, *request.scope["path"].removeprefix(PREFIX).split("/")
        match route:
            case "POST", "cassettes":
                return self._start(_Opening.model_validate_json(body))
            case "DELETE", "cassettes", name if name in self._open:
                return await self._finish(*self._open.pop(name))
            case "GET", "cassettes", name, "calls" if name in self._open:
                return {"calls": [_call(*each) for each in self._open[name][0].exchanges or ()]}
            case "POST", "cassettes", name, action if name in self._open:
                return self._act(*self._open[name], action, body)
            case "POST", "prune":
                return {"dropped": _prune(_Pruning.model_validate_json(body))}
            case "POST", "vcr":
                return self._open_vcr(_VcrOpening.model_validate_json(body))
            case "DELETE", "vcr", name if name in self._vcr_cassettes:
                del self._vcr_cassettes[name]
                return {}
        return self._answer_for_guard(route, body)

    def _answer_for_guard(self, route: tuple[str, ...], body: bytes) -> JsonObject:
        match route:
            case "GET", "hooks":
                return {
                    "python": str(PYTHON_HOOK),
                    "node": str(NODE_HOOK),
                    "guard": seccomp.__file__,
                }
            case "POST", "guard":
                name = _Adoption.model_validate_json(body).socket
                return {"needsReader": adopt(self._recorder.guard, name)}
            case "POST", "guard", "pause" | "resume" as action:
                self._recorder.direct.is_paused = action == "pause"
                return {}
        raise _unknown()

    def _open_vcr(self, opening: _VcrOpening) -> JsonObject:
        interactions = []
        for path in opening.paths:
            interactions += read_interactions(path, opening.interactions)
        name = next(self._ids)
        self._vcr_cassettes[name] = VcrCassette(opening.paths[0], interactions)
        return {"id": name}

    def _start(self, opening: _Opening) -> JsonObject:
        settings = self._config(opening.folder.absolute()).recorder.adding(
            masks=opening.mask,
            record_hosts=opening.record_hosts,
            allow_hosts=opening.allow_hosts,
            ignore=opening.ignore,
            offline=opening.offline,
            strict=opening.strict,
        )
        choice, runner = CassetteChoice(opening.path, opening.mode), _Runner(opening)
        tape: Tape
        if opening.from_vcr:
            tape = VcrTape(opening.path, runner, settings, self._vcr_cassettes)
        elif opening.formerly and opening.mode != "record":
            tape = RenamedTape(choice, runner, settings)
            tape.look_in(opening.formerly, adopt=opening.adopt)
        elif opening.claims:
            tape = SharedTape(choice, runner, settings, opening.claims)
        else:
            tape = Tape(choice, runner, settings)
        tape.events = self._events if tape.may_go_live else None
        tape.exchanges = []
        name = next(self._ids)
        self._open[name] = tape, runner
        self._inner.tape = tape
        keys = placeholder_keys({})
        with suppress(RelayError):  # A damaged cassette is reported when it is asked.
            keys = {} if tape.may_go_live else placeholder_keys({}, tape.hosts)
        return {"id": name, "keys": keys}

    def _act(self, tape: Tape, runner: _Runner, action: str, body: bytes) -> JsonObject:
        match action:
            case "use":
                self._inner.tape = tape
            case "rewind":
                tape.rewind()
            case "fail":
                failure = _Failure.model_validate_json(body)
                tape.to_inject.extend([failure.status] * failure.times)
            case "reply":
                tape.to_inject.append(_reply(_Reply.model_validate_json(body), runner))
            case "direct":
                tape.connections.expects_strays = True
            case "cut":
                tape.cuts_to_inject.append(_Cut.model_validate_json(body).after)
            case "problems":
                return {"problems": _take_problems(tape)}
            case "connections":
                wanted = _Connection.model_validate_json(body)
                origin = address_of(wanted.host, wanted.port)
                return {"refusal": tape.connections.let_through(origin)}
            case _:
                raise _unknown()
        return {}

    async def _finish(self, tape: Tape, runner: _Runner) -> JsonObject:
        if self._inner.tape is tape:
            self._inner.tape = idle_tape()
        await tape.finish(GRACE_SECONDS)
        reached = (host for host in tape.connections.untouched if not host.startswith("localhost"))
        warnings = [f"Reached, and not recorded: {host}" for host in reached]
        warnings += tape.connections.warnings()
        if warning := tape.stand_in_warning:
            warnings.append(f"{tape.path}: {warning}")
        return {
            "problems": _take_problems(tape),
            "warnings": list(map(printable, warnings)),
            "counts": {**tape.outcomes, "replayed more often than recorded": tape.reused},
            "unused": len(tape.unused),
            "skippedStep": tape.skipped_step,
            "drift": list(map(printable, tape.drift)) if isinstance(tape, VcrTape) else [],
            "used": list(runner.used),
        }


def _unknown() -> ApiError:
    return ApiError(404, "unknown_url", "There is no such route, or no such open cassette")


def _reply(wanted: _Reply, runner: _Runner) -> ModelInvocationResult:
    calls = [
        ModelToolCall(id=next(runner.call_ids), name=call.name, input=call.input)
        for call in wanted.tool_calls
    ]
    return ModelInvocationResult(
        provider="relay", model="", output_text=wanted.text, tool_calls=calls
    )


def _take_problems(tape: Tape) -> list[str]:
    problems = [*tape.faults, *tape.misses]
    tape.faults.clear()
    tape.misses.clear()
    return list(map(printable, problems))


def _call(request: JsonObject, response: JsonObject) -> JsonObject:
    from relaycli.recorder.exchange_reading import read_exchange

    record = RecordedExchange({"request": request, "response": response})
    read = read_exchange(record)
    return {
        "route": record.route,
        "status": record.status,
        "model": read.reply.configured_model,
        "body": request.get("json"),
        "messages": [{"role": m.role, "text": m.shown} for m in read.asked.request.messages],
        "text": read.reply.output_text,
        "toolCalls": [{"name": c.name, "input": c.input} for c in read.reply.tool_calls],
    }


def _prune(pruning: _Pruning) -> int:
    def is_wanted(record: Record) -> bool:
        is_unseen = pruning.keep_exchanges and isinstance(record, RecordedExchange)
        return is_unseen or type(record) is Record or record.key in pruning.used

    return keep_only(pruning.path, is_wanted, keep_file=pruning.keep_file)
