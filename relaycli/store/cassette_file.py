"""The cassette as a file: JSON Lines, only ever appended to, by any number of processes."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from relaycli.core.errors import CassetteError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.limits import MAX_NESTING, MAX_REPLY_BYTES, in_mib
from relaycli.core.system.files import (
    is_at,
    lock,
    open_shared,
    read_at,
    read_shared,
    temporary_file,
)
from relaycli.store.kinds import shape_fault, typed_record
from relaycli.store.records import AFTER_TORN_LINE, Record

# A record wraps values that may themselves be at the limit.
_MAX_LINE_NESTING = MAX_NESTING + 16
_CHUNK_BYTES = 8192
_CONFLICT_MARKER = re.compile(rb"([<|=>])\1{6,}( |$)")
_CONFLICT = "git has left a merge conflict here. `relay cassette prune` keeps both sides of it."


@dataclass(frozen=True, slots=True)
class Damage:
    """A line that is no valid record. A torn one, left by a killed writer, is harmless."""

    number: int
    reason: str
    torn: bool = False
    marker: bytes = b""
    """If it is one of git's conflict markers, its sign."""

    def describe(self, path: Path) -> str:
        if self.torn:
            return f"{path}:{self.number}: skipped an unfinished line, left by an interrupted write"
        return f"{path}:{self.number}: {self.reason}"


class RecordReader:
    """Reads a cassette from the top, and can be iterated again for what was appended since."""

    def __init__(self, file: BinaryIO, offset: int = 0, finished_lines: int = 0) -> None:
        self._file = file
        self.finished_lines = finished_lines
        self.offset = offset

    def __iter__(self) -> Iterator[Record | Damage]:
        # Whether lines that stop short were torn depends on what comes after them.
        unfinished: list[Damage] = []
        while raw := self._file.readline(MAX_REPLY_BYTES + 1):
            number, offset = self.finished_lines + 1, self.offset
            if len(raw) > MAX_REPLY_BYTES:
                yield Damage(number, f"the line is past the limit of {in_mib(MAX_REPLY_BYTES)}")
                return
            self.finished_lines += raw.endswith(b"\n")
            self.offset += len(raw)
            if number == 1 and raw.startswith(b"interactions:"):
                yield Damage(1, "this is a vcrpy cassette, in YAML; relay's are JSON Lines")
                return
            item = _read_line(number, offset, raw)
            if item is None:
                continue
            if isinstance(item, Damage) and item.torn:
                unfinished.append(item)
                continue
            if unfinished:
                torn = item.follows_torn_line if isinstance(item, Record) else bool(item.marker)
                yield from (Damage(line.number, line.reason, torn) for line in unfinished)
                unfinished = []
            yield item
        yield from unfinished


def _is_truncated_json(raw: bytes) -> bool:
    """Whether a line is the start of a JSON object that ends too soon."""
    try:
        from_json(raw.decode(errors="ignore").replace("\\ud", "\\u0"))  # It rejects surrogates.
    except ValueError as error:
        return raw.startswith(b"{") and str(error).startswith("EOF")
    return False


def parse_line(raw: bytes) -> Any:
    """Parse one line's JSON. Raises `ValueError`."""
    try:
        return from_json(raw, allow_inf_nan=False, cache_strings="keys")
    except ValueError:  # Three times faster, but it refuses lone surrogates and deep nesting.
        return parse_json(raw.removeprefix(BOM_UTF8), max_nesting=_MAX_LINE_NESTING)


def _read_line(number: int, offset: int, raw: bytes) -> Record | Damage | None:
    try:
        data = parse_line(raw)
    except ValueError as error:
        raw = raw.removeprefix(BOM_UTF8).strip()
        if not raw:
            return None
        if _CONFLICT_MARKER.match(raw):
            return Damage(number, _CONFLICT, marker=raw[:1])
        cause = "not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "msg", error)
        return Damage(number, f"the line is not JSON ({cause})", torn=_is_truncated_json(raw))
    fault = shape_fault(data)
    return Damage(number, fault) if fault else typed_record(data, number, offset)


def open_for_reading(path: Path) -> BinaryIO:
    """Open a cassette, or raise `UsageError`."""
    try:
        return read_shared(path)
    except OSError as error:
        raise UsageError(f"Cannot read the cassette {path}: {error.strerror}") from None


def require_regular_files(*paths: Path) -> None:
    """Raise `UsageError` unless each file can be read twice, which a pipe cannot."""
    for path in paths:
        open_for_reading(path).close()
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file")


def open_seekable(path: Path) -> BinaryIO:
    """Like `open_for_reading`, but a pipe or a device is first copied to a temporary file."""
    if path.is_file():
        return open_for_reading(path)
    with open_for_reading(path) as source:
        copy = temporary_file()
        while line := source.readline(MAX_REPLY_BYTES + 1):
            copy.write(line)
            if len(line) > MAX_REPLY_BYTES:
                break  # The reader will name it.
    copy.seek(0)
    return copy


def read_cassette(path: Path, file: BinaryIO | None = None) -> Iterator[Record | Damage]:
    """Yield each line as a record or as damage, from `file` if given. Digests are unchecked."""
    with nullcontext(file) if file else open_for_reading(path) as opened:
        yield from RecordReader(opened)


def record_at(file: BinaryIO, offset: int, number: int = 0) -> Record:
    """Read a record again. This leaves the file's position alone, so any thread may do it."""
    line = b""
    while chunk := read_at(file.fileno(), len(line) + _CHUNK_BYTES, offset + len(line)):
        head, line_break, _ = chunk.partition(b"\n")
        line += head
        if line_break:
            break
    return typed_record(parse_line(line), number, offset)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Open a cassette for appending, holding the lock that every writer takes."""
    while True:
        descriptor = open_shared(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            lock(descriptor)
            # A prune may have replaced the file while we waited for the lock.
            if is_at(descriptor, path):
                yield descriptor
                return
        finally:
            os.close(descriptor)


def append(path: Path, data: JsonObject, *, after_torn_line: bool = False) -> None:
    """Add one whole line, or leave the file as it was."""
    try:
        with locked(path) as descriptor:
            size = os.fstat(descriptor).st_size
            is_mid_line = size > 0 and read_at(descriptor, 1, size - 1) != b"\n"
            if is_mid_line or after_torn_line:
                data = data | {"relay": data.get("relay", {}) | {AFTER_TORN_LINE: True}}
            start = b"\n" if is_mid_line else b""
            _write_all(descriptor, start + json_bytes(data) + b"\n", size)
    except OSError as error:
        raise CassetteError(
            f"Cannot write to the cassette {path}: {error.strerror}. Its records are intact."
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
