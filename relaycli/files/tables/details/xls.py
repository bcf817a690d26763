"""The details of an .xls workbook's sheets. The record types are those of [MS-XLS]."""

from collections.abc import Iterator
from struct import iter_unpack, unpack_from

from relaycli.files.documents.binary.container import Container
from relaycli.files.documents.binary.records import workbook_stream, xls_records
from relaycli.files.documents.binary.scripts import xls_scripts
from relaycli.files.tables.details.binary import add_formula, short_number
from relaycli.files.tables.details.details import Details, format_code

_SHEET, _FORMAT, _STYLE, _IS_1904 = 0x85, 0x41E, 0xE0, 0x22
_ROW, _COLUMNS, _COMMENT, _TABLE = 0x208, 0x7D, 0x1C, (0x872, 0x878)
_NUMBER, _SHORT_NUMBER, _SHORT_NUMBERS, _FORMULA = 0x203, 0x27E, 0xBD, 0x06
_CODE_PAGE, _TEXT = 0x42, 0xFD
_CODECS = {367: "ascii", 1200: "latin-1", 10000: "mac_roman", 32768: "mac_roman", 32769: "cp1252"}
_EXCEL_97 = b"\x00\x06"
_NOT_A_NUMBER = b"\xff\xff"


def xls_details(data: bytes) -> dict[str, Details]:
    """Return each sheet's details, by its title."""
    container = Container(data)
    stream = bytes(container.read(workbook_stream(container)))
    is_old, is_1904 = stream[4:6] != _EXCEL_97, False
    codec = "cp1252" if is_old else None
    starts, own, numbers = {}, {}, []
    shared = list(xls_records(stream))
    for kind, body, _ in shared:
        if kind == _CODE_PAGE and is_old:
            (page,) = unpack_from("<H", body)
            codec = _CODECS.get(page, f"cp{page}")
        elif kind == _SHEET:
            starts[_text(body[7:], body[6], codec)] = unpack_from("<I", body)[0]
        elif kind == _FORMAT:
            number, length = unpack_from("<HB" if is_old else "<HH", body)
            own[number] = _text(body[3 if is_old else 4 :], length, codec)
        elif kind == _STYLE:
            numbers.append(unpack_from("<H", body, 2)[0])
        elif kind == _IS_1904:
            is_1904 = bool(body[0])
    formats = {at: format_code(number, own) for at, number in enumerate(numbers)}
    scripts = xls_scripts(shared)
    return {
        title: _sheet(stream, at, formats, scripts, is_1904=is_1904) for title, at in starts.items()
    }


def _sheet(
    stream: bytes, start: int, formats: dict[int, str], scripts: dict[int, str], *, is_1904: bool
) -> Details:
    details = Details()
    for kind, body, _ in xls_records(stream, start):
        for row, column, style, value in _numbers(kind, body):
            details.formats[row + 1, column] = code = formats.get(style, "")
            details.add_number(row + 1, column, value, code, is_1904=is_1904)
        if kind == _ROW and body[12] & 0x20:
            row = unpack_from("<H", body)[0] + 1
            details.hidden_rows.append((row, row))
        elif kind == _COLUMNS:
            first, last, width, _, flags = unpack_from("<5H", body)
            if flags & 1 or not width:
                details.hide_columns(first, last)
        elif kind == _FORMULA:
            row, column, length = unpack_from("<HH16xH", body)
            add_formula(details, row + 1, column, body[22 : 22 + length])
        elif kind == _TEXT:
            row, column, index = unpack_from("<HH2xI", body)
            if index in scripts:
                details.correct(row + 1, column, (scripts[index], ""))
        elif kind in _TABLE:
            details.declared_totals += _totals(body)
        details.has_comments |= kind == _COMMENT
    return details


def _numbers(kind: int, body: bytes) -> Iterator[tuple[int, int, int, float]]:
    """Yield the row, column, style and value of each number that a record has."""
    if kind == _NUMBER or (kind == _FORMULA and body[12:14] != _NOT_A_NUMBER):
        yield unpack_from("<HHHd", body)
    elif kind in (_SHORT_NUMBER, _SHORT_NUMBERS):
        row, first = unpack_from("<HH", body)
        cells = body[4:10] if kind == _SHORT_NUMBER else body[4:-2]
        for column, (style, packed) in enumerate(iter_unpack("<Hi", cells), first):
            yield row, column, style, short_number(packed)


def _totals(body: bytes) -> Iterator[tuple[int, int, int]]:
    ranges, _, bottom, left, right = unpack_from("<19xH6x4H", body)
    if unpack_from("<I", body, 27 + 8 * ranges + 12)[0]:
        yield bottom + 1, left, right


def _text(data: bytes, length: int, codec: str | None) -> str:
    """Decode a text. Only files from before Excel 97 have a codec."""
    if codec:
        return data[:length].decode(codec, "replace")
    if data[:1] == b"\x01":
        return data[1 : 1 + 2 * length].decode("utf-16-le", "replace")
    return data[1 : 1 + length].decode("latin-1")
