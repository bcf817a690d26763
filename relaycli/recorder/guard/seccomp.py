"""Linux's seccomp filter on `connect`, and the listener that answers for it.

A filter needs no privilege, passes to every child, and cannot be removed. Once its listener is
closed, `connect` fails, so a command whose relay was killed neither waits nor goes live.

pytest's plugin loads this file by its path. So it runs on Python 3.9, with the standard library.
"""

# This uses calls that only Linux has, and only there.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import ctypes
import errno
import os
import re
import select
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

with suppress(ImportError):  # Windows has none, and gets no further than `install`.
    import fcntl


class UnsupportedError(Exception):
    """There can be no filter here. The message says why."""


class _Machine(NamedTuple):
    """A processor's name in a filter, and the numbers of its system calls."""

    audit_arch: int
    seccomp: int
    connect: int
    sendto: int
    sendmsg: int


_MACHINES = {
    "x86_64": _Machine(0xC000003E, seccomp=317, connect=42, sendto=44, sendmsg=46),
    "aarch64": _Machine(0xC00000B7, seccomp=277, connect=203, sendto=206, sendmsg=211),
}
_IO_URING_SETUP = 425
_MSG_FASTOPEN = 0x20000000
_OLDEST_KERNEL = (5, 9)

# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK_LISTENER, _FAIL_WITH = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _ARCH_AT, _THIRD_ARGUMENT_AT, _FOURTH_ARGUMENT_AT = 0, 4, 32, 40
_SET_MODE_FILTER = 1
_NEW_LISTENER, _ALL_THREADS, _IGNORE_SIGNALS = 8, 1 | 16, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_SAME_CPU = 1
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS, _SET_PTRACER = 36, 38, 0x59616D61
_NOTIFICATION = struct.Struct("=QI20xQQQ24x")
_RESPONSE = struct.Struct("=QqiI")

_LONGEST_ADDRESS = 28
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


class Attempt(NamedTuple):
    """A call of `connect` that waits for its answer. `pointer` and `size` locate its address."""

    id: int
    thread: int
    descriptor: int
    pointer: int
    size: int


