"""The details of one sheet, in any format. Rows count from 1, and columns from 0."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from relaycli.files.documents.workbooks import Cell, as_cell

NO_RESULT: Cell = ("", "error")
"""A formula with no saved result."""
MAX_COLUMNS = 16_384

# In days. A larger number that shows as a time is a date with its day left off.
_LONGEST_DURATION = 3650
_SUM = re.compile(
    r"(?:of:)?=?\+?(SUM\(|SUBTOTAL\(\d+[,;])\[?\.?([A-Z]{1,3})(\d+):\.?\2(\d+)\]?\)", re.IGNORECASE
)
_LITERALS = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')


@dataclass(slots=True)
class Details:
    """Made of types that `marshal` can carry, since most formats are read in a subprocess."""

    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    """Each number's format, by row and column."""
    shown: dict[tuple[int, int], str] = field(default_factory=dict)
    """Each formatted number's text, if the file has that."""
    corrections: dict[int, dict[int, Cell]] = field(default_factory=dict)
    """The cells that the libraries misread, by row and column."""
    merged: dict[tuple[int, int], int] = field(default_factory=dict)
    """The last row of each merged range, by its first row and column."""
    hidden_rows: list[tuple[int, int]] = field(default_factory=list)
    """The first and last of each run of them."""
    hidden_columns: set[int] = field(default_factory=set)
    declared_totals: list[tuple[int, int, int]] = field(default_factory=list)
    """Each totals row of a table, with the table's first and last column."""
    sums: list[tuple[int, int, int, bool]] = field(default_factory=list)
    """Each sum of the cells above it: its row, its column, the first row, and if it is SUBTOTAL."""
    last_row_with_number: int = 0
    has_comments: bool = False

    def correct(self, row: int, column: int, cell: Cell) -> None:
        self.corrections.setdefault(row, {})[column] = cell

    def hide_columns(self, first: int, last: int) -> None:
        self.hidden_columns.update(range(first, min(last + 1, MAX_COLUMNS)))

    def add_number(self, row: int, column: int, value: float, code: str, *, is_1904: bool) -> None:
        """Take note of a number of Excel's, which a format may make a date or a time."""
        self.last_row_with_number = max(self.last_row_with_number, row)
        kind = _kind_of_time(code)
        with suppress(OverflowError, ValueError):
            if kind == "time" and (value < 0 or 1 <= value < _LONGEST_DURATION):
                self.correct(row, column, as_cell(_days(value)))  # It is no day in 1900.
            elif kind == "date" and value < 0:
                epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
                moment = epoch + _days(value)
                self.correct(row, column, as_cell(moment if value % 1 else moment.date()))

    def add_formula(self, row: int, column: int, formula: str) -> None:
        if found := _SUM.fullmatch(formula.replace("$", "").replace(" ", "")):
            function, letters, first, last = found.groups()
            summed = (int(first), int(last), column_index_from_string(letters) - 1)
            self.add_sum(row, column, summed, is_subtotal=function.upper() != "SUM(")

    def add_sum(
        self, row: int, column: int, summed: tuple[int, int, int], *, is_subtotal: bool
    ) -> None:
        """Take note of a formula that sums one column, from a first row to a last one."""
        first, last, summed_column = summed
        if summed_column == column and first <= last < row:
            self.sums.append((row, column, first, is_subtotal))


def format_code(number: int, own: Mapping[int, str]) -> str:
    """Return the format that has this number among a workbook's own, or else among Excel's."""
    return with_sections(own.get(number) or BUILTIN_FORMATS.get(number, ""))


def with_sections(code: str) -> str:
    """Mend openpyxl's copy of Excel's accounting format, which lacks its semicolons."""
    return code.replace(")_(", ");_(") if code == BUILTIN_FORMATS[44] else code


def _days(count: float) -> timedelta:
    return timedelta(seconds=round(count * 86_400, 3))


@lru_cache(maxsize=256)
def _kind_of_time(code: str) -> str | None:
    if not is_date_format(code):
        return None
    bare = _LITERALS.sub("", code).lower()
    is_date = "d" in bare or "y" in bare or "mmm" in bare
    return "date" if is_date else "time"
