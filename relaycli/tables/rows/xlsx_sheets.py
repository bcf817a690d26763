"""The sheets of an ordinary .xlsx workbook, with openpyxl."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.read_only import EmptyCell
from openpyxl.utils import column_index_from_string

from relaycli.core.errors import UsageError
from relaycli.core.inputs import unreadable
from relaycli.documents.number_formats import Formatted, formatted
from relaycli.plumbing.limits import MAX_EXPANDED_BYTES, MIB, in_mib
from relaycli.tables.rows.cell_formats import as_shown
from relaycli.tables.rows.sheet import UNCALCULATED, Sheet, SheetRow
from relaycli.tables.rows.spooled import cell_text

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')
_HIDDEN_ROW = re.compile(rb'row (?=[^>]*hidden="(?:1|true)")[^>]*?\br="(\d+)"')
_SHIFTED = re.compile(rb'vertAlign val="su')
_COMMENTS = re.compile(rb"legacyDrawing ")
_SHARED_STRINGS = "xl/sharedStrings.xml"
_LONGEST_TAG = 400


class _OpenpyxlSheet(Sheet):
    """An .xlsx sheet, which is read as it is needed."""

    def __init__(self, path: Path, worksheet: Any, *, is_calculated: bool) -> None:
        super().__init__(path, worksheet.title, is_visible=worksheet.sheet_state == "visible")
        self._path = path
        self._worksheet = worksheet
        self._is_calculated = is_calculated
        worksheet.reset_dimensions()  # Some programs state too small a range.

    def lines(self) -> Iterator[SheetRow]:
        size = 0
        with _reading(self._path):
            for number, row in enumerate(self._worksheet.iter_rows(), 1):
                cells = list(map(self._value, row))
                while cells and cells[-1] is not UNCALCULATED and not cell_text(cells[-1]).strip():
                    cells.pop()
                # One text can stand in any number of cells.
                size += sum(len(cell) for cell in cells if isinstance(cell, str))
                if size > MAX_EXPANDED_BYTES:
                    raise _too_large(self._path)
                if cells:
                    yield number, cells

    def merged(self) -> dict[tuple[int, int], int]:
        return {
            (int(first), column_index_from_string(column.decode()) - 1): int(last)
            for column, first, last in self._find_in_xml(_MERGED)
        }

    def hidden_rows(self) -> set[int]:
        return set(map(int, self._find_in_xml(_HIDDEN_ROW)))

    def losses(self) -> list[str]:
        with _reading(self._path), zipfile.ZipFile(self._path) as archive:
            names = archive.namelist()
            texts = archive.read(_SHARED_STRINGS) if _SHARED_STRINGS in names else b""
        has_comments = any(re.search(r"(?i)comments?\d*\.xml$", name) for name in names)
        losses = []
        if has_comments and self._find_in_xml(_COMMENTS):
            losses.append("has comments, which are left out")
        if _SHIFTED.search(texts) or self._find_in_xml(_SHIFTED):
            losses.append("has superscripts, which read as plain text")
        return losses

    def _find_in_xml(self, pattern: re.Pattern[bytes]) -> set[Any]:
        """Scan the sheet's XML, for what openpyxl gives only with the whole sheet in memory."""
        found, text = set(), b""
        with _reading(self._path), self._worksheet._get_source() as source:
            while chunk := source.read(MIB):
                text = text[-_LONGEST_TAG:] + chunk
                found.update(pattern.findall(text))
        return found

    def _value(self, cell: Any) -> object:
        # XlsxWriter saves 0 for a result, and asks whoever opens the file to calculate.
        is_unsure = cell.value is None or (cell.value == 0 and not self._is_calculated)
        may_be_formula = is_unsure and not isinstance(cell, EmptyCell) and cell.data_type == "n"
        if may_be_formula and cell.coordinate in self._formulas:
            return UNCALCULATED
        value = as_shown(cell.value, number_format := cell.number_format or "")
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        shown = formatted(cell.value, number_format) if is_number else None
        return Formatted(value, shown) if shown else value

    @cached_property
    def _formulas(self) -> set[str]:
        with closing(load_workbook(self._path, read_only=True)) as workbook:
            worksheet: Any = workbook[self.title]
            worksheet.reset_dimensions()
            cells = chain.from_iterable(worksheet.iter_rows())
            return {cell.coordinate for cell in cells if cell.data_type == "f"}


class OpenpyxlError(UsageError):
    """openpyxl cannot read the workbook, though another library may."""


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    """Open a workbook, whose formulas read as their saved results."""
    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_EXPANDED_BYTES:
                raise _too_large(path)
            settings = [archive.read(n) for n in archive.namelist() if n == "xl/workbook.xml"]
        is_calculated = not any(b'fullCalcOnLoad="1"' in each for each in settings)
        workbook = load_workbook(path, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        yield [
            _OpenpyxlSheet(path, each, is_calculated=is_calculated) for each in workbook.worksheets
        ]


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
        raise unreadable(path, error) from None
    except Exception as error:
        raise OpenpyxlError(
            f"{path} is damaged, has a password, or is no .xlsx workbook ({error})"
        ) from None
