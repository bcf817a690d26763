"""The head of an HTTP request, as far as a proxy has to read one."""

import math
import re
from typing import NamedTuple

from relaycli.core.plumbing.connecting import END_OF_HEAD, Origin

_REQUEST_LINE = re.compile(rb"([A-Z-]{3,20}) (\S+) (HTTP/1\.[01])")


class Head(NamedTuple):
    """A request's first line, and its header lines as they came."""

    method: str
    target: str
    version: str
    lines: list[bytes]

    @classmethod
    def parse(cls, data: bytes) -> "Head":
        """Read a head without its blank line. Raises `ValueError`."""
        first, *lines = data.split(b"\r\n")
        found = _REQUEST_LINE.fullmatch(first)
        if not found:
            raise ValueError("it is no HTTP request")
        method, target, version = (each.decode("latin-1") for each in found.groups())
        return cls(method, target, version, lines)

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def is_upgrade(self) -> bool:
        return self.header("upgrade").lower() == "websocket"

    @property
    def body_bytes(self) -> float:
        """How much follows the head, which is infinite if it does not say."""
        if self.is_upgrade or self.header("transfer-encoding"):
            return math.inf
        return int(self.header("content-length") or 0)

    @property
    def origin(self) -> Origin:
        """The server that a proxy is asked for. Raises `ValueError`."""
        return Origin.of(self.target if "://" in self.target else f"https://{self.target}")

    def header(self, name: str) -> str:
        values = (line.partition(b":")[2] for line in self.lines if _name_of(line) == name)
        return next(values, b"").strip().decode("latin-1")

    def for_its_server(self) -> "Head":
        """Return a proxied request as its server takes it, as the last of its connection."""
        own = (
            "proxy-authorization",
            "proxy-connection",
            *(() if self.is_upgrade else ("connection",)),
        )
        lines = [line for line in self.lines if _name_of(line) not in own]
        rest = re.sub(r"(?i)^https?://[^/?]*/?", "/", self.target)
        return self._replace(
            target=rest, lines=lines if self.is_upgrade else [*lines, b"Connection: close"]
        )

    def encode(self) -> bytes:
        first = f"{self.method} {self.target} {self.version}".encode("latin-1")
        return b"\r\n".join([first, *self.lines]) + END_OF_HEAD


def looks_like_http(data: bytes) -> bool:
    """Whether a connection's first bytes are a request's."""
    return re.match(rb"[A-Z]{3,7} /", data) is not None


def _name_of(line: bytes) -> str:
    return line.partition(b":")[0].strip().lower().decode("latin-1")
