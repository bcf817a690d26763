"""Reading server-sent events, as model servers really write them."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple

BARE_JSON = "bare"
"""The name given to JSON that stands in a stream with no field name."""


# Nearly every event of a stream is like this, and needs no splitting into lines.
_PLAIN_EVENT = re.compile(rb"data: (\{[^\r\n]*)\n\n")


class Event(NamedTuple):
    """One event. Its name is empty if the server gave none."""

    name: str
    data: str


class EventParser:
    """Parses server-sent events, and also errors that come as an `error:` line or as bare JSON."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._name = ""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """Yield the events that `chunk` completes."""
        start = 0
        if not (self._unfinished or self._name or self._data):
            while plain := _PLAIN_EVENT.match(chunk, start):
                start = plain.end()
                yield Event("", plain[1].decode(errors="replace"))
        if start < len(chunk):
            yield from self._feed_lines(chunk[start:])

    def close(self) -> Iterator[Event]:
        """Yield what the stream left without a blank line after it."""
        return self.feed(b"\n\n")

    def _feed_lines(self, chunk: bytes) -> Iterator[Event]:
        # A carriage return at the very end may be half of a line break.
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        if not end:
            self._unfinished += chunk
            return
        lines = (bytes(self._unfinished) + chunk[:end]).splitlines()
        self._unfinished = bytearray(chunk[end:])
        for line in lines:
            field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif not line:
                yield from self._dispatch()
            elif field == b"event":
                self._name = value.strip().decode(errors="replace")
            elif field == b"error":
                yield from self._dispatch()
                yield Event("error", value.decode(errors="replace"))
            elif line.lstrip().startswith((b"{", b"[")) or self._name == BARE_JSON:
                self._name = BARE_JSON
                self._data.append(line)

    def _dispatch(self) -> Iterator[Event]:
        name, data = self._name, b"\n".join(self._data)
        self._name, self._data = "", []
        if data.strip():
            yield Event(name, data.decode(errors="replace"))


class LineParser(EventParser):
    """Parses a stream that has one JSON value on each line, as Ollama's has."""

    def feed(self, chunk: bytes) -> Iterator[Event]:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in lines:
            if line.strip():
                yield Event("", line.decode(errors="replace"))
