"""Tables of results as .xlsx workbooks."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.plumbing.quantity import Quantity
from relaycli.files.tables.cell_formats import SHOWN_DIGITS
from relaycli.files.tables.cells import ErrorCell, NanoTime, cell_text, with_texts_joined
from relaycli.files.tables.xlsx_sheets import open_sheets
from relaycli.runs.output.formats import Counts
from relaycli.runs.output.layout import Line

# Excel's limits. More lines go on in another sheet, and more text in another column.
_MAX_LINES, _MAX_CELL_LENGTH = 1_048_575, 32_767
_FIRST_YEAR = 1900
_MIN_WIDTH, _MAX_WIDTH = 10, 60
# From here, a number with no format shows as 1.23457E+11.
_LONG_NUMBER = 10**11
_TITLE = "Results"
# The archive's comment, which another program's saving drops.
_MARK = b"relay"
# What XML cannot hold, and what would be taken for the escape of such a character.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_lines(
    file: BinaryIO,
    names: Sequence[str],
    lines: Iterable[Line],
    _types: Mapping[str, object],
    counts: Counts,
) -> None:
    """Write a workbook, with any counts on a sheet of their own. `lines` is read twice."""
    widths, spans = Counter({name: len(name) for name in names}), Counter(dict.fromkeys(names, 1))
    for line in lines:
        for name, value in line.items():
            widths[name] = max(widths[name], len(cell_text(value)))
            spans[name] = max(spans[name], len(_pieces(value)))
    columns = [(name, part) for name in names for part in range(spans[name])]
    workbook = Workbook(write_only=True)
    sheet = _new_sheet(workbook, columns, widths)
    for number, line in enumerate(lines):
        if number and number % _MAX_LINES == 0:
            sheet = _new_sheet(workbook, columns, widths)
        pieces = {name: dict(enumerate(_pieces(value))) for name, value in line.items()}
        sheet.append([_cell(sheet, pieces.get(name, {}).get(part)) for name, part in columns])
    if counts:
        _add_counts(workbook, counts)
    workbook.save(file)
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = _MARK


def is_saved_by_relay(path: Path) -> bool:
    """Whether relay was the last to save a workbook."""
    with zipfile.ZipFile(path) as archive:
        return archive.comment == _MARK


def read_lines(path: Path) -> Iterator[Line]:
    """Read a table back, with its long texts joined again."""
    with open_sheets(path) as sheets:
        for sheet in [each for each in sheets if each.title.startswith(_TITLE)] or sheets[:1]:
            lines = (cells for _, cells in sheet.lines())
            names = list(map(cell_text, next(lines, [])))
            for cells in lines:
                line = dict(zip(names, [*cells, *[None] * len(names)], strict=False))
                yield with_texts_joined(line)


def _add_counts(workbook: Workbook, counts: Counts) -> None:
    widths = {
        "property": max(map(len, counts)),
        "value": max((len(value) for values in counts.values() for value in values), default=0),
        "count": 0,
    }
    sheet = _new_sheet(workbook, [(name, 0) for name in widths], widths, "Counts")
    for name, values in counts.items():
        for value, count in values.most_common():
            sheet.append([_text_cell(sheet, name), _text_cell(sheet, value), count])


def _new_sheet(
    workbook: Workbook,
    columns: Sequence[tuple[str, int]],
    widths: Mapping[str, int],
    title: str = _TITLE,
) -> Any:
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "A2"
    header = []
    for number, (name, part) in enumerate(columns, 1):
        width = min(max(widths[name] + 2, _MIN_WIDTH), _MAX_WIDTH)
        sheet.column_dimensions[get_column_letter(number)].width = width
        header.append(_text_cell(sheet, f"{name} (continued {part + 1})" if part else name))
        header[-1].font = Font(bold=True)
    sheet.append(header)
    return sheet


def _pieces(value: object) -> list[object]:
    """Return a value as it is if a cell can hold that type, and otherwise as text that fits."""
    if _is_native(value):
        return [value]
    text, pieces = well_formed(cell_text(value)), list[object]()
    while text:
        # Excel counts in UTF-16, and openpyxl counts the escapes.
        length = _MAX_CELL_LENGTH
        while len(_escaped(text[:length]).encode("utf-16-le")) > 2 * _MAX_CELL_LENGTH:
            length = length * 9 // 10
        pieces.append(text[:length])
        text = text[length:]
    return pieces


def _is_native(value: object) -> bool:
    match value:
        case None | bool() | float():
            return True
        case ErrorCell():
            return value in ERROR_CODES
        case int() | Decimal():  # A spreadsheet would round a long id.
            return len(Decimal(value).as_tuple().digits) <= SHOWN_DIGITS
        case timedelta():  # Excel shows no negative one.
            return value >= timedelta()
        case NanoTime():
            return _is_native(value.time)
        case datetime() | time() if value.tzinfo:
            return False
        case date():
            return value.year >= _FIRST_YEAR
    return isinstance(value, time)


def _escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _cell(sheet: Any, value: object) -> object:
    match value:
        case Quantity():
            return _number_cell(sheet, value.number, value.number_format)
        case float():
            return float(f"{value:.{SHOWN_DIGITS}g}")
        case int() if abs(value) >= _LONG_NUMBER:
            return _number_cell(sheet, value, "0")
        case Decimal():
            places = max(-int(value.as_tuple().exponent), 0)
            return _number_cell(sheet, float(value), f"{0:.{places}f}")
        case NanoTime():
            return _cell(sheet, value.time)
        case datetime() | time():  # A cell holds milliseconds, and would round up.
            return value.replace(microsecond=value.microsecond // 1000 * 1000)
        case ErrorCell():
            return str(value)
        case str():
            return _text_cell(sheet, value)
    return value


def _number_cell(sheet: Any, number: float, number_format: str) -> Any:
    cell = WriteOnlyCell(sheet, number)
    cell.number_format = number_format
    return cell


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, _escaped(well_formed(text)))
    cell.data_type = "s"  # openpyxl takes "=1" for a formula, and "#N/A" for an error.
    return cell
