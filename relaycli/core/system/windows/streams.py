"""The console and pipes on Windows, where `select` takes only sockets."""

import ctypes
import errno
import io
import msvcrt
import os
import sys
import time
from contextlib import suppress
from typing import Any

import pywintypes
import win32console
import win32file
import win32pipe

from relaycli.core.system.windows.errors import as_os_error

assert sys.platform == "win32"

_OBEY_ESCAPE_CODES = 0x0004  # ENABLE_VIRTUAL_TERMINAL_PROCESSING
_POLL_SECONDS = 0.02


def prepare_streams() -> None:
    """Have `print` write UTF-8 and bare line feeds, and the console obey escape codes."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    for descriptor in (1, 2):
        with suppress(OSError, pywintypes.error):
            console = _console(descriptor)
            console.SetConsoleMode(console.GetConsoleMode() | _OBEY_ESCAPE_CODES)


def is_console(descriptor: int) -> bool:
    """Whether a descriptor is a console. `os.isatty` says so of NUL too."""
    if not os.isatty(descriptor):
        return False
    try:
        _console(descriptor).GetConsoleMode()
    except pywintypes.error:
        return False
    return True


def write_all(descriptor: int, data: bytes) -> None:
    """Write through a file object, which gives a console Unicode whatever its code page."""
    try:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(data)
    except OSError as error:
        if error.errno == errno.EINVAL and _is_pipe(descriptor):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


async def write_patiently(descriptor: int, data: bytes) -> None:
    """Write on a thread."""
    from relaycli.core.system.threads import in_daemon_thread

    await in_daemon_thread(lambda: write_all(descriptor, data))


def has_input(descriptor: int, seconds: float) -> bool:
    """Whether reading would not wait, now or within some seconds."""
    deadline = time.monotonic() + seconds
    with suppress(OSError, pywintypes.error):  # It has ended, or is no pipe.
        handle = msvcrt.get_osfhandle(descriptor)
        while not win32pipe.PeekNamedPipe(handle, 0)[1]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
    return True


def open_keyboard() -> int:
    """Open the console's input, with nothing typed yet."""
    keyboard = os.open("CONIN$", os.O_RDWR)
    with as_os_error():
        _console(keyboard).FlushConsoleInputBuffer()
    return keyboard


def read_line(keyboard: int, size: int) -> str:
    """Read a line as Unicode. Ctrl-C ends it with no text."""
    with suppress(pywintypes.error):
        return str(_console(keyboard).ReadConsole(size))
    return ""


async def wait_for_line(keyboard: int, size: int) -> str:
    """Read a line on a thread. If the wait is cancelled, the thread takes no later line."""
    from relaycli.core.system.threads import in_daemon_thread

    try:
        return await in_daemon_thread(lambda: read_line(keyboard, size))
    finally:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(keyboard))
        ctypes.windll.kernel32.CancelIoEx(handle, None)


def _console(descriptor: int) -> Any:
    return win32console.PyConsoleScreenBufferType(msvcrt.get_osfhandle(descriptor))


def _is_pipe(descriptor: int) -> bool:
    return bool(win32file.GetFileType(msvcrt.get_osfhandle(descriptor)) == win32file.FILE_TYPE_PIPE)
