"""Rows from an .xlsx workbook."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.cell.read_only import EmptyCell

from relaycli.batch.rows.cell_formats import as_shown
from relaycli.batch.rows.columns import Columns
from relaycli.batch.rows.spooled import cell_text
from relaycli.batch.rows.table import LINES_SEARCHED, Header, choose_header, missing_header
from relaycli.core.advice import Advice
from relaycli.core.errors import UsageError, suggest
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.limits import MAX_EXPANDED_BYTES, in_mib
from relaycli.plumbing.text import counted

Line = tuple[int, list[object]]
"""A row's number in its sheet, and its cells up to the last that is filled."""

_UNCALCULATED = object()


class Sheet:
    """One sheet of an open workbook."""

    def __init__(self, path: Path, worksheet: Any) -> None:
        self.title: str = worksheet.title
        self.name = f"{path}, sheet '{self.title}'"
        self.is_visible = worksheet.sheet_state == "visible"
        self._path = path
        self._worksheet = worksheet
        worksheet.reset_dimensions()  # Some programs state too small a range.

    def lines(self) -> Iterator[Line]:
        """Yield the rows that are not empty."""
        size = 0
        with _reading(self._path):
            for number, row in enumerate(self._worksheet.iter_rows(), 1):
                cells = list(map(self._value, row))
                while cells and not cell_text(cells[-1] is _UNCALCULATED or cells[-1]).strip():
                    cells.pop()
                # One text can stand in any number of cells.
                size += sum(len(cell) for cell in cells if isinstance(cell, str))
                if size > MAX_EXPANDED_BYTES:
                    raise _too_large(self._path)
                if cells:
                    yield number, cells

    def _value(self, cell: Any) -> object:
        if cell.value is not None:
            return as_shown(cell.value, cell.number_format or "")
        may_be_formula = not isinstance(cell, EmptyCell) and cell.data_type == "n"
        return _UNCALCULATED if may_be_formula and cell.coordinate in self._formulas else None

    @cached_property
    def _formulas(self) -> set[str]:
        with closing(load_workbook(self._path, read_only=True)) as workbook:
            worksheet: Any = workbook[self.title]
            worksheet.reset_dimensions()
            cells = chain.from_iterable(worksheet.iter_rows())
            return {cell.coordinate for cell in cells if cell.data_type == "f"}


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    """Open a workbook, whose formulas read as their saved results."""
    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_EXPANDED_BYTES:
                raise _too_large(path)
        workbook = load_workbook(path, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        yield [Sheet(path, worksheet) for worksheet in workbook.worksheets]


def workbook_rows(
    path: Path, title: str | None, columns: Columns, on_notice: Callable[[str], object]
) -> Iterator[JsonObject]:
    """Read the sheet of this title, or else the first whose header names the variables."""
    with open_sheets(path) as sheets:
        choices = [_titled(sheets, title, path)] if title else [s for s in sheets if s.is_visible]
        sheet, header = _first_table(choices, columns)
        if len(choices) > 1:
            others = ", ".join(f"'{other.title}'" for other in choices if other is not sheet)
            on_notice(f"Reading {sheet.name}, and not {others}. {Advice.PICK_SHEET}")
        if next(sheet.lines())[0] < header.end:
            on_notice(f"{sheet.name} is read with row {header.end} as its header.")
        errors: list[str] = []
        for number, row in _rows(sheet, header, columns):
            errors += (
                f"{cell} in '{name}' of row {number}"
                for name, cell in row.items()
                if cell in ERROR_CODES and columns.is_used(name)
            )
            yield row
        if errors:
            on_notice(
                f"{sheet.name} has {counted(len(errors), 'error cell')}, such as {errors[0]}."
                " The model gets that as text."
            )


def _titled(sheets: list[Sheet], title: str, path: Path) -> Sheet:
    for sheet in sheets:
        if sheet.title.strip().casefold() == title.strip().casefold():
            return sheet
    raise UsageError(f"{path} has no sheet '{title}'. {suggest(title, (s.title for s in sheets))}")


def _first_table(sheets: list[Sheet], columns: Columns) -> tuple[Sheet, Header]:
    for sheet in sheets:
        if header := choose_header(_readings(sheet), columns, sheet.name):
            return sheet, header
    if not sheets:
        raise UsageError(f"The workbook has no visible sheet. {Advice.PICK_SHEET}")
    sheet = next((sheet for sheet in sheets if _readings(sheet)), sheets[0])
    raise missing_header(_readings(sheet), columns, sheet.name)


def _readings(sheet: Sheet) -> list[Header]:
    return [
        Header(number - 1, number, "", _headings(cells), is_padded=False)
        for number, cells in islice(sheet.lines(), LINES_SEARCHED)
    ]


def _headings(cells: list[object]) -> list[str]:
    return ["" if cell is _UNCALCULATED else cell_text(cell) for cell in cells]


def _rows(sheet: Sheet, header: Header, columns: Columns) -> Iterator[tuple[int, JsonObject]]:
    headings = [cell.strip() or f"column_{at}" for at, cell in enumerate(header.cells, 1)]
    names = columns.names_for(headings, f"{sheet.name}, row {header.end}")
    headed = {name for name, cell in zip(names, header.cells, strict=True) if cell.strip()}
    for number, cells in sheet.lines():
        if number <= header.end or (len(cells) > 1 and cells == header.cells):
            continue
        names += [f"column_{at}" for at in range(len(names) + 1, len(cells) + 1)]
        row = dict(zip(names, [*cells, *[None] * (len(names) - len(cells))], strict=True))
        for name in [name for name, cell in row.items() if cell is _UNCALCULATED]:
            if columns.is_used(name):
                raise UsageError(
                    f"{sheet.name}, row {number}: '{name}' is a formula with no saved result."
                    " Open the workbook in a spreadsheet program, and save it."
                )
            row[name] = None
        row = {name: cell for name, cell in row.items() if name in headed or cell is not None}
        yield number, row


def filled(cells: list[object]) -> list[object]:
    """Return a line's cells, with a formula that has no result as an empty one."""
    return [None if cell is _UNCALCULATED else cell for cell in cells]


def _too_large(path: Path) -> UsageError:
    return UsageError(f"{path} expands past the limit of {in_mib(MAX_EXPANDED_BYTES)}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    # openpyxl warns of each feature that it would not save, and has no error class of its own.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        raise UsageError(
            f"{path} is damaged, has a password, or is no .xlsx workbook ({error})"
        ) from None
