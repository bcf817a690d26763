"""One HTTP request and its response."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.tasks import background_tasks, until_cancelled
from relaycli.models.wire.chat import server as openai_server
from relaycli.models.wire.messages import server as anthropic_server
from relaycli.models.wire.replies import ServerFormat
from relaycli.models.wire.responses import server as responses_server
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.hosting.bodies import read_body, wait_for_disconnect
from relaycli.recorder.hosting.failures import retry_headers

FORMATS: dict[str, ServerFormat] = {
    openai_server.PATH: openai_server,
    responses_server.PATH: responses_server,
    anthropic_server.PATH: anthropic_server,
}
"""The format of each route that takes a request for a model."""

_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


class Exchange:
    """Reads one request, and writes its response. `status` is `None` until headers are sent."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request = Request(scope, receive)
        self.path: str = scope["path"]
        self.status: int | None = None
        self._send = send
        self._unsent: list[bytes] = []
        self._has_unsent = anyio.Event()
        self._has_left = False
        self.format = _format_of(self.request)

    async def read_json(self) -> object:
        body = await read_body(self.request)
        try:
            return parse_json(body.decode("utf-8-sig"))
        except ValueError as error:
            raise ApiError(400, "invalid_json", f"The body is not usable JSON: {error}") from None

    @asynccontextmanager
    async def streaming(self, *, outlasts_client: bool = False) -> AsyncIterator[None]:
        """Send events as they are queued, for the length of the block.

        Raises `ClientDisconnect` when the client leaves or, with `outlasts_client`, at the end.
        """
        async with background_tasks() as group:
            group.start_soon(until_cancelled, self._watch, outlasts_client)
            group.start_soon(until_cancelled, self._keep_sending)
            yield
        if self._has_left:
            raise ClientDisconnect

    def queue(self, events: Iterable[JsonObject]) -> None:
        """Queue events without waiting, so that a slow client does not hold a back end's slot."""
        self._unsent += map(self.format.frame, events)
        self._has_unsent.set()

    async def end_stream(self) -> None:
        self._unsent.append(self.format.STREAM_END)
        await self._flush(more=False)

    async def respond(
        self, body: JsonObject, status: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        self.status = status
        response = Response(json_bytes(body), status, headers, "application/json")
        await response(self.request.scope, self.request.receive, self._send)

    async def fail(self, error: ApiError) -> None:
        body = self.format.error_body(error)
        if self.status is None and not self._unsent:
            await self.respond(body, error.status, retry_headers(error))
        else:
            self.queue([body])
            await self._flush(more=False)

    async def _watch(self, outlasts_client: bool) -> None:
        await wait_for_disconnect(self.request)
        self._has_left = True
        if not outlasts_client:
            raise ClientDisconnect

    async def _keep_sending(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent = anyio.Event()
            await self._flush(more=True)

    async def _flush(self, *, more: bool) -> None:
        if self.status is None:
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
            )
            self.status = 200
        count = len(self._unsent)
        body = b"".join(self._unsent)
        await self._send({"type": "http.response.body", "body": body, "more_body": more})
        # Only now: a send that is cancelled while it waits for the client has written nothing.
        del self._unsent[:count]


def _format_of(request: Request) -> ServerFormat:
    """Return the route's format or, for other routes, the one that the client seems to expect."""
    path = request.scope["path"]
    is_anthropic = path.startswith(anthropic_server.PATH) or "anthropic-version" in request.headers
    return FORMATS.get(path, anthropic_server if is_anthropic else openai_server)
