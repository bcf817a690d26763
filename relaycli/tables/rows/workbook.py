"""Rows from a workbook."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from openpyxl.cell.cell import ERROR_CODES

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.documents.number_formats import Formatted
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.text import counted
from relaycli.tables.rows.columns import Columns
from relaycli.tables.rows.other_sheets import other_sheets
from relaycli.tables.rows.sheet import UNCALCULATED, Sheet, plain_values
from relaycli.tables.rows.spooled import cell_text
from relaycli.tables.rows.table import LINES_SEARCHED, Header, choose_header, missing_header
from relaycli.tables.rows.xlsx_sheets import OpenpyxlError, open_sheets


def workbook_rows(
    path: Path,
    title: str | None,
    columns: Columns,
    on_notice: Callable[[str], object],
    *,
    as_shown: bool = False,
) -> Iterator[JsonObject]:
    """Read the sheet of this title, or else the first whose header names the variables."""
    said: set[str] = set()

    def say_once(notice: str) -> None:
        if notice not in said:
            said.add(notice)
            on_notice(notice)

    def rows_of(sheets: list[Sheet]) -> Generator[JsonObject]:
        sheet, header = _chosen_table(sheets, title, path, columns, say_once)
        warnings = _Warnings(sheet, columns, as_shown=as_shown)
        try:
            for number, row in _rows(sheet, header, columns, say_once):
                yield warnings.plain_row(number, row)
        except GeneratorExit:  # The reader has all the rows that it wants.
            pass
        for notice in warnings.notices():
            say_once(notice)

    given = 0
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        # openpyxl reads row by row, but fails or sees nothing in what some programs write.
        with suppress(OpenpyxlError), open_sheets(path) as sheets:
            if any(next(sheet.lines(), None) for sheet in sheets):
                with closing(rows_of(sheets)) as rows:
                    for row in rows:
                        given += 1
                        yield row
                return
    yield from islice(rows_of(other_sheets(path)), given, None)


def _chosen_table(
    sheets: list[Sheet],
    title: str | None,
    path: Path,
    columns: Columns,
    on_notice: Callable[[str], object],
) -> tuple[Sheet, Header]:
    choices = [_titled(sheets, title, path)] if title else [s for s in sheets if s.is_visible]
    sheet, header = _first_table(choices, columns)
    if len(choices) > 1:
        others = ", ".join(f"'{other.title}'" for other in choices if other is not sheet)
        on_notice(advised(f"Reading {sheet.name}, and not {others}. ", Advice.PICK_SHEET))
    if next(sheet.lines())[0] < header.end:
        on_notice(f"{sheet.name} is read with row {header.end} as its header.")
    return sheet, header


class _Warnings:
    """Collects warnings for cells that the model gets in another form than the sheet shows."""

    def __init__(self, sheet: Sheet, columns: Columns, *, as_shown: bool) -> None:
        self._sheet, self._columns, self._as_shown = sheet, columns, as_shown
        self._hidden, self._hidden_count = sheet.hidden_rows(), 0
        self._errors: list[str] = []
        self._formatted: dict[str, Formatted] = {}

    def plain_row(self, number: int, row: JsonObject) -> JsonObject:
        """Take note of a row, and return it with each formatted number as a value or as text."""
        self._hidden_count += number in self._hidden
        for name, cell in row.items():
            if isinstance(cell, Formatted):
                is_used = self._columns.is_used(name)
                row[name] = cell.shown if self._as_shown and is_used else cell.value
                if is_used and cell.has_unit and not self._as_shown:
                    self._formatted.setdefault(name, cell)
            elif cell in ERROR_CODES and self._columns.is_used(name):
                self._errors.append(f"{cell} in '{name}' of row {number}")
        return row

    def notices(self) -> Iterator[str]:
        name = self._sheet.name
        if errors := self._errors:
            cells = counted(len(errors), "error cell")
            yield f"{name} has {cells}, such as {errors[0]}. The model gets that as text."
        for column, (value, shown) in self._formatted.items():
            yield advised(
                f"{name}: '{column}' shows {shown}, and the model gets {value}. ", Advice.AS_SHOWN
            )
        if self._hidden_count:
            rows = counted(self._hidden_count, "row")
            yield f"{name} has {rows} hidden, as by a filter. Hidden rows are run like the others."
        yield from (f"{name} {loss}." for loss in self._sheet.losses())


def _titled(sheets: list[Sheet], title: str, path: Path) -> Sheet:
    for sheet in sheets:
        if sheet.title.strip().casefold() == title.strip().casefold():
            return sheet
    raise UsageError(f"{path} has no sheet '{title}'. {suggest(title, (s.title for s in sheets))}")


def _first_table(sheets: list[Sheet], columns: Columns) -> tuple[Sheet, Header]:
    errors = []
    for sheet in sheets:
        try:
            if header := choose_header(_header_candidates(sheet), columns, sheet.name):
                return sheet, header
        except UsageError as error:  # A sheet of notes may list the columns.
            errors.append(error)
    if errors:
        raise errors[0]
    if not sheets:
        raise UsageError(advised("No sheet is visible. ", Advice.PICK_SHEET))
    sheet = next(filter(_header_candidates, sheets), sheets[0])
    widest_first = sorted(_header_candidates(sheet), key=lambda header: -header.width)
    raise missing_header(widest_first, columns, sheet.name)


def _header_candidates(sheet: Sheet) -> list[Header]:
    return [
        Header(number - 1, number, "", list(map(cell_text, plain_values(cells))), is_padded=False)
        for number, cells in islice(sheet.lines(), LINES_SEARCHED)
    ]


def _rows(
    sheet: Sheet, header: Header, columns: Columns, say_once: Callable[[str], object]
) -> Iterator[tuple[int, JsonObject]]:
    names = columns.names_for(header.headings, f"{sheet.name}, row {header.end}")
    headed = {name for name, cell in zip(names, header.cells, strict=True) if cell.strip()}
    for number, cells in sheet.lines_below(header.end):
        if len(cells) > 1 and cells == header.cells:
            continue
        names += [f"column_{at}" for at in range(len(names) + 1, len(cells) + 1)]
        row = dict(zip(names, [*cells, *[None] * (len(names) - len(cells))], strict=True))
        for name in [name for name, cell in row.items() if cell is UNCALCULATED]:
            if columns.is_used(name):
                raise UsageError(
                    f"{sheet.name}, row {number}: '{name}' is a formula with no saved result."
                    " Open the workbook in a spreadsheet program, and save it."
                )
            say_once(f"{sheet.name}: '{name}' has formulas with no saved result.")
            row[name] = None
        yield number, {name: c for name, c in row.items() if name in headed or c is not None}
