"""Running a command in the foreground, on systems with signals and process groups."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from relaycli.core.system.command_exit import CommandExit

assert sys.platform != "win32"

# A terminal sends these to all its foreground processes.
_GROUP_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_STOP_SIGNALS = (*_GROUP_SIGNALS, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (*_STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)

# No handler runs on SIGKILL, but a pipe closes. The first line has the command's process id, or
# minus its group's. A second line calls the watch off.
_WATCHDOG = """
family() { echo "$1"; for child in $(pgrep -P "${1#-}"); do family "$child"; done; }
read -r command || exit
read -r _ && exit
all=$(family "$command")
kill -s TERM -- $all
sleep 1
kill -s KILL -- $all
"""


def run_in_foreground(
    argv: Sequence[str],
    environment: Mapping[str, str],
    call: Callable[[Callable[[], subprocess.Popen[bytes]]], subprocess.Popen[bytes]],
) -> CommandExit:
    """Run a command with this process's streams and signals. Raises `OSError` if it cannot start.

    On a terminal it stays in this process group, so that it can read keys and be suspended.
    `call` is given the function that starts it.
    """
    has_own_group = not any(map(os.isatty, (0, 1, 2)))
    received: list[int] = []
    command: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _frame: object = None) -> None:
        received.append(number)
        with suppress(ProcessLookupError, PermissionError):
            if command and number not in _GROUP_SIGNALS:
                _signal(command, number)
            elif command and has_own_group:
                os.killpg(command.pid, number)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # While it is ignored, no exit code is kept.
    with _handling(pass_on), _watchdog() as watchdog:
        group = 0 if has_own_group else None
        command = call(
            lambda: subprocess.Popen(argv, env=environment, close_fds=False, process_group=group)
        )
        os.write(watchdog, b"%d\n" % (-command.pid if has_own_group else command.pid))
        for early in received[:]:
            _signal(command, early)
        code = _wait_for(command)
        was_stopped = code < 0 or any(number in _STOP_SIGNALS for number in received)
        if was_stopped and has_own_group:
            # A shell that is stopped leaves its children running.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(command.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            os.write(watchdog, b"ended\n")
    return CommandExit(128 - code if code < 0 else code, was_stopped, code == -signal.SIGINT)


def _signal(command: subprocess.Popen[bytes], number: int) -> None:
    # `send_signal` might collect the exit code, for which `_wait_for` would then wait in vain.
    if command.returncode is None:
        os.kill(command.pid, number)


def _wait_for(command: subprocess.Popen[bytes]) -> int:
    """Return the exit code. Orphans that this process has adopted are collected meanwhile."""
    while command.returncode is None:
        pid, status = os.wait()
        if pid == command.pid:
            command.returncode = os.waitstatus_to_exitcode(status)
    return command.returncode


@contextmanager
def _handling(handler: "signal._HANDLER") -> Iterator[None]:
    with ExitStack() as restorations:
        for number in _PASSED_ON:
            # One that is ignored, as under nohup, must be ignored by the command too.
            if signal.getsignal(number) != signal.SIG_IGN:
                restorations.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def _watchdog() -> Iterator[int]:
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        stdin=subprocess.PIPE,
        stdout=silent,
        stderr=silent,
        start_new_session=True,
    ) as process:
        assert process.stdin
        yield process.stdin.fileno()
