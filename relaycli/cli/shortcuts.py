"""Work that Python and its libraries do in every process, and that a short command can skip.

Each saves about 3% of one call, and none changes what a command does. They touch the whole
process, so the library uses none of them.
"""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])

# Just past a power of two, to which Python rounds up.
_STACK_SLOTS = 33_000


def with_room_for_calls(function: _Function) -> _Function:
    """Give a function so large a frame that all calls below it fit in the same block of memory.

    Otherwise Python maps and unmaps a block hundreds of times, as nested imports cross its end.
    """
    function.__code__ = function.__code__.replace(co_stacksize=_STACK_SLOTS)
    return function


def skip_pydantic_plugins() -> None:
    """Keep pydantic from searching every installed package, and importing the likes of Logfire.

    Its variable for this would also reach the programs that relay starts.
    """
    with suppress(ImportError):
        vars(import_module("pydantic.plugin._loader"))["_plugins"] = {}


class Ending:
    """Exits without freeing the modules one by one. Threads and `atexit` handlers still finish."""

    def __init__(self) -> None:
        self._code: int | None = None
        self._open_at_start = _open_files()
        # Handlers run last to first, so one that is there already, as coverage's, would be lost.
        if self._open_at_start and not atexit._ncallbacks():
            atexit.register(self._leave_at_once)

    def exit(self, code: int) -> NoReturn:
        self._code = code
        sys.exit(code)

    def _leave_at_once(self) -> None:
        # Only the usual ending flushes a file that a user's tool has left open.
        if self._code is None or _open_files() != self._open_at_start:
            return
        with suppress(OSError, ValueError):
            for stream in filter(None, [sys.stdout, sys.stderr]):
                stream.flush()
            os._exit(self._code)


def _open_files() -> set[str]:
    """Return this process's file descriptors, where the system lists them."""
    try:
        return set(os.listdir("/proc/self/fd"))  # noqa: PTH208
    except OSError:
        return set()
