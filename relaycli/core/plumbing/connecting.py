"""Opening a connection to a server: directly, or through the user's HTTP or SOCKS proxy."""

import re
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from relaycli.core.plumbing.network import proxy_for
from relaycli.core.plumbing.urls import plain_host

END_OF_HEAD = b"\r\n\r\n"
MAX_HEAD_BYTES = 256 * 1024

LOST = (
    OSError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
)
"""The ways in which a connection fails."""

Trust = Callable[[], ssl.SSLContext]
"""Returns the context that verifies a server. It is slow to load, and plain HTTP needs none."""

_CONNECT_SECONDS = 30
_PORTS = {"http": 80, "https": 443}
_SOCKS_PORT = 1080
_SOCKS_NO_LOGIN, _SOCKS_PASSWORD = 0, 2


class Origin(NamedTuple):
    """A server. `host` is as the client wrote it, without brackets."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str, *, allow_zone: bool = False) -> "Origin":
        """Read the start of a URL. Raises `ValueError`. An IPv6 zone is written after a `%`."""
        parts = urlsplit(url)
        host = parts.hostname or ""
        pattern = r"[\w.:%-]{1,253}" if allow_zone else r"[\w.:-]{1,253}"
        if parts.scheme not in _PORTS or not re.fullmatch(pattern, host, re.ASCII):
            raise ValueError("it names no server")
        return cls(parts.scheme, host, parts.port or _PORTS[parts.scheme])

    @property
    def address(self) -> str:
        """The host and the port, as a tunnel is asked for."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.address.removesuffix(f':{_PORTS[self.scheme]}')}"

    @property
    def name(self) -> str:
        """What cassettes and messages call it."""
        return self._replace(host=plain_host(self.host)).url.partition("//")[2]


class HttpConnection(NamedTuple):
    """A stream that takes a server's requests. If it ends at a proxy, they need two additions."""

    stream: ByteStream
    target_prefix: str = ""
    header_lines: tuple[bytes, ...] = ()


async def open_tunnel(origin: Origin, trust: Trust) -> ByteStream:
    """Open a stream of bare bytes to a server. Raises one of `LOST`."""
    with anyio.fail_after(_CONNECT_SECONDS):
        proxy = proxy_for(origin.url)
        if not proxy:
            return await anyio.connect_tcp(origin.host, origin.port)
        stream = BufferedByteStream(await _connect_to_proxy(proxy, trust))
        ask = _ask_socks_proxy if proxy.scheme.startswith("socks") else _ask_http_proxy
        async with _closed_on_failure(stream):
            await ask(stream, proxy, origin)
        return stream


async def open_http(origin: Origin, trust: Trust, *, tunnel: bool = False) -> HttpConnection:
    """Connect for HTTP or HTTPS. With `tunnel`, no proxy reads it. Raises one of `LOST`."""
    with anyio.fail_after(_CONNECT_SECONDS):
        if origin.scheme == "https":
            stream = await open_tunnel(origin, trust)
            return HttpConnection(await _secured(stream, origin.host, trust))
        if not tunnel and (proxy := proxy_for(origin.url)) and proxy.scheme in _PORTS:
            return HttpConnection(await _connect_to_proxy(proxy, trust), origin.url, _login(proxy))
        return HttpConnection(await open_tunnel(origin, trust))


def basic_login(user: str, password: str) -> bytes:
    """Return the value of an `Authorization` header for a user's name and password."""
    return b"Basic " + b64encode(f"{user}:{password}".encode())


@asynccontextmanager
async def _closed_on_failure(stream: ByteStream) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise


async def _secured(stream: ByteStream, host: str, trust: Trust) -> ByteStream:
    async with _closed_on_failure(stream):
        context = trust()
        context.set_alpn_protocols(["http/1.1"])
        return await TLSStream.wrap(
            stream, hostname=host, ssl_context=context, standard_compatible=False
        )


async def _connect_to_proxy(proxy: SplitResult, trust: Trust) -> ByteStream:
    host = proxy.hostname or ""
    stream = await anyio.connect_tcp(host, proxy.port or _PORTS.get(proxy.scheme, _SOCKS_PORT))
    return await _secured(stream, host, trust) if proxy.scheme == "https" else stream


def _credentials(proxy: SplitResult) -> tuple[str, str]:
    return unquote(proxy.username or ""), unquote(proxy.password or "")


def _login(proxy: SplitResult) -> tuple[bytes, ...]:
    credentials = _credentials(proxy)
    return (b"Proxy-Authorization: " + basic_login(*credentials),) if any(credentials) else ()


async def _ask_http_proxy(stream: BufferedByteStream, proxy: SplitResult, origin: Origin) -> None:
    address = origin.address.encode()
    lines = [b"CONNECT %b HTTP/1.1" % address, b"Host: " + address, *_login(proxy)]
    await stream.send(b"\r\n".join(lines) + END_OF_HEAD)
    head = await stream.receive_until(END_OF_HEAD, MAX_HEAD_BYTES)
    status = head.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
    if not status.startswith("2"):
        raise ConnectionRefusedError(f"the proxy answered {status[:80]}")


async def _ask_socks_proxy(stream: BufferedByteStream, proxy: SplitResult, origin: Origin) -> None:
    """SOCKS5, by RFC 1928 and RFC 1929. The second byte of each reply is its verdict."""

    def with_length(text: str) -> bytes:
        data = text.encode()[:255]
        return bytes([len(data)]) + data

    async def ask(message: bytes, reply_size: int, accepted: bytes = b"\0") -> bytes:
        await stream.send(message)
        reply = await stream.receive_exactly(reply_size)
        if reply[1] not in accepted:
            raise ConnectionRefusedError("the SOCKS proxy refused")
        return reply

    methods = bytes([_SOCKS_NO_LOGIN, _SOCKS_PASSWORD] if proxy.username else [_SOCKS_NO_LOGIN])
    _, method = await ask(bytes([5, len(methods)]) + methods, 2, accepted=methods)
    if method == _SOCKS_PASSWORD:
        await ask(b"\1" + b"".join(map(with_length, _credentials(proxy))), 2)
    reply = await ask(b"\5\1\0\3" + with_length(origin.host) + origin.port.to_bytes(2), 5)
    # The rest is an IPv4 address, an IPv6 one or a name, less the byte just read, and a port.
    await stream.receive_exactly({1: 3, 4: 15}.get(reply[3], reply[4]) + 2)
