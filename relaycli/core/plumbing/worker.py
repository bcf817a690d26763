"""Calling functions in a child process, the only place where time and memory can be bounded.

A template or a document can loop, crash or ask for gigabytes inside a single call of C code.
"""

import atexit
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from relaycli.core.plumbing.limits import in_mib
from relaycli.core.system import processes

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

_ANY_MEMORY = 0


class WorkerError(ValueError):
    """The function raised, crashed or passed a limit. The message is a clause that says which."""


class OutOfMemoryError(WorkerError):
    """The function passed the limit on memory."""


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    group: processes.ProcessGroup


class Worker:
    """A child that starts at the first call, and takes one at a time."""

    def __init__(self, *, cpu_seconds: int, memory_bytes: int = _ANY_MEMORY) -> None:
        self._seconds, self._memory = cpu_seconds, memory_bytes
        self._turn = threading.Lock()
        # By the id of their parent, since a fork must not share its pipes.
        self._children: dict[int, _Child] = {}

    def call(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Call a module's function. `marshal` must be able to carry its arguments and result."""
        values: Any = arguments
        job = marshal.dumps((function.__module__, function.__name__, values))
        with self._turn:
            child, group = self._children.get(os.getpid()) or self._start()
            assert child.stdin and child.stdout  # noqa: PT018
            try:
                child.stdin.write(job)
                child.stdin.flush()
                result: _Result
                with group.watching_cpu_time(self._seconds):
                    result, failure = marshal.load(child.stdout)
            except BaseException as error:
                del self._children[os.getpid()]
                _stop(child)
                if not isinstance(error, EOFError | OSError):
                    raise
                late = f"it ran past the limit of {self._seconds} s"
                is_late = processes.ran_out_of_cpu_time(child.returncode)
                raise WorkerError(late if is_late else "it crashed") from None
        if failure == MemoryError.__name__:
            raise OutOfMemoryError(f"it needs more than {in_mib(self._memory)} of memory")
        if failure:
            raise WorkerError(failure)
        return result

    def _start(self) -> _Child:
        child = subprocess.Popen(
            # -P keeps a stranger's modules in the working directory from being imported.
            [sys.executable, "-P", "-m", __name__, str(self._seconds), str(self._memory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=processes.with_utf8_streams(None),
            **processes.IN_NEW_GROUP,
        )
        self._children[os.getpid()] = _Child(child, processes.ProcessGroup(child.pid))
        atexit.register(_stop, child)
        return self._children[os.getpid()]


def _stop(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), child:
        child.kill()


def _serve(cpu_seconds: int, memory_bytes: int) -> None:
    if memory_bytes != _ANY_MEMORY:
        processes.limit_own_memory(memory_bytes)
    # The results get the pipe to themselves, whatever the libraries print.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        module, name, arguments = marshal.load(sys.stdin.buffer)  # Its EOFError ends the process.
        try:
            with processes.cpu_time_limit(cpu_seconds):
                outcome = getattr(import_module(module), name)(*arguments), ""
        except MemoryError:
            outcome = None, MemoryError.__name__
        except Exception as error:
            outcome = None, str(error) or type(error).__name__
        results.write(marshal.dumps(outcome))
        results.flush()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
