"""The kinds of cell that JSON lacks, and any cell's text."""

import math
import re
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.plumbing.quantity import Quantity
from relaycli.files.documents.number_formats import with_unit

MAX_EXACT_FLOAT = 2**53
"""Up to here, a float can hold every whole number."""

_DURATION = re.compile(r"(-?)(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_CONTINUATION = re.compile(r"(.*) \(continued \d+\)", re.DOTALL)


class ErrorCell(str):
    """A workbook's error, such as #N/A. An empty one is a formula with no saved result."""

    address = ""
    """Its place in the sheet, such as B4."""

    def at(self, address: str) -> "ErrorCell":
        placed = ErrorCell(self)
        placed.address = address
        return placed

    def reason(self, name: str) -> str:
        """Say why a row that needs this cell, in the column `name`, cannot be run."""
        if self:
            return f"Cell {self.address} ('{name}') has the error {self}"
        return (
            f"Cell {self.address} ('{name}') is a formula with no saved result."
            " Open the workbook in a spreadsheet program, and save it."
        )


class Hidden(NamedTuple):
    """A cell of a hidden column that the recipe does not name."""

    value: object


class NanoTime(NamedTuple):
    """A time that is finer than Python's, which end at the microsecond."""

    time: datetime | time
    nanoseconds: int

    def __str__(self) -> str:
        text = self.time.isoformat(timespec="microseconds").replace("T", " ")
        end = text.index(".") + 7
        return f"{text[:end]}{self.nanoseconds:03}{text[end:]}"


def _parse_nano_time(text: str) -> NanoTime:
    end = text.index(".") + 7
    kind = datetime if " " in text else time
    return NanoTime(kind.fromisoformat(text[:end] + text[end + 3 :]), int(text[end : end + 3]))


def _parse_duration(text: str) -> timedelta:
    found = _DURATION.fullmatch(text)
    if not found:
        raise ValueError(text)
    length = timedelta(hours=int(found[2]), minutes=int(found[3]), seconds=float(found[4]))
    return -length if found[1] else length


PARSERS: dict[type, Callable[[str], object]] = {
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    timedelta: _parse_duration,
    NanoTime: _parse_nano_time,
    Decimal: Decimal,
}
"""The types that a row holds as text, with the way back from that."""


def cell_text(value: object) -> str:
    """Return any cell as text. An empty one gives nothing, and a list or an object JSON."""
    match value:
        case str():
            return value
        case None:
            return ""
        case Quantity():
            return with_unit(value.number, value.number_format) or as_text(value.number)
        case Decimal():
            return f"{value:f}"
        case timedelta():
            return _duration_text(value)
    return str(value) if type(value) in PARSERS else as_text(value)


def _duration_text(value: timedelta) -> str:
    seconds, milliseconds = divmod(round(abs(value) / timedelta(milliseconds=1)), 1000)
    minutes, seconds = divmod(seconds, 60)
    sign = "-" if value < timedelta() else ""
    fraction = f".{milliseconds:03}".rstrip("0").rstrip(".")
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}{fraction}"


def shortest_float32(value: float) -> float:
    """Round a float32, so that 0.1 is not 0.10000000149011612. A large one keeps its cents."""
    if abs(value) < 100_000:
        return float(f"{value:.7g}")
    for digits in (7, 8, 9):
        with suppress(OverflowError):
            if struct.pack("f", short := float(f"{value:.{digits}g}")) == struct.pack("f", value):
                return short
    return value


def are_whole_with_gaps(cells: Iterable[float | None]) -> bool:
    """Whether floats are whole numbers and blanks. pandas makes floats of such a column."""
    has_gap = False
    for cell in cells:
        if cell is None or math.isnan(cell):
            has_gap = True
        elif abs(cell) > MAX_EXACT_FLOAT or cell % 1:
            return False
    return has_gap


def with_texts_joined(row: JsonObject) -> JsonObject:
    """Join the texts that were too long for one cell of a workbook of results."""
    for name in [name for name in row if name.endswith(")")]:
        found = _CONTINUATION.fullmatch(name)
        if found and found[1] in row and (more := row.pop(name)):
            row[found[1]] = cell_text(row[found[1]]) + cell_text(more)
    return row
