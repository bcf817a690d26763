"""Running a command in the foreground, on Windows."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from relaycli.core.system.command_exit import CommandExit
from relaycli.core.system.windows.jobs import START_SUSPENDED, Job
from relaycli.core.system.windows.programs import startable

assert sys.platform == "win32"

_ENDED_BY_CTRL_C = 0xC000013A


def run_in_foreground(
    argv: Sequence[str],
    environment: Mapping[str, str],
    call: Callable[[Callable[[], subprocess.Popen[bytes]]], subprocess.Popen[bytes]],
) -> CommandExit:
    """Run a command with this process's streams. Raises `OSError` if it cannot start.

    `call` is given the function that starts it.
    """
    program = startable(argv, None, environment)
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        """The console tells the command itself, which decides when to end."""
        received.append(number)

    with ExitStack() as restorations:
        for number in (signal.SIGINT, signal.SIGBREAK):
            restorations.callback(signal.signal, number, signal.signal(number, note))
        command = call(
            lambda: subprocess.Popen(
                program, env=environment, close_fds=False, creationflags=START_SUSPENDED
            )
        )
        job = Job(command.pid)
        code = command.wait()
    if code == _ENDED_BY_CTRL_C:
        job.kill()
        return CommandExit(128 + signal.SIGINT, was_stopped=True, was_interrupted=True)
    job.release()
    # `sys.exit` takes a crash's code only as a negative number.
    return CommandExit(ctypes.c_int32(code).value, bool(received), was_interrupted=False)
