"""The server's routes, as an ASGI application."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from relaycli.core.errors import RequestCancelledError
from relaycli.core.runtime import CancelToken, elapsed_ms
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.runner import Runner
from relaycli.plumbing.tasks import ignore
from relaycli.server.access import Access
from relaycli.server.answering import Step
from relaycli.server.exchange import Exchange
from relaycli.server.failures import api_error
from relaycli.server.states import StateMemory
from relaycli.wire.serving import ApiError, ClientRequest, PieceKind

_METHODS = {"/v1/chat/completions": "POST", "/v1/messages": "POST", "/v1/models": "GET"}
_LISTED_ROUTES = ", ".join(f"{method} {path}" for path, method in _METHODS.items())


@dataclass(slots=True)
class Visit:
    """What became of a request, for the log."""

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
    """A request's model picks one of `profiles`. `default` answers to any other name."""

    def __init__(
        self,
        runner: Runner,
        *,
        profiles: Collection[str],
        default: str,
        access: Access,
        log: Callable[[Visit], object] = ignore,
    ) -> None:
        self._runner = runner
        self._names = list(dict.fromkeys([default, *profiles]))
        self._default = default
        self._access = access
        self._log = log
        self._states = StateMemory()
        self._stopping = CancelToken()

    def cancel_calls(self) -> None:
        """End every call with an error for its client."""
        self._stopping.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        exchange = Exchange(scope, receive, send)
        visit = Visit(exchange.request.method, exchange.path)
        try:
            with self._stopping.guard():
                await self._route(exchange, visit)
            visit.status = exchange.status
        except ClientDisconnect:
            pass
        except Exception as error:
            stopped = isinstance(error, RequestCancelledError)
            visit.error = (
                ApiError(503, "aborted", "relay is stopping", retryable=True) if stopped else error
            )
            refusal = api_error(visit.error)
            visit.status = refusal.status
            await exchange.fail(refusal)
        finally:
            visit.milliseconds = elapsed_ms(started, time.perf_counter)
            self._log(visit)

    async def _route(self, exchange: Exchange, visit: Visit) -> None:
        self._access.check(exchange.request.headers)
        if _METHODS.get(visit.path) != visit.method:
            status = 405 if visit.path in _METHODS else 404
            raise ApiError(status, "unknown_url", f"relay serves only {_LISTED_ROUTES}")
        if visit.method == "GET":
            return await exchange.respond(exchange.format.model_list(self._names))
        asked = exchange.format.read_request(await exchange.read_json())
        visit.model = asked.model
        visit.target = asked.model if asked.model in self._names else self._default
        return await self._answer(exchange, asked, visit)

    async def _answer(self, exchange: Exchange, asked: ClientRequest, visit: Visit) -> None:
        writer = exchange.format.writer(asked, visit.target)

        def on_piece(kind: PieceKind, text: str) -> None:
            if asked.stream:
                exchange.queue(writer.piece(kind, text))

        runtime = self._runner.runtime(visit.target)
        step = Step(runtime, asked, self._states, on_piece=on_piece, on_notice=visit.notices.append)
        async with exchange.attended():
            visit.reply = await step.run()
        if asked.stream:
            exchange.queue(writer.end(visit.reply))
            await exchange.end_stream()
        else:
            await exchange.respond(writer.whole(visit.reply))
