"""httpx2, set up with the user's proxies and certificates."""

import ssl
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module

import httpx2

from relaycli import __version__
from relaycli.core.plumbing.certificates import certificates
from relaycli.core.plumbing.connecting import Origin, Trust, basic_login
from relaycli.core.plumbing.network import proxy_for

_USUAL_HEADERS = {
    "accept": "*/*",
    "accept-encoding": "gzip, deflate",
    "user-agent": f"relaycli/{__version__}",
}

is_sending = ContextVar("is_sending", default=False)
"""By this the recorder's hook tells relay's own connections from those of a program's clients."""

# relay limits its calls itself, so none waits for a connection.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
_CONNECT_SECONDS = 30


def open_client(headers: Mapping[str, str] | None = None) -> httpx2.AsyncClient:
    """Return a client that follows no redirect, which could carry a key away."""
    return httpx2.AsyncClient(
        transport=ServerPools(),
        trust_env=False,
        timeout=None,
        headers=with_usual_headers(headers or {}),
    )


def with_usual_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Add relay's own headers. A pasted key loses its spaces, which httpx2 refuses to send."""
    return _USUAL_HEADERS | {name: value.strip(" \t") for name, value in headers.items()}


class ServerPools(httpx2.AsyncBaseTransport):
    """httpx2's transports for each server, through the proxy that applies to that server.

    A transport looks over all its connections for each request, which is slow with many at once.
    So each takes one request at a time. They serve one event loop, and need no client.
    """

    def __init__(self, trust: Trust = certificates) -> None:
        self._trust = cache(trust)
        self._transports: list[httpx2.AsyncHTTPTransport] = []
        self._idle: dict[str, list[httpx2.AsyncHTTPTransport]] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        if url.userinfo:
            request.headers["authorization"] = basic_login(url.username, url.password).decode()
        request.extensions.setdefault("timeout", {})["connect"] = _CONNECT_SECONDS
        transport, give_back = self._take(f"{url.scheme}://{url.netloc.decode()}")
        was_sending = is_sending.set(True)
        try:
            with _plain_errors():
                response = await transport.handle_async_request(request)
        except BaseException:
            give_back()
            raise
        finally:
            is_sending.reset(was_sending)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream, on_close=give_back)
        response.request = request
        return response

    async def aclose(self) -> None:
        self._idle = {}
        while self._transports:
            await self._transports.pop().aclose()

    def _take(self, server: str) -> tuple[httpx2.AsyncHTTPTransport, Callable[[], None]]:
        """Return the transport that was used last, or a new one, and a way to give it back."""
        idle = self._idle.setdefault(server, [])
        if idle:
            transport = idle.pop()
        else:
            transport = self._new_transport(server)
            self._transports.append(transport)
        return transport, partial(idle.append, transport)

    def _new_transport(self, server: str) -> httpx2.AsyncHTTPTransport:
        try:
            Origin.of(server, allow_zone=True)
        except ValueError as error:
            raise httpx2.InvalidURL(str(error)) from None
        proxy = None
        address = proxy_for(server)
        if address:
            context = self._trust() if address.scheme == "https" else None
            proxy = httpx2.Proxy(address.geturl(), ssl_context=context)
        # Certificates are slow to load, and plain HTTP needs none.
        verify = self._trust() if server.startswith("https:") else _no_certificates()
        _import_without_http2()
        return httpx2.AsyncHTTPTransport(verify=verify, proxy=proxy, limits=_LIMITS)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream, on_close: Callable[[], None]) -> None:
        self._inner = inner
        self._on_close = on_close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._inner)

    async def aclose(self) -> None:
        try:
            await self._inner.aclose()
        finally:
            self._on_close()


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Keep keys out of errors, and tell a proxy's refusal as a failure to connect."""
    try:
        yield
    except httpx2.LocalProtocolError:
        # Its own text quotes the header.
        raise httpx2.LocalProtocolError("a header holds characters that none may have") from None
    except httpx2.ProxyError as error:
        raise httpx2.ConnectError(f"the proxy refused ({error})") from error


def _import_without_http2() -> None:
    """Import httpx2's core, but not h2, which is slow to load. It still can, if asked to use it."""
    if "httpcore2" in sys.modules or "h2" in sys.modules:
        return
    sys.modules["h2"] = None  # type: ignore[assignment]
    try:
        import_module("httpcore2")
    finally:
        del sys.modules["h2"]


@cache
def _no_certificates() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
