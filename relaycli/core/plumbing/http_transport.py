"""An HTTP/1.1 transport for httpx2, which parses responses with llhttp.

httpx2's own parses in Python, hands over a stream's chunks one at a time, and looks at every
connection of its pool for each request. In a batch that is a third of the CPU time.
"""

import re
import select
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Mapping
from functools import cache
from typing import TypeVar

import anyio
import httptools
import httpx2
from anyio.abc import SocketAttribute

from relaycli import __version__
from relaycli.core.plumbing.connecting import (
    END_OF_HEAD,
    LOST,
    MAX_HEAD_BYTES,
    HttpConnection,
    Origin,
    Trust,
    basic_login,
    open_http,
)
from relaycli.core.plumbing.network import certificates

_T = TypeVar("_T")

DEFAULT_HEADERS = {
    "accept": "*/*",
    "accept-encoding": "gzip, deflate",
    "user-agent": f"relaycli/{__version__}",
}

# Servers close an idle connection after this long, or later.
_KEEP_ALIVE_SECONDS = 5
_HEADER_LINE = re.compile(rb"[\w!#$%&'*+.^`|~-]+: [^\0\r\n]*")


def open_client(headers: Mapping[str, str] | None = None) -> httpx2.AsyncClient:
    """Return a client on a `Transport`. It follows no redirect, which could carry a key away."""
    return httpx2.AsyncClient(
        transport=Transport(),
        trust_env=False,
        timeout=None,
        headers={**DEFAULT_HEADERS, **(headers or {})},
    )


