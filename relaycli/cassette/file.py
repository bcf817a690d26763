"""The cassette as a file: JSON Lines, only ever appended to, by any number of processes."""

import fcntl
import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json

from relaycli.core.errors import CassetteError, UsageError
from relaycli.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.plumbing.limits import MAX_NESTING, MAX_REPLY_BYTES, in_mib

SCHEMA_VERSION = 1

# A record wraps values that may themselves be at the limit.
_MAX_LINE_NESTING = MAX_NESTING + 16
# Set on the line after a torn one. It tells the tear from damage once it is no longer last.
_AFTER_TEAR = "afterTornLine"
_RELAY_FIELDS = {"profile": str, "fingerprint": str, "occurrence": int, "reasoning": str}


class Line(NamedTuple):
    number: int
    offset: int
    data: JsonObject

    @property
    def kind(self) -> str:
        return "invocation" if "requestDigest" in self.data else str(self.data["kind"])

    @property
    def relay(self) -> JsonObject:
        return self.data.get("relay") or {}


@dataclass(frozen=True, slots=True)
class Damage:
    """A line that is no record. A torn one is what a killed writer leaves, and is harmless."""

    number: int
    reason: str
    torn: bool = False

    def describe(self, path: Path) -> str:
        if self.torn:
            return f"{path}:{self.number}: skipped a torn line, left by an interrupted write"
        return f"{path}:{self.number}: {self.reason}"


class LineReader:
    """Reads a cassette from the top, and can be iterated again for what was appended since."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._finished_lines = 0
        self.offset = 0

    def __iter__(self) -> Iterator[Line | Damage]:
        # Whether lines that stop short were torn depends on what comes after them.
        unfinished: list[Damage] = []
        while raw := self._file.readline(MAX_REPLY_BYTES + 1):
            number, offset = self._finished_lines + 1, self.offset
            if len(raw) > MAX_REPLY_BYTES:
                yield Damage(number, f"the line is past the limit of {in_mib(MAX_REPLY_BYTES)}")
                return
            self._finished_lines += raw.endswith(b"\n")
            self.offset += len(raw)
            if (item := _read_line(number, offset, raw)) is None:
                continue
            if isinstance(item, Damage) and item.torn:
                unfinished.append(item)
                continue
            if unfinished:
                torn = isinstance(item, Line) and _AFTER_TEAR in item.relay
                yield from (Damage(line.number, line.reason, torn) for line in unfinished)
                unfinished = []
            yield item
        yield from unfinished


def _stops_short(raw: bytes) -> bool:
    """Whether a line is the start of a record, and wrong in no other way."""
    try:
        from_json(raw.decode(errors="ignore").replace("\\ud", "\\u0"))  # It takes no surrogate.
    except ValueError as error:
        return raw.startswith(b"{") and str(error).startswith("EOF")
    return False


def parse_line(raw: bytes) -> Any:
    try:
        return from_json(raw, allow_inf_nan=False, cache_strings="keys")
    except ValueError:  # Three times faster, but it refuses lone surrogates and deep nesting.
        return parse_json(raw.removeprefix(BOM_UTF8), max_nesting=_MAX_LINE_NESTING)


def _read_line(number: int, offset: int, raw: bytes) -> Line | Damage | None:
    try:
        data = parse_line(raw)
    except ValueError as error:
        if not (raw := raw.removeprefix(BOM_UTF8).strip()):
            return None
        cause = "not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "msg", error)
        return Damage(number, f"the line is not JSON ({cause})", torn=_stops_short(raw))
    fault = _shape_fault(data)
    return Damage(number, fault) if fault else Line(number, offset, data)


def _shape_fault(data: object) -> str | None:
    if not isinstance(data, dict) or not ("requestDigest" in data or "kind" in data):
        return "the line is JSON, but no cassette record"
    if (version := data.get("schemaVersion", SCHEMA_VERSION)) != SCHEMA_VERSION:
        return f"schemaVersion is {version!r}, and this relay reads {SCHEMA_VERSION}; upgrade it"
    if "requestDigest" in data and not (
        isinstance(data["requestDigest"], str)
        and isinstance(data.get("request"), dict)
        and isinstance(data.get("result"), dict)
    ):
        return "its digest, request or result is missing or malformed"
    if "relay" in data and not _is_relay_key(data["relay"]):
        return "its 'relay' key is malformed"
    return None


def _is_relay_key(relay: object) -> bool:
    if not isinstance(relay, dict):
        return False
    for name, value in relay.items():
        if not isinstance(value, _RELAY_FIELDS.get(name, object)):
            return False
    match relay.get("providerState"):
        case None | {"provider": str(), "data": dict()}:
            return True
    return False


def without_tear_mark(line: Line) -> JsonObject:
    """A line's data, for a new file that the torn line above it is no part of."""
    if _AFTER_TEAR not in line.relay:
        return line.data
    return line.data | {"relay": {key: v for key, v in line.relay.items() if key != _AFTER_TEAR}}


def open_for_reading(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read the cassette {path}: {error.strerror}") from None


def read_cassette(path: Path) -> Iterator[Line | Damage]:
    with open_for_reading(path) as file:
        yield from LineReader(file)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """A descriptor to append to, under the lock that every writer takes."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A prune may have replaced the file while we waited for the lock.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                yield descriptor
                return
        finally:
            os.close(descriptor)


def append(path: Path, data: JsonObject, *, after_tear: bool = False) -> None:
    """Add one whole line, or leave the file as it was."""
    try:
        with locked(path) as descriptor:
            size = os.fstat(descriptor).st_size
            is_mid_line = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
            if is_mid_line or after_tear:
                data = data | {"relay": data.get("relay", {}) | {_AFTER_TEAR: True}}
            _write_all(descriptor, b"\n" * is_mid_line + json_bytes(data) + b"\n", size)
    except OSError as error:
        raise CassetteError(
            f"Cannot write to the cassette {path}: {error.strerror}. What it holds is intact."
        ) from None


def _write_all(descriptor: int, line: bytes, size_before: int) -> None:
    if len(line) > MAX_REPLY_BYTES:
        raise OSError(0, f"the record is past the limit of {in_mib(MAX_REPLY_BYTES)}")
    try:
        while line:
            line = line[os.write(descriptor, line) :]
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, size_before)
        raise
