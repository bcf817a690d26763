"""Putting pytest's own process under relay's hook, and it and all its children under the guard.

The code of both is that of the relay which records, and is loaded from where that is installed.
"""

# This uses calls that only Linux has, and only there.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import json
import os
import secrets
import socket
import struct
import sys
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from threading import Thread
from typing import Any

from .recorder import RecorderProcess

_MAX_MESSAGE_BYTES = 1024


class Guarding:
    """Make it once the recorder's variables are set. Raises `CaptureError`."""

    def __init__(self, recorder: RecorderProcess) -> None:
        self.obstacle = ""
        """Why the guard is not enforced, if it is not."""
        self._recorder = recorder
        self._files = recorder.ask("GET", "hooks")
        self._hook = _load(self._files["python"]).Hook(recorder.variables["RELAY_HOOK"])
        self._hook.install()
        self._has_started = False

    def start(self) -> None:
        """Start the guard, once. It cannot be taken off this process again."""
        if self._has_started:
            return
        self._has_started = True
        if os.environ.get("RELAY_GUARD") == "off":
            self.obstacle = "RELAY_GUARD is off"
        elif sys.platform != "linux":
            self.obstacle = "it needs Linux"
        else:
            seccomp = _load(self._files["guard"])
            try:
                self._hand_over(seccomp)
            except (seccomp.UnsupportedError, OSError) as error:
                self.obstacle = str(error)
        if self.obstacle:
            self._hook.watch_sockets()

    def pause(self, *, is_paused: bool) -> None:
        """Leave all connections alone, or stop doing so."""
        self._hook.is_paused = is_paused
        self._recorder.ask("POST", "guard/pause" if is_paused else "guard/resume")

    def _hand_over(self, seccomp: Any) -> None:
        """Install the filter, and give relay the only copy of its listener."""
        name = f"relay-{secrets.token_hex(16)}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
            server.settimeout(None)
            server.bind(f"\0{name}")
            server.listen()
            needs_reader = self._recorder.ask("POST", "guard", socket=name)["needsReader"]
            channel, _ = server.accept()
        with channel:
            channel.settimeout(None)
            peer = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 8)
            pid, user = struct.unpack("iI", peer)
            if user != os.geteuid():
                raise OSError("relay runs as another user")
            if needs_reader:
                seccomp.let_read(pid)
                Thread(target=_read_for_relay, args=(channel.dup(), seccomp), daemon=True).start()
            listener = seccomp.install(all_threads=True)
            try:
                socket.send_fds(channel, [b"\0"], [listener])
            finally:
                os.close(listener)


def _read_for_relay(channel: socket.socket, seccomp: Any) -> None:
    """Tell relay where a child of this process is connecting to, until relay ends."""
    with channel, suppress(OSError, ValueError):
        while True:
            attempt = seccomp.Attempt(*json.loads(channel.recv(_MAX_MESSAGE_BYTES)))
            answer = {"id": attempt.id}
            with suppress(PermissionError):
                answer["destination"] = seccomp.destination_of(attempt)
            channel.send(json.dumps(answer).encode())


def _load(path: str) -> Any:
    spec = spec_from_file_location("relay_loaded", path)
    assert spec
    assert spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
