"""The routes by which a test runner picks each test's cassette. docs/test-runners.md has them."""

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
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.text import printable
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.app import PassThrough
from relaycli.recorder.renamed_tape import RenamedTape
from relaycli.recorder.shared_tape import SharedTape
from relaycli.recorder.tape import Tape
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

    def note_use(self, record: Record) -> None:
        self.used.add(record.key)


def idle_tape() -> Tape:
    """Return a tape on which every call is a miss."""
    return Tape(CassetteChoice(mode="replay"), FrontEnd(), RecorderSettings())


class Control:
    """An ASGI application: these routes, and the pass-through on all others."""

    def __init__(
        self, inner: PassThrough, token: str, events: Events, profiles_file: Path | None
    ) -> None:
        self.cancel_calls = inner.cancel_calls
        self._inner = inner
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
        match request.method, *request.scope["path"].removeprefix(PREFIX).split("/"):
            case "POST", "cassettes":
                return self._start(_Opening.model_validate_json(body))
            case "DELETE", "cassettes", name if name in self._open:
                return await self._finish(*self._open.pop(name))
            case "GET", "cassettes", name, "calls" if name in self._open:
                return {"calls": [_call(*each) for each in self._open[name][0].exchanges or ()]}
            case "POST", "cassettes", name, action if name in self._open:
                return self._act(self._open[name][0], action, body)
            case "POST", "prune":
                return {"dropped": _prune(_Pruning.model_validate_json(body))}
        raise _unknown()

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
        if opening.formerly and opening.mode != "record":
            tape = RenamedTape(choice, runner, settings)
            tape.look_in(opening.formerly, adopt=opening.adopt)
        elif opening.claims:
            tape = SharedTape(choice, runner, settings, opening.claims)
        else:
            tape = Tape(choice, runner, settings)
        tape.events, tape.exchanges = self._events, []
        self._open[name := next(self._ids)] = tape, runner
        self._inner.tape = tape
        keys = placeholder_keys({})
        with suppress(RelayError):  # A damaged cassette is reported when it is asked.
            keys = placeholder_keys({}, tape.hosts) if tape.is_replay else {}
        return {"id": name, "keys": keys}

    def _act(self, tape: Tape, action: str, body: bytes) -> JsonObject:
        match action:
            case "use":
                self._inner.tape = tape
            case "rewind":
                tape.rewind()
            case "fail":
                failure = _Failure.model_validate_json(body)
                tape.failures_to_inject.extend([failure.status] * failure.times)
            case "cut":
                tape.cuts_to_inject.append(_Cut.model_validate_json(body).after)
            case "problems":
                return {"problems": _take_problems(tape)}
            case "connections":
                wanted = _Connection.model_validate_json(body)
                origin = Origin("http" if wanted.port == 80 else "https", wanted.host, wanted.port)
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
        if warning := tape.stand_in_warning:
            warnings.append(f"{tape.path}: {warning}")
        return {
            "problems": _take_problems(tape),
            "warnings": list(map(printable, warnings)),
            "counts": {**tape.outcomes, "replayed more often than recorded": tape.reused},
            "unused": len(tape.unused),
            "skippedStep": tape.skipped_step,
            "used": list(runner.used),
        }


def _unknown() -> ApiError:
    return ApiError(404, "unknown_url", "There is no such route, or no such open cassette")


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
