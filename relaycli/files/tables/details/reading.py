"""A whole workbook's values and details. This runs in the documents' subprocess."""

import io
import struct
from dataclasses import fields
from typing import Any
from zipfile import ZipFile

from relaycli.files.documents.package import Archive
from relaycli.files.documents.workbooks import SheetData, read_sheets
from relaycli.files.tables.details import ods, xlsb
from relaycli.files.tables.details.details import Details
from relaycli.files.tables.details.xls import xls_details
from relaycli.files.tables.details.xlsx import XlsxDetails


def read_workbook(data: bytes) -> list[tuple[SheetData, list[Any]]]:
    """Return each sheet's values, and the fields of its `Details`."""
    sheets = read_sheets(data)
    try:
        by_title = _details(data)
        found = [by_title[title] for title, *_ in sheets]
    except (struct.error, LookupError, SyntaxError) as error:
        # Without the details, hidden rows would be sent and units lost.
        raise ValueError(f"its formats are damaged ({error}). Save it as .xlsx.") from None
    values = [[getattr(details, each.name) for each in fields(details)] for details in found]
    return list(zip(sheets, values, strict=True))


def _details(data: bytes) -> dict[str, Details]:
    if not data.startswith(b"PK"):
        return xls_details(data)
    package = Archive(ZipFile(io.BytesIO(data)))
    if package.name_of(ods.CONTENT):
        return ods.ods_details(package)
    if package.name_of(xlsb.WORKBOOK):
        return xlsb.xlsb_details(package)
    workbook = XlsxDetails(package, keeps_formats=True)
    return {title: workbook.of(title) for title in workbook.parts}
