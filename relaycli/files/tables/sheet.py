"""A sheet as lines of cells, whichever library read it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from relaycli.files.tables.cell_formats import as_shown
from relaycli.files.tables.cells import ErrorCell, cell_text
from relaycli.files.tables.details.details import Details

SheetRow = tuple[int, list[object]]
"""A row's number in its sheet, and its cells up to the last that is filled."""

_PARSERS: dict[str, Callable[[Any], object]] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda seconds: timedelta(seconds=seconds),
    "error": ErrorCell,
}


class Sheet(ABC):
    """One sheet of an open workbook. A number that has a format is a `Quantity`."""

    def __init__(self, path: Path, title: str, *, is_visible: bool) -> None:
        self.title = title
        self.name = f"{path}, sheet '{title}'"
        self.is_visible = is_visible

    @property
    @abstractmethod
    def details(self) -> Details: ...

    @abstractmethod
    def _values(self) -> Iterator[SheetRow]:
        """Yield the rows as the library reads them."""

    def lines(self) -> Iterator[SheetRow]:
        """Yield the rows that are not empty, hidden ones included."""
        corrections = self.details.corrections
        for number, cells in self._values():
            for at, (value, kind) in corrections.get(number, {}).items():
                cells += [None] * (at + 1 - len(cells))
                cells[at] = cell_value(value, kind)
            while cells and _is_blank(cells[-1]):
                cells.pop()
            if cells:
                yield number, cells

    def lines_below(self, header: int) -> Iterator[SheetRow]:
        """Yield the rows under a header. A merged cell stands in each row that it spans."""
        ends, spanning = self.details.merged, dict[int, tuple[int, object]]()
        for number, cells in self.lines():
            if number <= header:
                continue
            spanning = {at: span for at, span in spanning.items() if span[0] >= number}
            for at, (_, cell) in spanning.items():
                cells += [None] * (at + 1 - len(cells))
                cells[at] = cell
            for at, cell in enumerate(cells):
                if (number, at) in ends:
                    spanning[at] = ends[number, at], cell
            yield number, cells


def cell_value(value: object, kind: str, number_format: str = "") -> object:
    """Return the value of a cell in the form that comes from a subprocess."""
    if kind:
        return _PARSERS[kind](value)
    return None if value == "" else as_shown(value, number_format)


def _is_blank(cell: object) -> bool:
    return not isinstance(cell, ErrorCell) and not cell_text(cell).strip()
