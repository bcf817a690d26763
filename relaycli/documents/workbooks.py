"""Workbooks of any format and exporter, with calamine. This runs in the documents' subprocess."""

import io
import re
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any
from zipfile import BadZipFile

from relaycli.documents.conversion import read_package

Cell = tuple[object, str, str]
"""A value, the name of its type if the value is that type's text, and what the cell shows."""

SheetData = tuple[str, bool, list[tuple[int, list[Cell]]], list[tuple[int, int, int]]]
"""A title, whether the sheet is visible, its rows by number, and its merged ranges."""


def read_sheets(data: bytes) -> list[SheetData]:
    """Read all sheets. A merged range is its first row, its first column and its last row."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if data.startswith(b"PK"):
            read_package(data)  # For its limit.
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except (CalamineError, BadZipFile) as error:
        raise ValueError(
            f"it is damaged, has a password, or is no .xlsx workbook or the like ({error})"
        ) from None
    shown, sheets = _displayed_tables(data), []
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = workbook.get_sheet_by_name(about.name)
        rows = [
            (n, row)
            for n, row in enumerate(sheet.to_python(skip_empty_area=False), 1)
            if any(map(_is_filled, row))
        ]
        texts = _texts_by_row(rows, shown)
        lines = []
        for number, row in rows:
            own = iter(texts.get(number, ()))
            lines.append((number, [_cell(v, next(own, "") if _is_filled(v) else "") for v in row]))
        merged = [
            (top + 1, left, end + 1) for (top, left), (end, _) in sheet.merged_cell_ranges or ()
        ]
        sheets.append((about.name, about.visible == SheetVisibleEnum.Visible, lines, merged))
    return sheets


def plain_text(data: bytes, fault: str) -> str:
    """Write a workbook's values as Markdown. If it is no workbook, raise, quoting `fault`."""
    try:
        sheets = read_sheets(data)
    except ValueError:
        raise ValueError(
            f"it is damaged, or of a kind that relay does not read ({fault})"
        ) from None
    lines = []
    for title, _, rows, _ in sheets:
        lines += [f"\n## {title}\n"] if rows else []
        lines += (f"| {' | '.join(_as_text(value) for value, *_ in row)} |" for _, row in rows)
    return "\n".join(lines).strip()


def _as_text(value: object) -> str:
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return text.replace("|", "\\|").replace("\n", " ")


def _is_filled(value: object) -> bool:
    return bool(str(value).strip())


def _cell(value: object, shown: str) -> Cell:
    if isinstance(value, timedelta):
        return value.total_seconds(), "timedelta", shown
    if isinstance(value, date | time):
        return value.isoformat(), type(value).__name__, shown
    return value, "", shown


def _texts_by_row(
    rows: list[tuple[int, list[Any]]], shown: list[list[list[str]]]
) -> dict[int, list[str]]:
    """Return the displayed text of a sheet's rows, and remove its table from `shown`.

    calamine gives the values. anydoc gives their formatted text, but skips hidden rows.
    """
    values = {number: list(filter(_is_filled, row)) for number, row in rows}
    for table in shown:
        left, found = table[::-1], {}
        has_all_rows = len(table) == len(rows)
        for number, row in values.items():
            if not left or len(row) != len(left[-1]):
                continue
            if has_all_rows or all(map(_could_display_as, row, left[-1])):
                found[number] = left.pop()
        if table and not left:
            shown.remove(table)
            return found
    return {}


def _could_display_as(value: object, shown: str) -> bool:
    if isinstance(value, str):
        return "".join(value.split()) == "".join(shown.split())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return True
    if not (figure := re.search(r"\d+(\.(\d+))?", shown.replace(",", ""))):
        return value == 0
    number: float = abs(value) * (100 if "%" in shown else 1)
    return abs(float(figure[0]) - number) * 10.0 ** len(figure[2] or "") <= 0.51


def _displayed_tables(data: bytes) -> list[list[list[str]]]:
    """For each sheet, the text of the filled cells in each row that has any."""
    import anydoc

    def text_of(slot: Any) -> str:
        blocks = slot.cell.blocks if slot.cell else ()
        inlines = (each for block in blocks for each in block.content or ())
        return "".join(i.text or "".join(j.text or "" for j in i.content or ()) for i in inlines)

    with suppress(anydoc.ConvertError):
        tables = (block.table for block in anydoc.to_document(data).blocks if block.table)
        grids = (
            [list(filter(str.strip, map(text_of, row))) for row in each.grid] for each in tables
        )
        return [list(filter(None, grid)) for grid in grids]
    return []