def install(*, all_threads: bool = False) -> int:
    """Filter this thread and all that it starts. Return the listener's descriptor."""
    machine = _this_machine()
    instructions = _instructions(machine)
    code = ctypes.create_string_buffer(b"".join(instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    flags = _NEW_LISTENER | (_ALL_THREADS if all_threads else 0)

    def attempt() -> int:
        for own_flags in (flags | _IGNORE_SIGNALS, flags):  # The first needs Linux 5.19.
            numbers = map(ctypes.c_long, (machine.seccomp, _SET_MODE_FILTER, own_flags))
            listener: int = libc.syscall(*numbers, program)
            if listener >= 0 or ctypes.get_errno() != errno.EINVAL:
                break
        return listener

    listener = attempt()
    if listener < 0 and ctypes.get_errno() == errno.EACCES:
        # Anyone but root must first give up gaining privileges, as by sudo.
        _prctl(_SET_NO_NEW_PRIVS, 1)
        listener = attempt()
    if listener >= 0:
        return listener
    if ctypes.get_errno() == errno.EBUSY:
        raise UnsupportedError("another relay or a sandbox already watches this process")
    raise UnsupportedError(f"the system refused a filter ({os.strerror(ctypes.get_errno())})")


def let_read(reader: int) -> None:
    """Let a process read this one's addresses, where otherwise only an ancestor may."""
    _prctl(_SET_PTRACER, reader)


def keep_orphans() -> None:
    """Become the parent of descendants that lose theirs, and so stay able to read them."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def destination_of(attempt: Attempt) -> tuple[str, int] | None:
    """Return an attempt's address and port, if it is for TCP. Raises `PermissionError`."""
    if not attempt.thread:  # It is in a namespace that this process cannot see into.
        raise PermissionError
    try:
        link = f"/proc/{attempt.thread}/fd/{attempt.descriptor}"
        if b"TCP" not in os.getxattr(link, "system.sockprotoname"):
            return None
        memory = os.open(f"/proc/{attempt.thread}/mem", os.O_RDONLY)
        try:
            return _parsed(os.pread(memory, min(attempt.size, _LONGEST_ADDRESS), attempt.pointer))
        finally:
            os.close(memory)
    except PermissionError:
        raise
    except (OSError, ValueError, OverflowError):  # It has ended, or the call itself will fail.
        return None


class Listener:
    """Takes a filter's attempts, and answers them."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._events = select.poll()
        self._events.register(descriptor, select.POLLIN)
        with suppress(OSError):  # From Linux 6.6 on, this shortens each wait.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_SAME_CPU)

    def receive(self, milliseconds: int | None = 0) -> Attempt | None:
        """Return the next attempt, if one comes in time. Raises `EOFError` if none ever can."""
        for _, events in self._events.poll(milliseconds):
            if not events & select.POLLIN:
                raise EOFError
            with suppress(FileNotFoundError, InterruptedError):  # A signal has withdrawn it.
                data = fcntl.ioctl(self.descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
                return Attempt(*_NOTIFICATION.unpack(data))
        return None

    def answer(self, attempt: Attempt, *, is_refused: bool) -> None:
        response = _RESPONSE.pack(attempt.id, 0, 0, _CONTINUE)
        if is_refused:
            response = _RESPONSE.pack(attempt.id, 0, -errno.ECONNREFUSED, 0)
        with suppress(FileNotFoundError):  # Its process has been killed.
            fcntl.ioctl(self.descriptor, _SEND, response)

    def is_abandoned(self, milliseconds: int) -> bool:
        """Whether the last of the filter's processes ends in time."""
        return any(events & select.POLLHUP for _, events in self._events.poll(milliseconds))

    def close(self) -> None:
        os.close(self.descriptor)


def _this_machine() -> _Machine:
    if sys.platform != "linux":
        raise UnsupportedError("it needs Linux")
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if version < _OLDEST_KERNEL:
        raise UnsupportedError("it needs Linux 5.9 or later")
    if system.machine not in _MACHINES or sys.maxsize < 2**32:
        raise UnsupportedError("it needs a 64-bit x86 or Arm processor")
    try:
        with socket.socket() as probe:
            os.getxattr(f"/proc/{os.getpid()}/fd/{probe.fileno()}", "system.sockprotoname")
    except OSError:
        raise UnsupportedError("/proc does not show this process's sockets") from None
    return _MACHINES[system.machine]


def _instructions(machine: _Machine) -> list[bytes]:
    """Write the filter. It also fails the two other ways to connect, which clients do without."""

    def step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)

    def on_call(number: int, *steps: bytes) -> list[bytes]:
        return [step(_JUMP_IF_EQUAL, number, skip_if_false=len(steps)), *steps]

    allow = step(_RETURN, _ALLOW)
    no_fast_open = (
        step(_JUMP_IF_SET, _MSG_FASTOPEN, skip_if_false=1),
        step(_RETURN, _FAIL_WITH | errno.EOPNOTSUPP),
        allow,
    )
    return [
        step(_LOAD, _ARCH_AT),
        step(_JUMP_IF_EQUAL, machine.audit_arch, skip_if_true=1),
        allow,
        step(_LOAD, _NUMBER_AT),
        *on_call(machine.connect, step(_RETURN, _ASK_LISTENER)),
        *on_call(_IO_URING_SETUP, step(_RETURN, _FAIL_WITH | errno.ENOSYS)),
        *on_call(machine.sendto, step(_LOAD, _FOURTH_ARGUMENT_AT), *no_fast_open),
        *on_call(machine.sendmsg, step(_LOAD, _THIRD_ARGUMENT_AT), *no_fast_open),
        allow,
    ]


def _parsed(address: bytes) -> tuple[str, int] | None:
    family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4], "big")
    if family == socket.AF_INET:
        return socket.inet_ntop(family, address[4:8]), port
    if family != socket.AF_INET6:
        return None
    if address[8:20] == _IPV4_IN_IPV6:
        return socket.inet_ntop(socket.AF_INET, address[20:24]), port
    return socket.inet_ntop(family, address[8:24]), port


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
