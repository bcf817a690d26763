"""Child processes: ending one with all that it has started, and limiting what it uses."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

if sys.platform == "win32":
    import subprocess

    from relaycli.core.system.windows import jobs as windows

    IN_NEW_GROUP: dict[str, Any] = {
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | windows.START_SUSPENDED
    }
else:
    IN_NEW_GROUP: dict[str, Any] = {"start_new_session": True}


class ProcessGroup:
    """A child and all that it starts, which Ctrl-C does not reach.

    Start the child with the options `IN_NEW_GROUP`, and make this at once: on Windows the child
    waits for it. There the group also ends when this is dropped, or when relay is killed.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        if sys.platform == "win32":
            self._job = windows.Job(pid)

    def terminate(self) -> None:
        """Ask the processes to end. Windows has no way to ask, so there they are killed."""
        if sys.platform == "win32":
            self._job.kill()
        else:
            self._signal(signal.SIGTERM)

    def kill(self) -> None:
        if sys.platform == "win32":
            self._job.kill()
        else:
            self._signal(signal.SIGKILL)

    @contextmanager
    def watching_cpu_time(self, seconds: int) -> Iterator[None]:
        """Go around a wait for a child that uses `cpu_time_limit`. On Windows, this enforces it."""
        if sys.platform == "win32":
            with self._job.limiting_cpu_time(seconds):
                yield
        else:
            yield

    if sys.platform != "win32":

        def _signal(self, number: int) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)


@contextmanager
def cpu_time_limit(seconds: int) -> Iterator[None]:
    """End this process if the block computes for too long. Its parent must be watching."""
    if sys.platform == "win32":
        yield
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def ran_out_of_cpu_time(exit_code: int) -> bool:
    """Whether a child was ended by its `cpu_time_limit`."""
    if sys.platform == "win32":
        return exit_code == windows.OUT_OF_TIME
    return exit_code == -signal.SIGPROF


def limit_own_memory(size: int) -> None:
    """Have this process raise `MemoryError` past a number of bytes, where the system can."""
    with suppress(ValueError, OSError):  # macOS refuses, and a lower limit may be in force.
        if sys.platform == "win32":
            windows.limit_own_memory(size)
        else:
            import resource

            resource.setrlimit(resource.RLIMIT_AS, (size, size))


def allow_open_files(wanted: int) -> int:
    """Ask for this many file descriptors, and return how many of them the process may have."""
    if sys.platform == "win32":
        return min(wanted, windows.MAX_OPEN_FILES)
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < 0 or soft >= wanted:
        return wanted
    with suppress(ValueError, OSError):
        allowed = wanted if hard < 0 else min(hard, wanted)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def peak_memory() -> int:
    """Return the most bytes of memory that this process has held."""
    if sys.platform == "win32":
        return windows.peak_memory()
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def machine_memory() -> int:
    """Return the bytes of memory that the machine has."""
    if sys.platform == "win32":
        return windows.machine_memory()
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


async def process_parents() -> dict[int, int]:
    """Return the parent of each live process. Raises `OSError` where that takes a missing `ps`."""
    if sys.platform == "win32":
        return windows.process_parents()
    import anyio

    command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="]
    listing = await anyio.run_process(command, check=False, start_new_session=True)
    rows = (line.split() for line in listing.stdout.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith(b"Z")}


def with_utf8_streams(environment: Mapping[str, str] | None) -> Mapping[str, str] | None:
    """Return a child's variables. On Windows, Python's pipes would be in the local code page."""
    if sys.platform == "win32":
        return {"PYTHONIOENCODING": "utf-8", **(os.environ if environment is None else environment)}
    return environment


def output_text(data: bytes) -> str:
    """Decode what a child wrote, so that it is the same text on every system."""
    return data.decode(errors="replace").replace(os.linesep, "\n")
