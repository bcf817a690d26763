"""The sheets of an ordinary .xlsx workbook, with openpyxl."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from openpyxl import load_workbook

from relaycli.core.errors import UsageError
from relaycli.core.inputs import unreadable
from relaycli.core.plumbing.limits import MAX_EXPANDED_BYTES, in_mib
from relaycli.files.documents.package import Archive
from relaycli.files.tables.cell_formats import as_shown
from relaycli.files.tables.cells import ErrorCell
from relaycli.files.tables.details.details import Details, with_sections
from relaycli.files.tables.details.xlsx import XlsxDetails
from relaycli.files.tables.sheet import Sheet, SheetRow


class _OpenpyxlSheet(Sheet):
    """An .xlsx sheet, which is read as it is needed."""

    def __init__(self, path: Path, worksheet: Any, workbook: XlsxDetails) -> None:
        super().__init__(path, worksheet.title, is_visible=worksheet.sheet_state == "visible")
        self._path = path
        self._worksheet = worksheet
        self._workbook = workbook
        worksheet.reset_dimensions()  # Some programs state too small a range.

    @cached_property
    def details(self) -> Details:
        with _reading(self._path):
            return self._workbook.of(self.title)

    def _values(self) -> Iterator[SheetRow]:
        size = 0
        with _reading(self._path):
            for number, row in enumerate(self._worksheet.iter_rows(), 1):
                cells = list(map(_value, row))
                # One text can stand in any number of cells.
                size += sum(len(cell) for cell in cells if isinstance(cell, str))
                if size > MAX_EXPANDED_BYTES:
                    raise _too_large(self._path)
                yield number, cells


def _value(cell: Any) -> object:
    if cell.value is None:
        return None
    if cell.data_type == "e":
        return ErrorCell(cell.value)
    return as_shown(cell.value, with_sections(cell.number_format or ""))


class OpenpyxlError(UsageError):
    """openpyxl cannot read the workbook, though another library may."""


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    """Open a workbook, whose formulas read as their saved results."""
    with ExitStack() as stack:
        with _reading(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            if sum(part.file_size for part in archive.infolist()) > MAX_EXPANDED_BYTES:
                raise _too_large(path)
            details = XlsxDetails(Archive(archive), keeps_formats=False)
            workbook = load_workbook(path, read_only=True, data_only=True, keep_links=False)
            stack.enter_context(closing(workbook))
        yield [_OpenpyxlSheet(path, each, details) for each in workbook.worksheets]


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
