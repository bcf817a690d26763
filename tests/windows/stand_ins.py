"""Lets tests that were written with POSIX in mind run on Windows, in pytest's own process only.

The `relay` that they start is a plain Windows process, with the local code page.
"""

import _winapi
import ctypes
import functools
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import win32api
import win32con
import win32process

signal.SIGHUP, signal.SIGKILL = 1, 9

_KEYS = {signal.SIGINT: win32con.CTRL_C_EVENT, signal.SIGTERM: win32con.CTRL_BREAK_EVENT}


def send_signal(process, number):
    """Press Ctrl-C or Ctrl-Break for one child, as a console does: by a thread in that process."""
    if process.poll() is not None:
        return
    if number not in _KEYS:
        kill(process)
        return
    routine = ctypes.cast(ctypes.windll.kernelbase.CtrlRoutine, ctypes.c_void_p)
    handle = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, process.pid)
    win32process.CreateRemoteThread(handle, None, 0, routine.value, _KEYS[number], 0)


def kill(process):
    """Kill a child as Task Manager does."""
    if process.poll() is None:
        process.was_killed = True
        with suppress(PermissionError):  # It has just ended.
            _winapi.TerminateProcess(process._handle, 1)


def set_exit_code(process, code):
    """Give a child that was killed the exit code that it has elsewhere."""
    is_killed = code == 1 and hasattr(process, "was_killed")
    process.exit_code = -signal.SIGKILL if is_killed else code


subprocess.Popen.returncode = property(lambda p: getattr(p, "exit_code", None), set_exit_code)
subprocess.Popen.send_signal, subprocess.Popen.kill = send_signal, kill
subprocess.Popen.terminate = functools.partialmethod(send_signal, signal.SIGTERM)
Path.write_text = functools.partialmethod(Path.write_text, newline="\n")
