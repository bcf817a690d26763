"""The details of an .xlsb workbook's sheets. The record types are those of [MS-XLSB]."""

from collections.abc import Iterator
from struct import pack, unpack_from

from relaycli.files.documents.binary.records import xlsb_records, xlsb_string
from relaycli.files.documents.binary.scripts import xlsb_scripts
from relaycli.files.documents.package import Archive
from relaycli.files.tables.details.binary import add_formula, short_number
from relaycli.files.tables.details.details import Details, format_code

WORKBOOK = "xl/workbook.bin"

_ROW, _SHORT_NUMBER, _NUMBER, _NUMBER_FORMULA, _ERROR_FORMULA = 0, 2, 5, 9, 11
_FORMAT, _STYLE, _COLUMNS, _PROPERTIES, _SHEET, _TABLE = 44, 47, 60, 153, 156, 343
_TEXT, _CELL_STYLES = 7, 617
_CELLS, _BRIEF_CELLS = range(1, 12), range(12, 19)


def xlsb_details(package: Archive) -> dict[str, Details]:
    """Return each sheet's details, by its title."""
    worksheets, formats = package.related(WORKBOOK, "worksheet"), _formats(package)
    sheets, scripts, is_1904 = {}, xlsb_scripts(package), False
    for kind, body in _records(package, WORKBOOK):
        if kind == _PROPERTIES:
            is_1904 = bool(body[0] & 1)
        elif kind == _SHEET:
            link, end = xlsb_string(body, 8)
            part = package.target(WORKBOOK, link)
            if part in worksheets:
                sheets[xlsb_string(body, end)[0]] = _sheet(
                    package, part, formats, scripts, is_1904=is_1904
                )
    return sheets


def _sheet(
    package: Archive, part: str, formats: dict[int, str], scripts: dict[int, str], *, is_1904: bool
) -> Details:
    details, row = Details(has_comments=bool(package.related(part, "comments"))), 0
    for kind, body in _with_columns(_records(package, part)):
        if kind == _ROW:
            row = unpack_from("<I", body)[0] + 1
            if body[11] & 0x10:
                details.hidden_rows.append((row, row))
        elif kind == _COLUMNS:
            first, last, width, _, flags = unpack_from("<IIIIH", body)
            if flags & 1 or not width:
                details.hide_columns(first, last)
        elif kind == _TEXT:
            column, index = unpack_from("<I4xI", body)
            if index in scripts:
                details.correct(row, column, (scripts[index], ""))
        elif kind in (_SHORT_NUMBER, _NUMBER, _NUMBER_FORMULA):
            column, style, value = unpack_from("<IIi" if kind == _SHORT_NUMBER else "<IId", body)
            number = short_number(value) if kind == _SHORT_NUMBER else value
            details.formats[row, column] = code = formats.get(style & 0xFFFFFF, "")
            details.add_number(row, column, number, code, is_1904=is_1904)
        if kind in (_NUMBER_FORMULA, _ERROR_FORMULA):
            start = 22 if kind == _NUMBER_FORMULA else 15
            tokens = body[start : start + unpack_from("<I", body, start - 4)[0]]
            add_formula(details, row, unpack_from("<I", body)[0], tokens)
    details.declared_totals += _totals(package, part)
    return details


def _with_columns(records: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Spell out the brief cells, which have no column since they follow the cell before."""
    column = -1
    for kind, body in records:
        if kind in _BRIEF_CELLS:
            column += 1
            yield kind - len(_CELLS), pack("<I", column) + body
            continue
        if kind == _ROW:
            column = -1
        elif kind in _CELLS:
            (column,) = unpack_from("<I", body)
        yield kind, body


def _totals(package: Archive, part: str) -> Iterator[tuple[int, int, int]]:
    for table in package.related(part, "table"):
        for kind, body in _records(package, table):
            if kind == _TABLE:
                _, bottom, left, right, _, _, _, totals_rows = unpack_from("<8I", body)
                if totals_rows:
                    yield bottom + 1, left, right


def _formats(package: Archive) -> dict[int, str]:
    """Return each cell style's number format."""
    own, numbers = {}, list[int]()
    for kind, body in _records(package, package.linked(WORKBOOK, "styles", "styles.bin")):
        if kind == _FORMAT:
            own[unpack_from("<H", body)[0]] = xlsb_string(body, 2)[0]
        elif kind == _CELL_STYLES:  # The styles before this are named ones, which cells inherit.
            numbers.clear()
        elif kind == _STYLE:
            numbers.append(unpack_from("<H", body, 2)[0])
    return {at: format_code(number, own) for at, number in enumerate(numbers)}


def _records(package: Archive, part: str) -> Iterator[tuple[int, bytes]]:
    return ((kind, body) for kind, body, _ in xlsb_records(package.read(part) or b""))
