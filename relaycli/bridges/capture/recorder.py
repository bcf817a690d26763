"""A `relay serve --control` process, and the client of its routes."""

from __future__ import annotations

import _socket
import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from . import CaptureError

_VERSION = 1
_SECONDS_TO_END = 10
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_HOW_TO_INSTALL = (
    "Install a current relay from its repository, in an environment of its own, and put it on the "
    "PATH or name it in RELAY_COMMAND."
)


class RecorderProcess:
    """A running recorder, on `ports`. `variables` point clients at it. Raises `CaptureError`."""

    def __init__(self, command: Sequence[str], profiles_file: Path | None) -> None:
        # By process, since a test's forked child must not share a connection.
        self._idle: dict[int, list[_socket.socket]] = {}
        self._stderr = TemporaryFile()  # noqa: SIM115
        name = shlex.join(command)
        flags = [f"--profiles={profiles_file}"] if profiles_file else []
        try:
            # In a group of its own, so that Ctrl-C leaves it time to record what is in flight.
            self._process = subprocess.Popen(
                [*command, "serve", "--pass-through", "--control", *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._stderr.close()
            raise CaptureError(
                f"Cannot run `{name}`: {error.strerror}. {_HOW_TO_INSTALL}"
            ) from None
        assert self._process.stdout
        greeting: dict[str, Any] = {}
        with suppress(ValueError, TypeError):
            greeting = dict(json.loads(self._process.stdout.readline()))
        has_hooks = "RELAY_HOOK" in greeting.get("variables", ())
        if _VERSION not in greeting.get("versions", ()) or not has_hooks:
            stderr = self._stderr_text()
            self.close()
            if stderr.startswith("relay: "):
                raise CaptureError(stderr.removeprefix("relay: "))
            raise CaptureError(f"`{name}` is too old, or is another program. {_HOW_TO_INSTALL}")
        self.variables: dict[str, str] = greeting["variables"]
        self.ports: list[int] = greeting["ports"]
        self._token = greeting["token"]

    def ask(self, method: str, route: str, **fields: object) -> Any:
        """Send a request to one of the control routes, and return its JSON."""
        body = json.dumps(fields, default=str).encode()
        head = (
            f"{method} /relay/v{_VERSION}/{route} HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {self._token}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        try:
            answer = json.loads(self._send(head.encode() + body))
        except (OSError, ValueError):
            raise CaptureError(f"Its process has ended. {self._stderr_text()}".strip()) from None
        if "error" in answer:
            raise CaptureError(answer["error"])
        return answer

    def close(self) -> None:
        """End the process."""
        for connection in self._idle.pop(os.getpid(), ()):
            connection.close()
        with self._stderr, self._process:
            try:
                # Closing stdin would not do, since a test's forked child may hold it open.
                self._process.communicate(b"\n", _SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def _send(self, request: bytes) -> bytes:
        """Return the body of the response. The connection is kept for the next request."""
        idle = self._idle.setdefault(os.getpid(), [])
        with suppress(IndexError, OSError):  # The server closes one that is idle for long.
            return _exchange(idle.pop(), request, idle)
        # A test may have patched `socket` and `http.client`, and cannot patch this.
        connection = _socket.socket()
        connection.settimeout(None)
        connection.connect_ex(("127.0.0.1", self.ports[0]))
        return _exchange(connection, request, idle)

    def _stderr_text(self) -> str:
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace").strip()


def _exchange(connection: _socket.socket, request: bytes, idle: list[_socket.socket]) -> bytes:
    """Send a request, and put its connection in `idle` or else close it. Raises `OSError`."""
    response = b""
    try:
        connection.sendall(request)
        while chunk := connection.recv(65536):
            response += chunk
            head, _, body = response.partition(b"\r\n\r\n")
            length = _LENGTH.search(head)
            if length and len(body) == int(length[1]):
                idle.append(connection)
                return body
        raise ConnectionResetError
    except BaseException:
        connection.close()
        raise
