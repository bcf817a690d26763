"""The values in a workbook of any format, with calamine. This runs in the documents' subprocess."""

import io
from datetime import date, time, timedelta
from typing import Any
from zipfile import BadZipFile

from relaycli.files.documents.conversion import read_package

Cell = tuple[object, str]
"""A value, and the name of its type if `marshal` cannot carry that: a kind of time, or "error"."""

SheetData = tuple[str, bool, list[tuple[int, list[Cell]]], list[tuple[int, int, int]]]
"""A title, whether the sheet is visible, its rows by number, and its merged ranges."""


def read_sheets(data: bytes) -> list[SheetData]:
    """Read all sheets. A merged range is its first row, its first column and its last row."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        is_ods = data.startswith(b"PK") and "content.xml" in read_package(data)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except (CalamineError, BadZipFile) as error:
        raise ValueError(
            f"it is damaged, has a password, or is no .xlsx workbook or the like ({error})"
        ) from None
    sheets = []
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        # calamine cannot read the merged cells of an .ods file.
        sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=not is_ods)
        ranges = [] if is_ods else sheet.merged_cell_ranges
        merged = [(top + 1, left, end + 1) for (top, left), (end, _) in ranges]
        values: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        rows = [
            (number, list(map(as_cell, row)))
            for number, row in enumerate(values, 1)
            if any(map(_is_filled, row))
        ]
        sheets.append((about.name, about.visible == SheetVisibleEnum.Visible, rows, merged))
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


def as_cell(value: object) -> Cell:
    """Return a value in a form that can leave the subprocess."""
    from python_calamine import CellError

    if isinstance(value, CellError):
        return value.value, "error"
    if isinstance(value, timedelta):
        return value.total_seconds(), "timedelta"
    if isinstance(value, date | time):
        return value.isoformat(), type(value).__name__
    return value, ""
