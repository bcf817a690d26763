"""Catching the connections of a test's own process that ignore the proxy, as aiohttp's do."""

from __future__ import annotations

import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

import pytest

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def guard_sockets(
    patch: pytest.MonkeyPatch,
    refusal_for: Callable[[str, int], str | None],
    own_ports: Collection[int],
) -> None:
    """Patch `socket` to consult `refusal_for` before each TCP connection and remote look-up."""
    names: dict[str, str] = {}
    look_up = socket.getaddrinfo

    def check(host: str, port: int) -> None:
        is_own = host in _THIS_MACHINE and port in own_ports
        if not is_own and (refusal := refusal_for(host, port)):
            raise ConnectionRefusedError(f"relay: {refusal}")

    def getaddrinfo(host: Any, port: Any, *rest: Any, **options: Any) -> Any:
        name = host.decode() if isinstance(host, bytes) else host or ""
        # With no network the look-up itself would fail, and name nobody.
        if str(port).isdecimal() and int(port) and _is_remote_name(name):
            check(name, int(port))
        found = look_up(host, port, *rest, **options)
        if _is_remote_name(name):
            names.update({str(address[0]): name for *_, address in found})
        return found

    def guarded(connect: Callable[..., Any]) -> Callable[..., Any]:
        def checked(self: socket.socket, address: Any) -> Any:
            if self.family in (socket.AF_INET, socket.AF_INET6) and self.type == socket.SOCK_STREAM:
                check(names.get(address[0], address[0]), address[1])
            return connect(self, address)

        return checked

    patch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in ("connect", "connect_ex"):
        patch.setattr(socket.socket, name, guarded(getattr(socket.socket, name)))


def _is_remote_name(host: str) -> bool:
    """Whether a host is the name of another machine, and not an IP address."""
    with suppress(ValueError):
        ip_address(host)
        return False
    return host.lower().rstrip(".") not in ("", "localhost", socket.gethostname())
