"""Guarding a test runner that started relay, and so has to install the filter itself."""

# This uses calls that only Linux has, and only there.
# mypy: disable-error-code="attr-defined"

import asyncio
import json
import os
import socket
import struct
from contextlib import suppress
from functools import partial

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.recorder.guard.guard import Guard
from relaycli.recorder.guard.seccomp import Attempt, destination_of

_SECONDS_TO_ANSWER = 5
_MAX_MESSAGE_BYTES = 1024


def adopt(guard: Guard, name: str) -> bool:
    """Connect to the runner's socket, on which it will send the listener. Raises `OSError`.

    Return whether the runner must read addresses for relay. On Ubuntu, for one, a process may
    read only its descendants, and the runner's children are not relay's.
    """
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.settimeout(_SECONDS_TO_ANSWER)
    channel.connect(f"\0{name}")
    loop = asyncio.get_running_loop()

    def take_listener() -> None:
        loop.remove_reader(channel)
        for listener in socket.recv_fds(channel, 1, 1)[1]:
            os.set_inheritable(listener, False)
            guard.watch(listener, read)

    needs_reader = not _can_read_peer(channel)
    read = partial(_destination_by_runner, channel) if needs_reader else destination_of
    loop.add_reader(channel, take_listener)
    return needs_reader


def _can_read_peer(channel: socket.socket) -> bool:
    [pid] = struct.unpack("i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    with suppress(OSError):
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        return True
    return False


def _destination_by_runner(channel: socket.socket, attempt: Attempt) -> tuple[str, int] | None:
    # The runner lets relay read its own attempts, since it may not be able to answer during one.
    with suppress(PermissionError):
        return destination_of(attempt)
    with suppress(OSError, ValueError):
        channel.send(json.dumps(attempt).encode())
        answer: JsonObject = {"id": None}
        while answer["id"] != attempt.id:  # An earlier one may have come too late.
            answer = json.loads(channel.recv(_MAX_MESSAGE_BYTES))
        match answer:
            case {"destination": [str(host), int(port)]}:
                return host, port
            case {"destination": None}:
                return None
    raise PermissionError
