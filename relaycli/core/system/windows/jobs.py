"""Job objects, by which Windows treats a process and all that it starts as one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import pywintypes
import win32api
import win32con
import win32job
import winerror

from relaycli.core.system.windows.errors import as_os_error

START_SUSPENDED: int = win32con.CREATE_SUSPENDED
OUT_OF_TIME: int = winerror.ERROR_NOT_ENOUGH_QUOTA
MAX_OPEN_FILES = 8192  # The limit of Microsoft's C library.

_KILLED = 1
_WATCH_SECONDS = 0.5


class Job:
    """Takes a process that was started suspended, before it can start others, and lets it run.

    Its processes are killed when it is dropped, or when this process ends in any way.
    """

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        try:
            self._handle = _new_job(pid)
            # A process may leave the job if it asks to, as a daemon does.
            may_leave = win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK
            _set_limits(self._handle, win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | may_leave)
        except BaseException:
            self._process.kill()
            raise
        self._process.resume()

    def kill(self, exit_code: int = _KILLED) -> None:
        with suppress(pywintypes.error):
            win32job.TerminateJobObject(self._handle, exit_code)

    def release(self) -> None:
        """Let the processes outlive this one."""
        _set_limits(self._handle, win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK)

    @contextmanager
    def limiting_cpu_time(self, seconds: int) -> Iterator[None]:
        """Kill the processes if they compute for too long during the block."""
        ended = threading.Event()

        def watch() -> None:
            # Most blocks are short, and end before anything is measured.
            if ended.wait(_WATCH_SECONDS):
                return
            with suppress(psutil.Error):
                limit = self._cpu_seconds() + seconds
                while not ended.wait(_WATCH_SECONDS):
                    if self._cpu_seconds() > limit:
                        self.kill(OUT_OF_TIME)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _cpu_seconds(self) -> float:
        # A virtual environment's python.exe only starts the real one.
        processes = [self._process, *self._process.children()]
        # Wine tells the time of another process's threads, but not their sum.
        threads = [thread for process in processes for thread in process.threads()]
        return sum(thread.user_time + thread.system_time for thread in threads)


def limit_own_memory(size: int) -> None:
    """Put this process in a job that limits its memory."""
    job = _new_job(win32api.GetCurrentProcessId())
    _set_limits(job, win32job.JOB_OBJECT_LIMIT_PROCESS_MEMORY, memory=size)


def peak_memory() -> int:
    """Return the most bytes of memory that this process has held."""
    return int(psutil.Process().memory_info()._asdict()["peak_wset"])


def machine_memory() -> int:
    """Return the bytes of memory that the machine has."""
    return psutil.virtual_memory().total


def process_parents() -> dict[int, int]:
    """Return the parent of each live process."""
    return {each.pid: each.info["ppid"] for each in psutil.process_iter(["ppid"])}


def _new_job(pid: int) -> int:
    with as_os_error():
        job: int = win32job.CreateJobObject(None, "")
        rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(job, win32api.OpenProcess(rights, False, pid))
    return job


def _set_limits(job: int, flags: int, memory: int = 0) -> None:
    kind = win32job.JobObjectExtendedLimitInformation
    with as_os_error():
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] = flags
        limits["ProcessMemoryLimit"] = memory
        win32job.SetInformationJobObject(job, kind, limits)
