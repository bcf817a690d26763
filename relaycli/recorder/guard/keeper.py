"""Answers for the processes that outlive a command, such as a build tool's daemon.

With no listener they could connect to nothing at all. It runs as a process of its own, with the
listener as its stdin and the ports to refuse as its arguments, and ends with the last of them.
"""

import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress

from relaycli.recorder.guard.seccomp import Listener, destination_of


def start_keeper(listener: Listener, refused_ports: Collection[int]) -> None:
    """Hand a listener to a new keeper."""
    command = [sys.executable, "-P", "-m", __name__, *map(str, refused_ports)]
    subprocess.Popen(
        command,
        stdin=listener.descriptor,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _keep(listener: Listener, refused_ports: Collection[int]) -> None:
    while True:
        attempt = listener.receive(None)
        if not attempt:
            continue
        try:
            destination = destination_of(attempt)
            is_refused = destination is not None and destination[1] in refused_ports
        except PermissionError:  # No summary is left to say that it was let through.
            is_refused = bool(refused_ports)
        listener.answer(attempt, is_refused=is_refused)


if __name__ == "__main__":
    with suppress(EOFError):
        _keep(Listener(0), set(map(int, sys.argv[1:])))
