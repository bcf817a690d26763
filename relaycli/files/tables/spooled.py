"""All rows of a batch, in a temporary file, so that memory does not limit their number."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from decimal import InvalidOperation
from typing import Any, NamedTuple

from relaycli.core.errors import UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.quantity import Quantity
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.spool import SpooledList
from relaycli.files.tables.cells import PARSERS, ErrorCell, Hidden, NanoTime, cell_text
from relaycli.files.tables.column_types import ColumnTypes, TypedText
from relaycli.files.tables.columns import column_named

_Spooled = tuple[bytes, JsonObject]
"""A row as JSON, and those of its cells that are more than their JSON."""


class Attached(NamedTuple):
    """The files, and the text of files, that are attached to a row."""

    files: tuple[FilePart, ...] = ()
    text: str = ""
    labels: tuple[str, ...] = ()
    """The cells that only describe one of `files`, and that the prompt gets as blank."""


Content = Attached | UsageError | None
"""What a row has attached, or the reason why that cannot be read."""


class RowWithContent(JsonObject):
    """A row's cells, with its attachments."""

    def __init__(self, cells: JsonObject, content: Content = None) -> None:
        super().__init__(cells)
        self.content = content


class Rows(HoldsResources):
    """Spooled rows. They read back as JSON, in which dates, times and decimals are text."""

    def __init__(self, rows: Iterable[JsonObject]) -> None:
        self._spool: SpooledList[_Spooled] = SpooledList()
        self._contents: SpooledList[Content] = SpooledList()
        self._content_places: dict[int, int] = {}
        self._types: dict[str, dict[type, None]] = {}
        self._zones: dict[str, tzinfo] = {}
        self._column_types = ColumnTypes()
        self.names: dict[str, None] = {}
        self.hidden: set[str] = set()
        """The columns that a workbook hides, and that the recipe does not name."""
        with self._opening():
            self._resources.callback(self._spool.close)
            self._resources.callback(self._contents.close)
            for row in rows:
                self._spool.append(self._spooled(row))
                self.names.update(dict.fromkeys(row))
                if isinstance(row, RowWithContent) and row.content:
                    self._content_places[len(self._spool)] = len(self._contents)
                    self._contents.append(row.content)
        self._column_types.settle()

    @property
    def count(self) -> int:
        return len(self._spool)

    def __iter__(self) -> Iterator[JsonObject]:
        return map(self._cells, self._spool)

    def columns_named(self, wanted: Sequence[str] | None) -> list[str]:
        """Return the columns to keep: those with these names in any case, or else all that show."""
        names, kept = list(self.names), []
        if wanted is None:
            return [name for name in names if name not in self.hidden]
        for given in wanted:
            name = column_named(given, names)
            if name is None and names:
                raise UsageError(f"There is no column '{given}' to keep. {suggest(given, names)}")
            kept.append(name or given)
        return list(dict.fromkeys(kept))

    def cells_of(self, number: int) -> JsonObject:
        """Return a row, by its number from 1."""
        return self._cells(self._spool[number - 1])

    def content_of(self, number: int) -> Content:
        """Return a `RowWithContent`'s content, by its number from 1."""
        place = self._content_places.get(number)
        return None if place is None else self._contents[place]

    def typed(self, name: str, cell: object) -> object:
        """Return a cell with the type that its source gave it."""
        if isinstance(cell, ErrorCell):
            return cell or None
        if not isinstance(cell, str):
            return cell
        cell = str(cell)
        for kind in self._types.get(name, ()):
            with suppress(ValueError, InvalidOperation, OverflowError):
                value = PARSERS[kind](cell)
                if cell_text(value) == cell:
                    return self._in_zone(name, value)
        return cell

    def _in_zone(self, name: str, value: Any) -> Any:
        """Give a time its column's zone. Its text has only the offset."""
        if isinstance(value, NanoTime):
            return NanoTime(self._in_zone(name, value.time), value.nanoseconds)
        if isinstance(value, datetime) and value.tzinfo and name in self._zones:
            zoned = value.astimezone(self._zones[name])
            return zoned if zoned.utcoffset() == value.utcoffset() else value
        return value

    def _spooled(self, row: JsonObject) -> _Spooled:
        cells, special = dict(row), {}
        for name, given in row.items():
            cell = given
            if isinstance(given, Hidden):
                self.hidden.add(name)
                cells[name] = cell = given.value
            if isinstance(cell, Quantity | ErrorCell | TypedText):
                special[name], cells[name] = cell, None
            elif type(cell) in PARSERS:
                self._types.setdefault(name, {})[type(cell)] = None
                cells[name] = cell_text(cell)
                moment = cell.time if isinstance(cell, NanoTime) else cell
                if zone := getattr(moment, "tzinfo", None):
                    self._zones[name] = zone
        self._column_types.add(cells | special)
        return json_bytes(cells), special

    def _cells(self, spooled: _Spooled) -> JsonObject:
        data, special = spooled
        cells: JsonObject = parse_json(data)
        cells.update(special)
        self._column_types.apply(cells)
        return cells
