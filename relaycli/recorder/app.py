"""The pass-through, as an ASGI application."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal
from urllib.parse import unquote

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from relaycli.core.advice import Advice, advised, worded
from relaycli.core.errors import CassetteError, RelayError, RequestCancelledError
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.runtime import elapsed_ms
from relaycli.core.system.threads import in_daemon_thread
from relaycli.models.wire.hosts import is_telemetry
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.downstream import Downstream
from relaycli.recorder.forwarding import Forwarding, with_injected_cut
from relaycli.recorder.hosting.access import Access
from relaycli.recorder.hosting.bodies import read_body
from relaycli.recorder.hosting.failures import api_error, no_websocket, retry_headers
from relaycli.recorder.requests import ProgramRequest, StoredRequest, stored_request
from relaycli.recorder.tape import Tape
from relaycli.recorder.upstream import Providers, Source
from relaycli.recorder.vendors import VENDORS, Vendor, VendorServer, proxied, split_path
from relaycli.store.masks.secret_shapes import without_secrets

Outcome = Literal["replayed", "recorded", "passed on", "missed", "injected", "dropped", "failed"]

# The official SDKs prefer this to `retry-after`, so a replayed failure costs a test no time.
_NO_WAIT = {"retry-after-ms": "1"}
# Masking more than this would keep other clients waiting.
_LARGE_BODY = 250_000
_NEEDS_SECRET = "The base URL must be the whole one that relay gave, with its secret"
_CODE_OF_STATUS = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


@dataclass(slots=True)
class ExchangeLog:
    """What became of one request."""

    method: str
    path: str
    outcome: Outcome = "failed"
    status: int | None = None
    milliseconds: float = 0
    warning: str = ""


class PassThrough:
    """Sends each request to its vendor's server, or answers it from `tape`, which may change.

    Its base URLs start with `secret`, since other users of this machine can reach its port too.
    """

    def __init__(
        self,
        providers: Providers,
        tape: Tape,
        host: str = "127.0.0.1",
        on_finish: Callable[[ExchangeLog], object] = ignore,
        secret: str = "",
    ) -> None:
        self.secret = secret or secrets.token_hex(16)
        self.providers = providers
        self.tape = tape
        self._access = Access(host, token=None)
        self._on_finish = on_finish
        self._origins: dict[object, Origin] = {}

    @contextmanager
    def coming_from(self, address: object, origin: Origin | None) -> Iterator[None]:
        """Take the requests from one of the proxy's sockets as meant for `origin`."""
        if origin:
            self._origins[address] = origin
        try:
            yield
        finally:
            self._origins.pop(address, None)

    def is_proxied(self, scope: Scope) -> bool:
        """Whether a request is meant for another host."""
        return tuple(scope["client"] or ()) in self._origins

    def cancel_calls(self) -> None:
        """End every call. What has come of its response is recorded as cut."""
        self.tape.stopping.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, tape, request = time.perf_counter(), self.tape, Request(scope, receive)
        path = scope["raw_path"].decode("latin-1")
        server: VendorServer | None
        is_own_client = True
        if origin := self._origins.get(tuple(scope["client"] or ())):
            server, path = proxied(origin, path)
            vendor, base = server.vendor, server.url
            shown = origin.name + without_secrets(scope["path"])
        else:
            is_own_client, shown = self._after_secret(path)
            own, path = split_path(shown)
            server, vendor = own and self.providers.servers[own.name], own or VENDORS[0]
            base = f"http://{request.headers.get('host')}/{self.secret}{vendor.prefix}"
        client = Downstream(request, send, base)
        log = ExchangeLog(request.method, unquote(shown))
        try:
            with tape.serving():
                if not origin:
                    self._access.check(request.headers)
                if not is_own_client:
                    raise ApiError(401, "invalid_base_url", _NEEDS_SECRET)
                await self._answer(await _read(request, server, path), tape, client, log)
        except ClientDisconnect:
            pass
        except Exception as error:
            failure = api_error(error)
            log.warning = str(failure)
            if not isinstance(error, ApiError | RequestCancelledError):
                tape.keep(tape.faults, log.warning)
            if client.status is None:
                body = vendor.error_body(failure)
                await client.send_json(failure.status, body, retry_headers(failure))
        finally:
            log.status, log.milliseconds = client.status, elapsed_ms(started, time.perf_counter)
            tape.outcomes[log.outcome] += 1
            self._on_finish(log)

    def _after_secret(self, path: str) -> tuple[bool, str]:
        """Return whether a path starts with the secret, and the path without it."""
        first, _, rest = path.removeprefix("/").partition("/")
        if secrets.compare_digest(first.encode("latin-1"), self.secret.encode()):
            return True, f"/{rest}"
        return False, path

    async def _answer(
        self, request: ProgramRequest, tape: Tape, client: Downstream, log: ExchangeLog
    ) -> None:
        if is_telemetry(request.path) and not tape.may_go_live:
            log.outcome = "dropped"
            return await client.send_json(200, {}, {})
        if is_telemetry(request.path):
            log.outcome = "passed on"
            return await Forwarding(self.providers, request, client, tape).run()
        if tape.to_inject and await _inject(request, tape, client):
            log.outcome = "injected"
            return None
        if tape.path is None and not tape.is_replay:
            metered = None
            with suppress(ApiError):  # What relay cannot read may still be fine for the provider.
                metered = await self._stored(request, tape) if tape.events else None
            await _forward(Forwarding(self.providers, request, client, tape), metered, tape)
            log.outcome = "passed on"
            return None
        return await self._play_or_record(request, tape, client, log)

    async def _play_or_record(
        self, request: ProgramRequest, tape: Tape, client: Downstream, log: ExchangeLog
    ) -> None:
        stored = await self._stored(request, tape)
        async with tape.lock_request(stored):
            response = tape.play(stored)
            if not response and tape.look_again(stored):
                stored = await self._stored(request, tape)
                response = tape.play(stored)
            if not response:
                source = tape.source_for(request, stored, self.providers)
                if not source:
                    log.outcome = "missed"
                    raise _miss(request, stored, tape)
                async with tape.live_request():
                    return await self._record(source, request, stored, tape, client, log)
        log.outcome = "replayed"
        tape.first_miss.forget()
        if response["status"] >= 400:
            response["headers"] |= _NO_WAIT
        return await client.send_stored(with_injected_cut(response, tape))

    async def _stored(self, request: ProgramRequest, tape: Tape) -> StoredRequest:
        reduce = partial(stored_request, request, tape.masks, repeat=tape.repeat)
        return await in_daemon_thread(reduce) if len(request.body) > _LARGE_BODY else reduce()

    async def _record(
        self,
        source: Source,
        request: ProgramRequest,
        stored: StoredRequest,
        tape: Tape,
        client: Downstream,
        log: ExchangeLog,
    ) -> None:
        def record(read_response: Callable[[], JsonObject], latency_ms: float) -> None:
            try:
                response, server = read_response(), forwarding.host
                tape.record(stored, response, latency_ms, abandoned=client.gave_up, server=server)
                log.outcome = "recorded"
            except (RelayError, ValueError) as error:
                # The program still gets it: an error would only make it pay again.
                log.warning = f"The response to {log.method} {log.path} was not recorded: {error}"
                tape.keep(tape.faults, log.warning)
                if isinstance(error, CassetteError):
                    tape.write_error = error

        forwarding = Forwarding(source, request, client, tape, record)
        try:
            await _forward(forwarding, stored, tape)
        finally:
            is_given_up = client.has_left or tape.stopping.cancelled
            if is_given_up and not (forwarding.arrival and forwarding.arrival.is_whole):
                cause = "it had not ended when relay stopped waiting"
                tape.keep(tape.faults, f"{log.method} {log.path} is not recorded whole: {cause}")


