"""Calling functions in a child process, the only place where time and memory can be bounded.

A template or a document can loop, crash or ask for gigabytes inside a single call of C code.
"""

import atexit
import marshal
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar, TypeVarTuple

from relaycli.core.plumbing.limits import in_mib

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class WorkerError(ValueError):
    """The function raised, crashed or passed a limit. The message is a clause that says which."""


class OutOfMemoryError(WorkerError):
    """The function passed the limit on memory."""


class Worker:
    """A child that starts at the first call, and takes one at a time."""

    def __init__(self, *, cpu_seconds: int, memory_bytes: int = resource.RLIM_INFINITY) -> None:
        self._seconds, self._memory = cpu_seconds, memory_bytes
        self._turn = threading.Lock()
        # By the id of their parent, since a fork must not share its pipes.
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    def call(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Call a module's function. `marshal` must be able to carry its arguments and result."""
        values: Any = arguments
        job = marshal.dumps((function.__module__, function.__name__, values))
        with self._turn:
            child = self._children.get(os.getpid()) or self._start()
            assert child.stdin and child.stdout  # noqa: PT018
            try:
                child.stdin.write(job)
                child.stdin.flush()
                result: _Result
                result, failure = marshal.load(child.stdout)
            except BaseException as error:
                _stop(self._children.pop(os.getpid()))
                if not isinstance(error, EOFError | BrokenPipeError):
                    raise
                late = f"it ran past the limit of {self._seconds} s"
                is_late = child.returncode == -signal.SIGPROF
                raise WorkerError(late if is_late else "it crashed") from None
        if failure == MemoryError.__name__:
            raise OutOfMemoryError(f"it needs more than {in_mib(self._memory)} of memory")
        if failure:
            raise WorkerError(failure)
        return result

    def _start(self) -> subprocess.Popen[bytes]:
        child = self._children[os.getpid()] = subprocess.Popen(
            # -P keeps a stranger's modules in the working directory from being imported.
            [sys.executable, "-P", "-m", __name__, str(self._seconds), str(self._memory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        atexit.register(_stop, child)
        return child


def _stop(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()


def _serve(cpu_seconds: int, memory_bytes: int) -> None:
    with suppress(ValueError, OSError):  # macOS refuses, and a lower limit may be in force.
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    # The results get the pipe to themselves, whatever the libraries print.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        module, name, arguments = marshal.load(sys.stdin.buffer)  # Its EOFError ends the process.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            outcome = getattr(import_module(module), name)(*arguments), ""
        except MemoryError:
            outcome = None, MemoryError.__name__
        except Exception as error:
            outcome = None, str(error) or type(error).__name__
        signal.setitimer(signal.ITIMER_PROF, 0)
        results.write(marshal.dumps(outcome))
        results.flush()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