class Transport(httpx2.AsyncBaseTransport):
    """Sends each request once, on an idle connection if there is one. It serves one event loop.

    It can be used with no client. A request's body must be of known length, and its `read` timeout
    limits any silence once it is connected.
    """

    def __init__(self, trust: Trust = certificates) -> None:
        self._trust = cache(trust)
        self._idle: defaultdict[Origin, deque[_Connection]] = defaultdict(deque)
        self._open: set[_Connection] = set()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Return the response once its head has come. Closing it frees its connection."""
        origin = _origin(request.url.scheme, request.url.netloc)
        connection = await self._reused(origin) or await self._connect(origin)
        try:
            status, headers = await connection.send(request)
        except BaseException:
            await self._close(connection)
            raise
        body = _Body(self, connection)
        return httpx2.Response(status, headers=headers, stream=body, request=request)

    async def aclose(self) -> None:
        self._idle.clear()
        with anyio.CancelScope(shield=True):
            for connection in list(self._open):
                await self._close(connection)

    async def release(self, connection: "_Connection") -> None:
        """Keep a connection for the next request, if its response was read to the end."""
        if connection.is_reusable and connection in self._open:
            connection.idle_since = time.monotonic()
            self._idle[connection.origin].append(connection)
        else:
            await self._close(connection)

    async def _reused(self, origin: Origin) -> "_Connection | None":
        """Take the connection that was used last, since it is the likeliest to be open."""
        idle = self._idle[origin]
        while idle and idle[0].idle_since < time.monotonic() - _KEEP_ALIVE_SECONDS:
            await self._close(idle.popleft())
        while idle and idle[-1].was_closed_by_server:
            await self._close(idle.pop())
        return idle.pop() if idle else None

    async def _connect(self, origin: Origin) -> "_Connection":
        try:
            connection = _Connection(origin, await open_http(origin, self._trust))
        except TimeoutError as error:
            raise httpx2.ConnectTimeout(str(error)) from error
        except LOST as error:
            raise httpx2.ConnectError(_cause(error)) from error
        self._open.add(connection)
        return connection

    async def _close(self, connection: "_Connection") -> None:
        self._open.discard(connection)
        await anyio.aclose_forcefully(connection.stream)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, transport: Transport, connection: "_Connection") -> None:
        self._transport = transport
        self._connection = connection

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._connection.receive_body():
            yield chunk

    async def aclose(self) -> None:
        await self._transport.release(self._connection)


class _Connection:
    """Carries one exchange after another."""

    def __init__(self, origin: Origin, opened: HttpConnection) -> None:
        self.origin = origin
        self.stream, self._target_prefix, self._proxy_lines = opened
        self.idle_since = 0.0
        self._readable = select.poll()
        self._readable.register(self.stream.extra(SocketAttribute.raw_socket), select.POLLIN)
        self._response = _ResponseParser()
        self._timeout: float | None = None
        self._is_sent_whole = False

    @property
    def is_reusable(self) -> bool:
        return self._is_sent_whole and self._response.allows_another

    @property
    def was_closed_by_server(self) -> bool:
        """Whether an idle connection is readable, which can only mean that it has ended."""
        return bool(self._readable.poll(0))

    async def send(self, request: httpx2.Request) -> tuple[int, list[tuple[bytes, bytes]]]:
        """Send a request, and return the status and the headers of its response."""
        response = self._response
        response.start(has_body=request.method != "HEAD")
        self._timeout = request.extensions.get("timeout", {}).get("read")
        self._is_sent_whole = await self._write(request)
        while not response.status:
            await self._receive()
        return response.status, response.headers

    async def receive_body(self) -> bytes:
        """Return all of the body that has come, waiting for some. At its end, return nothing."""
        while not (self._response.body or self._response.is_whole):
            await self._receive()
        return self._response.take_body()

    async def _write(self, request: httpx2.Request) -> bool:
        """Return false if the server hangs up first. It may still have answered, as with a 413."""
        assert isinstance(request.stream, httpx2.AsyncByteStream)
        head = self._head(request)
        async for chunk in request.stream:
            try:
                await self._in_time(self.stream.send(head + chunk))
            except LOST:
                return False
            head = b""
        return True

    def _head(self, request: httpx2.Request) -> bytes:
        url, headers = request.url, request.headers
        if url.userinfo:
            headers["authorization"] = basic_login(url.username, url.password).decode()
        lines = [b"%b: %b" % header for header in headers.raw]
        if not all(map(_HEADER_LINE.fullmatch, lines)):
            raise httpx2.LocalProtocolError("a header holds characters that none may have")
        target = self._target_prefix.encode() + request.extensions.get("target", url.raw_path)
        first = b"%b %b HTTP/1.1" % (request.method.encode(), target)
        return b"\r\n".join([first, *lines, *self._proxy_lines]) + END_OF_HEAD

    async def _receive(self) -> None:
        self._response.raise_fault()
        try:
            self._response.feed(await self._in_time(self.stream.receive()))
        except anyio.EndOfStream:
            self._response.feed_end()
        except LOST as error:
            raise httpx2.ReadError(_cause(error)) from error

    async def _in_time(self, step: Awaitable[_T]) -> _T:
        if self._timeout is None:
            return await step
        with anyio.move_on_after(self._timeout):
            return await step
        raise httpx2.ReadTimeout("")


class _ResponseParser:
    """Collects one response after another. llhttp calls the methods that begin with `on_`."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        # Hand-written servers do these, and none can mislead a client that has one server.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self.start(has_body=True)

    def start(self, *, has_body: bool) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.is_whole = self.allows_another = False
        self._has_body = has_body
        self._head_size = 0
        self._fault = ""

    def take_body(self) -> bytes:
        body, self.body = self.body, []
        return b"".join(body)

    def feed(self, data: bytes) -> None:
        """Parse more bytes. A fault waits for `raise_fault`, so what came before it is read."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fault, self.allows_another = f"the response is not valid HTTP ({error})", False
        self._head_size += 0 if self.status else len(data)
        if self._head_size > MAX_HEAD_BYTES:
            self._fault = "the response's headers are too long"

    def feed_end(self) -> None:
        """Take the end of the connection, which ends a body that has no stated length."""
        names = {name.lower() for name, _ in self.headers}
        if not self.status:
            self._fault = "the server hung up without a response"
        elif names & {b"content-length", b"transfer-encoding"}:
            self._fault = "the server hung up before the end of its response"
        else:
            self.is_whole = True

    def raise_fault(self) -> None:
        if self._fault:
            raise httpx2.RemoteProtocolError(self._fault)

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second response")  # llhttp stops, and `feed` takes note.
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Later ones are trailers.
            self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status, self.is_whole = status, not self._has_body

    def on_body(self, data: bytes) -> None:
        self.body.append(data)

    def on_message_complete(self) -> None:
        if self.status:
            self.is_whole, self.allows_another = True, self._parser.should_keep_alive()


@cache
def _origin(scheme: str, netloc: bytes) -> Origin:
    try:
        return Origin.of(f"{scheme}://{netloc.decode()}", allow_zone=True)
    except ValueError as error:
        raise httpx2.InvalidURL(str(error)) from None


def _cause(error: BaseException) -> str:
    """anyio's own errors have no text, and name what went wrong as their cause."""
    return str(error) or str(error.__cause__ or "")
