"""The server's routes, as an ASGI application."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from relaycli.bridges.server.exchange import FORMATS, Exchange
from relaycli.bridges.server.responder import Responder
from relaycli.bridges.server.states import ItemMemory, StateMemory
from relaycli.core.errors import ReplayMissError
from relaycli.core.events import Events
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.runtime import CancelToken, ModelInvocationOptions, elapsed_ms
from relaycli.core.types import ModelInvocationResult
from relaycli.models.wire.replies import PieceKind
from relaycli.models.wire.responses.server import ResponseWriter
from relaycli.models.wire.serving import ApiError, ClientRequest, needs_stored_state
from relaycli.project.project import Project
from relaycli.recorder.hosting.access import Access
from relaycli.recorder.hosting.failures import api_error, no_websocket
from relaycli.recorder.hosting.first_miss import FirstMiss
from relaycli.runs.reporting import Reporting

_METHODS = {**dict.fromkeys(FORMATS, "POST"), "/v1/models": "GET"}
_LISTED_ROUTES = ", ".join(f"{method} {path}" for path, method in _METHODS.items())
_STORED_STATE_PATHS = ("/v1/conversations", "/v1/responses/resp_")
_UNEXPLAINED_MISS = (
    "No replay record matches this invocation. To be told how it differs, send the server's token"
    " as the API key."
)


@dataclass(slots=True)
class RequestLog:
    """What became of one request."""

    method: str
    path: str
    status: int | None = None
    """`None` if the client left before its reply was whole."""
    milliseconds: float = 0
    model: str = ""
    target: str = ""
    notices: list[str] = field(default_factory=list)
    reply: ModelInvocationResult | None = None
    error: Exception | None = None


class Gateway:
    """The ASGI application that serves a project's profiles.

    A request's model picks a profile, and any other name goes to the default. With `model`, that
    one target answers every request.
    """

    def __init__(
        self,
        project: Project,
        events: Events,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        access: Access,
        on_finish: Callable[[RequestLog], object] = ignore,
    ) -> None:
        self.default = project.choose_target(model)
        self._runner = project.runner([self.default], base_url=base_url, api_key_env=api_key_env)
        self._names = list(
            dict.fromkeys([self.default, *(() if model else project.config.profiles)])
        )
        self._access = access
        self._events = events
        self._on_finish = on_finish
        self._is_pinned = bool(model)
        self._states, self._items = StateMemory(), ItemMemory()
        self._first_miss = FirstMiss()
        self._stopping = CancelToken()

    def cancel_calls(self) -> None:
        """End every call with an error for its client."""
        self._stopping.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        exchange = Exchange(scope, receive, send)
        log = RequestLog(exchange.request.method, exchange.path)
        try:
            with self._stopping.guard():
                await self._route(exchange, log)
            log.status = exchange.status
        except ClientDisconnect:
            pass
        except Exception as error:
            log.error, failure = error, api_error(error)
            log.status = failure.status
            await exchange.fail(failure)
        finally:
            log.milliseconds = elapsed_ms(started, time.perf_counter)
            self._on_finish(log)

    async def _route(self, exchange: Exchange, log: RequestLog) -> None:
        self._access.check(exchange.request.headers)
        if log.path.startswith(_STORED_STATE_PATHS):
            raise needs_stored_state(log.path.split("/")[2])
        if _METHODS.get(log.path) != log.method:
            if "upgrade" in exchange.request.headers and log.path in _METHODS:
                raise no_websocket()
            status = 405 if log.path in _METHODS else 404
            raise ApiError(status, "unknown_url", f"relay serves only {_LISTED_ROUTES}")
        if log.method == "GET":
            await exchange.respond(exchange.format.model_list(self._names))
            return
        asked = exchange.format.read_request(self._items.restore(await exchange.read_json()))
        log.model = asked.model
        log.target = asked.model if asked.model in self._names else self.default
        try:
            await self._answer(exchange, asked, log)
        except ReplayMissError as miss:
            headers, first = exchange.request.headers, self._first_miss
            # The explanation quotes a recorded prompt.
            if not self._access.has_token(headers):
                log.notices.append(str(miss))
                raise ApiError(400, "replay_miss", _UNEXPLAINED_MISS) from None
            message = first.repeated(headers) or first.keep(headers, str(miss))
            raise ApiError(400, "replay_miss", message) from None
        self._first_miss.forget()

    async def _answer(self, exchange: Exchange, asked: ClientRequest, log: RequestLog) -> None:
        writer = exchange.format.writer(asked, log.target)

        def on_piece(kind: PieceKind, text: str) -> None:
            if asked.stream:
                exchange.queue(writer.piece(kind, text))

        runtime = Reporting(self._runner.runtime(log.target), self._events)
        options = ModelInvocationOptions(
            on_notice=log.notices.append,
            on_model=writer.name_model,
            fits_only_model=not self._is_pinned and asked.model not in self._names,
        )
        responder = Responder(runtime, asked, self._states, options, on_piece=on_piece)
        cassette = self._runner.cassette
        # A client that gave up will ask again, and the cassette will then have the answer.
        async with exchange.streaming(outlasts_client=bool(cassette and cassette.mode == "auto")):
            log.reply = await responder.run()
        if asked.stream:
            exchange.queue(writer.end(log.reply))
        whole = None if asked.stream else writer.whole(log.reply)
        if isinstance(writer, ResponseWriter):
            self._items.keep(writer.items)
        if whole:
            await exchange.respond(whole)
        else:
            await exchange.end_stream()
