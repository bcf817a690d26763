"""A sheet as lines of cells, whichever library read it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from relaycli.documents.number_formats import Formatted

SheetRow = tuple[int, list[object]]
"""A row's number in its sheet, and its cells up to the last that is filled."""

UNCALCULATED = object()
"""Stands for a formula with no saved result."""


class Sheet(ABC):
    """One sheet of an open workbook. A number that has a format is `Formatted`."""

    def __init__(self, path: Path, title: str, *, is_visible: bool) -> None:
        self.title = title
        self.name = f"{path}, sheet '{title}'"
        self.is_visible = is_visible

    @abstractmethod
    def lines(self) -> Iterator[SheetRow]:
        """Yield the rows that are not empty."""

    @abstractmethod
    def merged(self) -> dict[tuple[int, int], int]:
        """Return the last row of each merged range, by its first row and column."""

    def hidden_rows(self) -> set[int]:
        """Return the numbers of the rows that are known to be hidden, as by a filter."""
        return set()

    def losses(self) -> list[str]:
        """Describe the content that its cells' values lack, such as comments."""
        return []

    def lines_below(self, header: int) -> Iterator[SheetRow]:
        """Yield the rows under a header. A merged cell stands in each row that it spans."""
        ends, spanning = self.merged(), dict[int, tuple[int, object]]()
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


def plain_values(cells: list[object]) -> list[object]:
    """Return a line's plain values, with a formula that has no result as an empty one."""
    plain = (cell.value if isinstance(cell, Formatted) else cell for cell in cells)
    return [None if cell is UNCALCULATED else cell for cell in plain]
