"""Connections that go around the proxy, as the guard and the hooks report them."""

import socket
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import anyio

from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.urls import plain_host
from relaycli.core.system.threads import in_daemon_thread
from relaycli.models.wire.hosts import model_host
from relaycli.recorder.app import PassThrough
from relaycli.recorder.connections import Connections

_SECONDS_TO_RESOLVE = 5
_MAX_LOOKED_UP = 64


def address_of(host: str, port: int) -> Origin:
    """Return the server at a host and a port, whose scheme can only be guessed."""
    return Origin("http" if port == 80 else "https", host, port)


class DirectConnections:
    """Judges them by the current tape's rules. Those name hosts, and the guard sees addresses."""

    def __init__(self, application: PassThrough, own_ports: Collection[int]) -> None:
        self.is_paused = False
        self._application = application
        self._own_ports = own_ports
        self._looked_up: deque[Origin] = deque(maxlen=_MAX_LOOKED_UP)
        """The names that Python's hook saw, the latest first."""
        self._resolved: dict[tuple[str, str], bool] = {}
        """Whether a name leads to an address."""

    def is_free(self, address: Origin) -> bool:
        """Whether a connection may go on with nothing more to be done. This has to be quick."""
        if self.is_paused:
            return True
        if plain_host(address.host) != "localhost":
            return self._connections.treatment(address) == "allow"
        if address.port in self._own_ports:
            return True
        return not (self._connections.is_barred(address) or self._names_for(address))

    async def judge(self, address: Origin, process: str) -> str | None:
        """Take note of a connection. Return why it is refused, if it is."""
        if self.is_free(address):
            return None
        connections, server = self._connections, address
        for name in self._names_for(address):
            if await self._leads_to(name, address.host):
                server = address._replace(host=name)
                break
        if connections.treatment(server) == "allow":
            return None
        if connections.is_barred(address) and not connections.is_barred(server):
            server = address
        return connections.let_through_directly(server, process)

    def judge_look_up(self, server: Origin, process: str) -> str | None:
        """Like `judge`, for a name. With no network, its connection would never be tried."""
        self._looked_up.appendleft(server)
        connections = self._connections
        is_out_of_reach = connections.is_offline or model_host(server.host)
        if self.is_paused or not (connections.is_replay and is_out_of_reach):
            return None
        return connections.let_through_directly(server, process)

    def note_unseen(self, process: str) -> None:
        """Take note of a process whose addresses relay may not read."""
        if not self.is_paused:
            self._connections.note_unseen(process)

    def refused_ports(self) -> Collection[int]:
        """Return the ports of models, if they are being refused."""
        if self.is_paused or not self._connections.is_replay:
            return ()
        return self._connections.model_ports()

    @property
    def _connections(self) -> Connections:
        return self._application.tape.connections

    def _names_for(self, address: Origin) -> list[str]:
        """List the names that would make a difference if they led to this address."""
        looked_up = (each.host for each in self._looked_up if each.port == address.port)
        names = [*self._connections.names_for(address), *looked_up]
        return [name for name in names if self._resolved.get((name, address.host), True)]

    async def _leads_to(self, name: str, address: str) -> bool:
        if (name, address) not in self._resolved:
            found = []
            with anyio.move_on_after(_SECONDS_TO_RESOLVE), suppress(OSError, UnicodeError):
                found = await in_daemon_thread(partial(socket.getaddrinfo, name, None))
            self._resolved[name, address] = any(each[4][0] == address for each in found)
        return self._resolved[name, address]
