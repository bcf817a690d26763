"""Rows from a workbook."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.other_sheets import other_sheets
from relaycli.files.tables.sheet import Sheet
from relaycli.files.tables.sheet_table import SheetTable
from relaycli.files.tables.table import LINES_SEARCHED, Header, choose_header, missing_header
from relaycli.files.tables.xlsx_sheets import OpenpyxlError, open_sheets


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
        table = SheetTable(sheet, header, columns, as_shown=as_shown)
        with suppress(GeneratorExit):  # The reader has all the rows that it wants.
            yield from table.rows()
        hidden_sheets = 0 if title else sum(not each.is_visible for each in sheets)
        if note := table.note(hidden_sheets):
            say_once(note)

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
        Header(number - 1, number, "", list(map(cell_text, cells)), is_padded=False)
        for number, cells in islice(sheet.lines(), LINES_SEARCHED)
    ]
