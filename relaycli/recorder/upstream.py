"""The provider's side of an exchange: sending a request on, just as it came."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache, partial
from typing import Protocol
from urllib.parse import urlsplit

import httpx2

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.http_client import ServerPools
from relaycli.core.plumbing.network import NetworkSettingsError, is_this_machine
from relaycli.core.plumbing.urls import url_for_display
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.requests import ProgramRequest
from relaycli.recorder.responses import Arrival, relative_headers
from relaycli.recorder.transport.authority import clients_trust
from relaycli.recorder.vendors import VENDORS, VendorServer

_HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate",
    "te", "trailer", "transfer-encoding", "upgrade", "http2-settings", "alt-svc",
})  # fmt: skip
# These are written anew for the connection to the provider.
_FRAMING = frozenset({"host", "content-length", "expect"})
_MAX_IDLE = 128


class Source(Protocol):
    """Where the responses come from that are not replayed."""

    def ask(
        self, request: ProgramRequest
    ) -> AbstractAsyncContextManager[tuple[Arrival, AsyncIterator[bytes]]]: ...


class Providers:
    """The servers that base URLs lead to, and the connections to those and to any other."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.servers = {vendor.name: VendorServer.of(vendor, environment) for vendor in VENDORS}
        self.trust = cache(partial(clients_trust, dict(environment)))
        self._idle: dict[object, ServerPools] = {}
        """Each of the program's connections has its own, the one that was used last at the end."""

    def require_others_than(self, port: int) -> None:
        """Raise `UsageError` if a request would come straight back to relay's own port."""
        for vendor, url in self.servers.values():
            if is_this_machine(url) and urlsplit(url).port == port:
                raise UsageError(
                    f"{' or '.join(vendor.url_variables)} names this server, so relay would call "
                    "itself. Export it only where the client runs."
                )

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.popitem()[1].aclose()

    @asynccontextmanager
    async def ask(
        self, request: ProgramRequest
    ) -> AsyncIterator[tuple[Arrival, AsyncIterator[bytes]]]:
        """Send a request, once. Yield its response, and the body's chunks as they come."""
        server = request.server
        async with self._transport_for(request) as transport:
            response = await self._send(request, transport)
            try:
                raw = _end_to_end(response.headers.raw)
                headers = [(name.decode().lower(), value.decode("latin-1")) for name, value in raw]
                arrival = Arrival(response.status_code, relative_headers(headers, server.url))
                yield arrival, _chunks(response, arrival)
            finally:
                await response.aclose()

    @asynccontextmanager
    async def _transport_for(self, request: ProgramRequest) -> AsyncIterator[ServerPools]:
        """Reuse a connection only where the program does, so that it meets no stale one of ours."""
        transport = self._idle.pop(request.connection, None) or ServerPools(self.trust)
        try:
            yield transport
        finally:
            is_last = request.headers.get("connection", "").lower() == "close"
            if is_last or request.connection in self._idle:
                await transport.aclose()
            else:
                self._idle[request.connection] = transport
            if len(self._idle) > _MAX_IDLE:
                await self._idle.pop(next(iter(self._idle))).aclose()

    async def _send(self, request: ProgramRequest, transport: ServerPools) -> httpx2.Response:
        server = request.server
        # A signature may cover the host as the client wrote it.
        anew = _FRAMING if request.vendor in VENDORS else _FRAMING - {"host"}
        headers = [h for h in _end_to_end(request.headers.raw) if h[0].decode() not in anew]
        target = server.target(request.path, request.query)
        try:
            # As an extension, the target is neither normalised nor able to name a host.
            outgoing = httpx2.Request(
                request.method,
                _origin(server.url),
                headers=headers,
                content=request.body,
                extensions={"target": target.encode("latin-1")},
            )
            return await transport.handle_async_request(outgoing)
        except (httpx2.HTTPError, httpx2.InvalidURL, NetworkSettingsError) as error:
            cause = str(error) or type(error).__name__
            message = f"relay got no response from {url_for_display(server.url)}: {cause}"
            raise ApiError(502, "provider_unreachable", message, retryable=True) from None


@cache
def _origin(url: str) -> httpx2.URL:
    return httpx2.URL(url).copy_with(raw_path=b"/")


async def _chunks(response: httpx2.Response, arrival: Arrival) -> AsyncIterator[bytes]:
    try:
        async for chunk in response.aiter_raw():
            arrival.add(chunk)
            yield chunk
    except httpx2.TransportError:
        return
    arrival.is_whole = True


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.decode().lower() not in _HOP_BY_HOP]
