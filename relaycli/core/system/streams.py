"""The standard streams, which may be terminals, pipes or files, and the pipes of children."""

import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    from relaycli.core.system.windows import streams as windows

_LONGEST_LINE = 4096
_POLL_SECONDS = 0.002


def prepare_streams() -> None:
    """Have Windows write UTF-8 and show colours, as other systems do. Only a command calls this."""
    if sys.platform == "win32":
        windows.prepare_streams()


def is_terminal(descriptor: int) -> bool:
    """Whether a file descriptor is a terminal."""
    if sys.platform == "win32":
        return windows.is_console(descriptor)
    return os.isatty(descriptor)


def is_in_foreground(descriptor: int) -> bool:
    """Whether a descriptor is a terminal that this process may read without being stopped."""
    if not is_terminal(descriptor):
        return False
    if sys.platform == "win32":
        return True
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:  # It is not this process's controlling terminal, so it has no job control.
        return True


def write_all(descriptor: int, data: bytes) -> None:
    """Write bytes, which a terminal takes as UTF-8. Raises `BrokenPipeError` if nobody reads."""
    if sys.platform == "win32":
        windows.write_all(descriptor, data)
    else:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:  # Node.js leaves the pipes that it shares non-blocking.
                select.select([], [descriptor], [])


async def write_patiently(descriptor: int, data: bytes) -> None:
    """Like `write_all`, but the event loop goes on while a slow reader catches up."""
    import anyio

    if sys.platform == "win32":
        await windows.write_patiently(descriptor, data)
    else:
        for start in range(0, len(data), select.PIPE_BUF):
            while not select.select([], [descriptor], [], 0)[1]:  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            write_all(descriptor, data[start : start + select.PIPE_BUF])


def has_input(descriptor: int, seconds: float) -> bool:
    """Whether a pipe or a file has something to read, or has ended, within some seconds."""
    if sys.platform == "win32":
        return windows.has_input(descriptor, seconds)
    return bool(select.select([descriptor], [], [], seconds)[0])


async def read_pipe(descriptor: int, size: int) -> bytes:
    """Wait for a pipe's next bytes. There are none at its end."""
    import anyio

    if sys.platform == "win32":
        while not windows.has_input(descriptor, 0):  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)
    else:
        await anyio.wait_readable(descriptor)
    return os.read(descriptor, size)


@contextmanager
def keyboard_of(descriptor: int) -> Iterator[int]:
    """Open the input of the terminal that a descriptor writes to. Type-ahead is discarded."""
    if sys.platform == "win32":
        keyboard = windows.open_keyboard()
    else:
        import termios

        keyboard = os.open(os.ttyname(descriptor), os.O_RDONLY | os.O_NOCTTY)
        termios.tcflush(keyboard, termios.TCIFLUSH)
    try:
        yield keyboard
    finally:
        os.close(keyboard)


def read_line(keyboard: int) -> str:
    """Return the line that is typed next."""
    if sys.platform == "win32":
        return windows.read_line(keyboard, _LONGEST_LINE)
    return os.read(keyboard, _LONGEST_LINE).decode(errors="replace")


async def wait_for_line(keyboard: int) -> str:
    """Like `read_line`, but the event loop goes on."""
    import anyio

    if sys.platform == "win32":
        return await windows.wait_for_line(keyboard, _LONGEST_LINE)
    await anyio.wait_readable(keyboard)
    return read_line(keyboard)