async def _read(request: Request, server: VendorServer | None, path: str) -> ProgramRequest:
    if server is None:
        prefixes = ", ".join(each.prefix for each in VENDORS)
        raise ApiError(404, "unknown_url", f"relay passes on only what is under {prefixes}")
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise no_websocket()
    query, body = request.scope["query_string"].decode("latin-1"), await read_body(request)
    return ProgramRequest(
        server.vendor, request.method, path, query, request.headers, body, server, request.client
    )


async def _forward(forwarding: Forwarding, request: StoredRequest | None, tape: Tape) -> None:
    """Run a live exchange. It is charged after the client has its response, to cost it no time."""
    if not (request and tape.events):
        return await forwarding.run()
    from relaycli.recorder.meter import ExchangeMeter

    meter = ExchangeMeter(tape.events, request.json, forwarding.host)
    try:
        return await forwarding.run()
    finally:
        if forwarding.arrival:
            meter.charge(forwarding.arrival.stored)


def _miss(request: ProgramRequest, stored: StoredRequest, tape: Tape) -> ApiError:
    message = tape.first_miss.repeated(request.headers)
    if not message:
        cause = tape.explain_miss(stored)
        text = worded(advised(cause, "\n", Advice.RECORD_MISSING), tape.wording).rstrip()
        message = tape.first_miss.keep(request.headers, text)
        tape.keep(tape.misses, message)
    return ApiError(400, "replay_miss", message)


async def _inject(request: ProgramRequest, tape: Tape, client: Downstream) -> bool:
    """Send what a test has asked for. A reply waits for a request that asks for a message."""
    from relaycli.recorder.made_up import made_up_response

    wanted = tape.to_inject[0]
    if isinstance(wanted, int):
        tape.to_inject.popleft()
        await _inject_failure(wanted, request.vendor, client)
        return True
    stored = stored_request(request, tape.masks)
    response = made_up_response(stored.json, wanted)
    if not response:
        return False
    tape.to_inject.popleft()
    if tape.exchanges is not None:
        tape.exchanges.append((stored.json, response))
    await client.send_stored(with_injected_cut(response, tape))
    return True


async def _inject_failure(status: int, vendor: Vendor, client: Downstream) -> None:
    code = _CODE_OF_STATUS.get(status, "injected_failure")
    error = ApiError(status, code, f"relay.fail({status}) made this call fail")
    await client.send_json(status, vendor.error_body(error), {"retry-after": "0", **_NO_WAIT})
