"""Rendering templates in a child process, the only place where time and memory can be bounded.

One expression can loop, or ask for gigabytes, inside a single call of C code.
"""

import atexit
import marshal
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from relaycli.config import jinja
from relaycli.plumbing.limits import MAX_EVALUATION_SECONDS, MAX_INPUT_BYTES, MIB, in_mib

_MAX_MEMORY_BYTES = 1024 * MIB
_ONE_AT_A_TIME = threading.Lock()


def render_apart(template: str, values: Mapping[str, object]) -> str:
    """Like `jinja.render`, within the limits. Raises `ValueError` for any failure."""
    try:
        job = marshal.dumps((template, dict(values)))
    except ValueError:  # A Python caller's own objects cannot leave the process.
        return jinja.render(template, values)
    with _ONE_AT_A_TIME:
        child = _child(os.getpid())
        assert child.stdin and child.stdout  # noqa: PT018
        try:
            child.stdin.write(job)
            child.stdin.flush()
            text, failure = marshal.load(child.stdout)
        except BaseException as error:
            _child.cache_clear()
            _stop(child)
            if not isinstance(error, EOFError | BrokenPipeError):
                raise
            is_late = child.returncode == -signal.SIGPROF
            failure = (
                f"it ran past the limit of {MAX_EVALUATION_SECONDS} s" if is_late else "it crashed"
            )
    if failure:
        raise ValueError(failure)
    return str(text)


@cache
def _child(_parent: int) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        # -P keeps a stranger's modules in the working directory from being imported.
        [sys.executable, "-P", "-m", __name__],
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


def _serve() -> None:
    with suppress(ValueError, OSError):  # macOS refuses, and a lower limit may be in force.
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    while True:
        template, values = marshal.load(sys.stdin.buffer)  # Its EOFError ends the process.
        signal.setitimer(signal.ITIMER_PROF, MAX_EVALUATION_SECONDS)
        try:
            outcome = jinja.render(template, values), ""
        except MemoryError:
            outcome = "", f"its text is past the limit of {in_mib(MAX_INPUT_BYTES)}"
        except Exception as error:
            outcome = "", str(error) or type(error).__name__
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(marshal.dumps(outcome))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
