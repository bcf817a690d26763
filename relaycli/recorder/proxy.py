"""The proxy itself. It hands what is to be recorded to the pass-through, and tunnels the rest."""

import math
import secrets
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import ByteStream, SocketAttribute, SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from relaycli.core.plumbing.connecting import (
    END_OF_HEAD,
    LOST,
    MAX_HEAD_BYTES,
    Origin,
    basic_login,
    open_tunnel,
)
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.urls import plain_host
from relaycli.recorder.app import PassThrough
from relaycli.recorder.connections import Connections
from relaycli.recorder.direct import DirectConnections, address_of
from relaycli.recorder.hosting.listener import listen
from relaycli.recorder.transport.authority import Authority
from relaycli.recorder.transport.heads import Head, looks_like_http
from relaycli.recorder.transport.tunnels import send_head, splice

_HOST = "127.0.0.1"
_TLS_RECORD = b"\x16"
# In some protocols the server speaks first.
_SECONDS_FOR_FIRST_BYTES = 0.25
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_NEEDS_PASSWORD = "This proxy is only for the command that relay runs."
# By this a hook names its process, in hexadecimal.
_PROCESS_HEADER = "relay-process"


class Proxy(HoldsResources):
    """Listens on a free loopback port, for those who have `variables`.

    `inner` is the socket on which `application` is served.
    """

    def __init__(
        self, application: PassThrough, inner: socket.socket, environment: Mapping[str, str]
    ) -> None:
        self._application = application
        self._trust = application.providers.trust
        host, self._inner_port = inner.getsockname()[:2]
        self._inner_host = {"0.0.0.0": _HOST, "::": "::1"}.get(host, host)
        self._authority = Authority()
        password = secrets.token_hex(16)
        self.login = basic_login("relay", password)
        with self._opening():
            self._socket = self._resources.enter_context(listen(_HOST, 0))
            folder = Path(self._resources.enter_context(TemporaryDirectory(prefix="relay-")))
            self.variables = self._authority.trust_variables(folder, environment)
        self.port: int = self._socket.getsockname()[1]
        self.direct = DirectConnections(application, (self._inner_port, self.port))
        url = f"http://relay:{password}@{_HOST}:{self.port}"
        # The user's own exceptions apply from here on, so that a local model is seen too.
        settings = {
            "http_proxy": url,
            "https_proxy": url,
            "no_proxy": f"{_HOST}:{self._inner_port}",
        }
        self.variables |= settings | {name.upper(): value for name, value in settings.items()}
        self.variables["NODE_USE_ENV_PROXY"] = "1"

    async def serve(self) -> None:
        """Take connections until cancelled."""
        async with await SocketListener.from_socket(self._socket.dup()) as listener:
            await listener.serve(self._handle)

    async def _handle(self, connection: SocketStream) -> None:
        async with connection:
            with suppress(*LOST, ValueError):
                client = BufferedByteStream(connection)
                head = await _read_head(client)
                offered = head.header("proxy-authorization").encode("latin-1")
                has_password = secrets.compare_digest(offered, self.login)
                with suppress(ValueError):
                    connections = self._application.tape.connections
                    connections.note_login(head.origin, succeeded=has_password)
                if not has_password:
                    await _refuse(client, 407, _NEEDS_PASSWORD)
                elif head.header(_PROCESS_HEADER):
                    await self._answer_hook(client, head)
                elif head.method == "CONNECT":
                    await self._answer_connect(client, head.origin)
                else:
                    await self._pass_request(
                        client, Origin.of(head.target), head.for_its_server(), is_last=True
                    )

    async def _answer_hook(self, client: BufferedByteStream, head: Head) -> None:
        """A hook asks for a tunnel, or whether a name may be looked up or an address reached."""
        process = bytes.fromhex(head.header(_PROCESS_HEADER)).decode(errors="replace")
        origin = address_of(head.origin.host, head.origin.port)
        connections = self._application.tape.connections
        refusal = None
        if head.method == "LOOKUP":
            refusal = self.direct.judge_look_up(origin, process)
        elif head.method == "CHECK":
            refusal = await self.direct.judge(origin, process)
        elif connections.treatment(origin) == "record":
            return await self._answer_connect(client, origin)
        elif connections.is_replay and connections.is_barred(origin):
            refusal = connections.let_through_directly(origin, process)
        else:
            return await self._stand_in_for_direct(client, origin, process)
        return await (_refuse(client, 403, refusal) if refusal else client.send(_ESTABLISHED))

    async def _stand_in_for_direct(
        self, client: BufferedByteStream, origin: Origin, process: str
    ) -> None:
        """Connect as the client would have, unless its first request turns out to be a model's."""
        connections = self._application.tape.connections
        try:
            server = await anyio.connect_tcp(origin.host, origin.port)
        except OSError:
            return await _refuse(client, 502, f"Cannot connect to {origin.name}")
        async with server:
            await client.send(_ESTABLISHED)
            if connections.treatment(origin) == "allow":
                return await splice(client, server)
            client.feed_data(await client.receive())
            if not looks_like_http(client.buffer):
                connections.let_through_directly(origin, process)
                return await splice(client, server)
            origin, head = origin._replace(scheme="http"), await _read_head(client)
            if connections.treatment(origin, head) != "record":
                connections.let_through_directly(origin, process)
                # Its next request may be a model's, so that one has to come on a new connection.
                await server.send(head.for_its_server().encode())
                return await splice(client, server, head.body_bytes, is_last=True)
        return await self._pass_request(client, origin, head)

    async def _answer_connect(self, client: BufferedByteStream, origin: Origin) -> None:
        connections = self._application.tape.connections
        is_recorded = connections.treatment(origin) == "record"
        if origin.port == 443 and not is_recorded:
            # Nothing else is to be learnt, so a failure can still be told as such.
            return await self._tunnel(client, origin, connections, is_established=False)
        await client.send(_ESTABLISHED)
        with anyio.move_on_after(math.inf if is_recorded else _SECONDS_FOR_FIRST_BYTES):
            client.feed_data(await client.receive())
        if looks_like_http(client.buffer):  # Node tunnels plain HTTP too.
            return await self._pass_request(
                client, origin._replace(scheme="http"), await _read_head(client)
            )
        if not (is_recorded and client.buffer.startswith(_TLS_RECORD)):
            return await self._tunnel(client, origin, connections, is_established=True)
        context = self._authority.context_for(origin.host)
        try:
            secured = await TLSStream.wrap(
                client, server_side=True, ssl_context=context, standard_compatible=False
            )
        except (ssl.SSLError, *LOST):
            return connections.note_handshake(origin, succeeded=False)
        connections.note_handshake(origin, succeeded=True)
        inside = BufferedByteStream(secured)
        return await self._pass_request(inside, origin, await _read_head(inside))

    async def _tunnel(
        self, client: ByteStream, origin: Origin, connections: Connections, *, is_established: bool
    ) -> None:
        if refusal := connections.let_through(origin):
            return None if is_established else await _refuse(client, 403, refusal)
        try:
            server = await open_tunnel(origin, self._trust)
        except LOST:
            failure = f"Cannot connect to {origin.name}"
            return None if is_established else await _refuse(client, 502, failure)
        if not is_established:
            await client.send(_ESTABLISHED)
        return await splice(client, server)

    async def _pass_request(
        self, client: ByteStream, origin: Origin, head: Head, *, is_last: bool = False
    ) -> None:
        """Decide by a connection's first request. `is_last` says that no other may follow it."""
        connections = self._application.tape.connections
        max_request_bytes = head.body_bytes if is_last else math.inf
        is_own_host = plain_host(origin.host) == plain_host(self._inner_host)
        is_own = is_own_host and origin.port == self._inner_port
        # codex falls back on HTTP, which can be recorded, if its WebSocket is refused.
        is_unrecordable = head.is_upgrade and not head.path.endswith("/responses")
        if is_own or (connections.treatment(origin, head) == "record" and not is_unrecordable):
            return await self._hand_over(
                client, None if is_own else origin, head, max_request_bytes
            )
        if refusal := connections.let_through(origin, head):
            return await _refuse(client, 403, refusal)
        server = await send_head(origin, head, self._trust)
        return await splice(client, server, max_request_bytes, is_last=is_last)

    async def _hand_over(
        self, client: ByteStream, origin: Origin | None, head: Head, max_request_bytes: float
    ) -> None:
        inner = await anyio.connect_tcp(self._inner_host, self._inner_port)
        with self._application.coming_from(inner.extra(SocketAttribute.local_address), origin):
            await inner.send(head.encode())
            await splice(client, inner, max_request_bytes)


async def _read_head(client: BufferedByteStream) -> Head:
    return Head.parse(await client.receive_until(END_OF_HEAD, MAX_HEAD_BYTES))


async def _refuse(client: ByteStream, status: int, message: str) -> None:
    body = f"relay: {message}\n".encode()
    challenge = 'Proxy-Authenticate: Basic realm="relay"\r\n' if status == 407 else ""
    head = f"HTTP/1.1 {status} Refused by relay\r\n{challenge}Connection: close\r\n"
    await client.send(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
