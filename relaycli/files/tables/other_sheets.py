"""The sheets of .xls, .xlsb and .ods workbooks, and of .xlsx ones that openpyxl cannot read."""

from collections.abc import Iterator
from pathlib import Path

from relaycli.core.inputs import opened, read_bytes
from relaycli.files.documents.isolation import in_subprocess
from relaycli.files.documents.workbooks import SheetData
from relaycli.files.tables.details.details import Details
from relaycli.files.tables.details.reading import read_workbook
from relaycli.files.tables.sheet import Sheet, SheetRow, cell_value


def other_sheets(path: Path) -> list[Sheet]:
    """Read a whole workbook, within the limits of a document."""
    with opened(path) as file:
        data = read_bytes(file, path)
    sheets = in_subprocess(path, read_workbook, data)
    return [_CalamineSheet(path, values, Details(*details)) for values, details in sheets]


class _CalamineSheet(Sheet):
    def __init__(self, path: Path, data: SheetData, details: Details) -> None:
        title, is_visible, rows, merged = data
        super().__init__(path, title, is_visible=is_visible)
        self._rows = dict(rows)
        self._details = details
        details.merged |= {(first, column): last for first, column, last in merged}

    @property
    def details(self) -> Details:
        return self._details

    def _values(self) -> Iterator[SheetRow]:
        formats = self._details.formats
        for number in sorted(self._rows.keys() | self._details.corrections.keys()):
            row = enumerate(self._rows.get(number, ()))
            yield number, [cell_value(*cell, formats.get((number, at), "")) for at, cell in row]
