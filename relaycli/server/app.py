"""The server's routes, as an ASGI application."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from relaycli.core.errors import RequestCancelledError
from relaycli.core.runtime import CancelToken, elapsed_ms
from relaycli.core.types import ModelInvocationResult
from relaycli.plumbing.tasks import ignore
from relaycli.project.project import Project
from relaycli.server.access import Access
from relaycli.server.exchange import FORMATS, Exchange
from relaycli.server.failures import api_error
from relaycli.server.responder import Responder
from relaycli.server.states import StateMemory
from relaycli.wire.serving import ApiError, ClientRequest, PieceKind

_METHODS = {**dict.fromkeys(FORMATS, "POST"), "/v1/models": "GET"}
_LISTED_ROUTES = ", ".join(f"{method} {path}" for path, method in _METHODS.items())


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
        self._on_finish = on_finish
        self._states = StateMemory()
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
            stopped = isinstance(error, RequestCancelledError)
            log.error = (
                ApiError(503, "aborted", "relay is stopping", retryable=True) if stopped else error
            )
            refusal = api_error(log.error)
            log.status = refusal.status
            await exchange.fail(refusal)
        finally:
            log.milliseconds = elapsed_ms(started, time.perf_counter)
            self._on_finish(log)

    async def _route(self, exchange: Exchange, log: RequestLog) -> None:
        self._access.check(exchange.request.headers)
        if _METHODS.get(log.path) != log.method:
            status = 405 if log.path in _METHODS else 404
            raise ApiError(status, "unknown_url", f"relay serves only {_LISTED_ROUTES}")
        if log.method == "GET":
            return await exchange.respond(exchange.format.model_list(self._names))
        asked = exchange.format.read_request(await exchange.read_json())
        log.model = asked.model
        log.target = asked.model if asked.model in self._names else self.default
        return await self._answer(exchange, asked, log)

    async def _answer(self, exchange: Exchange, asked: ClientRequest, log: RequestLog) -> None:
        writer = exchange.format.writer(asked, log.target)

        def on_piece(kind: PieceKind, text: str) -> None:
            if asked.stream:
                exchange.queue(writer.piece(kind, text))

        runtime = self._runner.runtime(log.target)
        responder = Responder(
            runtime, asked, self._states, on_piece=on_piece, on_notice=log.notices.append
        )
        async with exchange.streaming():
            log.reply = await responder.run()
        if asked.stream:
            exchange.queue(writer.end(log.reply))
            await exchange.end_stream()
        else:
            await exchange.respond(writer.whole(log.reply))
