"""All rows of a batch, in a temporary file, so that memory does not limit their number."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from relaycli.core.errors import UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.plumbing.jsontext import JsonObject, as_text, json_bytes, parse_json
from relaycli.plumbing.resources import HoldsResources
from relaycli.plumbing.spool import SpooledList
from relaycli.tables.rows.columns import column_named

# What a workbook or a Parquet file may hold and JSON may not, with the way back from its text.
_PARSERS: dict[type, Callable[[str], object]] = {
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
}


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
        self._spool: SpooledList[bytes] = SpooledList()
        self._contents: SpooledList[Content] = SpooledList()
        self._content_places: dict[int, int] = {}
        self._types: dict[str, dict[type, None]] = {}
        self.names: dict[str, None] = {}
        with self._opening():
            self._resources.callback(self._spool.close)
            self._resources.callback(self._contents.close)
            for row in rows:
                self._spool.append(json_bytes(self._as_json(row)))
                self.names.update(dict.fromkeys(row))
                if isinstance(row, RowWithContent) and row.content:
                    self._content_places[len(self._spool)] = len(self._contents)
                    self._contents.append(row.content)

    @property
    def count(self) -> int:
        return len(self._spool)

    def __iter__(self) -> Iterator[JsonObject]:
        return map(parse_json, self._spool)

    def columns_named(self, wanted: Sequence[str] | None) -> list[str]:
        """Return the columns to keep: those with these names in any letter case, or else all."""
        names, kept = list(self.names), []
        for given in names if wanted is None else wanted:
            if (name := column_named(given, names)) is None and names:
                raise UsageError(f"There is no column '{given}' to keep. {suggest(given, names)}")
            kept.append(name or given)
        return list(dict.fromkeys(kept))

    def cells_of(self, number: int) -> JsonObject:
        """Return a row, by its number from 1."""
        cells: JsonObject = parse_json(self._spool[number - 1])
        return cells

    def content_of(self, number: int) -> Content:
        """Return a `RowWithContent`'s content, by its number from 1."""
        place = self._content_places.get(number)
        return None if place is None else self._contents[place]

    def typed(self, name: str, cell: object) -> object:
        """Return a cell with the type that its source gave it."""
        if not isinstance(cell, str):
            return cell
        for kind in self._types.get(name, ()):
            with suppress(ValueError, InvalidOperation):
                if cell_text(value := _PARSERS[kind](cell)) == cell:
                    return value
        return cell

    def _as_json(self, row: JsonObject) -> JsonObject:
        typed = [name for name, cell in row.items() if type(cell) in _PARSERS]
        for name in typed:
            self._types.setdefault(name, {})[type(row[name])] = None
        return row | {name: cell_text(row[name]) for name in typed} if typed else row


def cell_text(value: object) -> str:
    """Return any cell as text. An empty one gives nothing, and a list or an object JSON."""
    if type(value) in _PARSERS:
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    return "" if value is None else as_text(value)
