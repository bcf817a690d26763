"""Excel's binary workbooks (.xls and .xlsb). anydoc leaves out their hidden cells."""

import struct
from collections.abc import Iterator

from relaycli.documents.anydoc_text import RejectedError, markdown_of, with_whole_values
from relaycli.documents.binary.container import Container, number
from relaycli.documents.binary.drawings import PictureStore, Record, shapes_in
from relaycli.documents.conversion import UnreadableError
from relaycli.documents.insertions import Insertions
from relaycli.documents.package import Package

_SHEET, _START, _END, _CONTINUED = 0x0085, 0x0809, 0x000A, 0x003C
_STYLE, _FORMAT, _ROW, _COLUMNS = 0x00E0, 0x041E, 0x0208, 0x007D
_DRAWINGS, _DRAWING, _TEXT_BOX = 0x00EB, 0x00EC, 0x01B6
_BINARY_STYLE, _BINARY_FORMAT = 47, 44
_PERCENT_AND_CURRENCY = (5, 6, 7, 8, 9, 10, 42, 44)
_BESIDE_CELLS = "in this format, comments and text boxes are left out. Save it as .xlsx."
_DRAWN = "in this format, comments, pictures and charts are left out. Save it as .xlsx."

_Entry = tuple[int, int, int]
"""A record's kind, and where its content starts and ends."""


def xls_text(container: Container, insertions: Insertions) -> str:
    """Convert an .xls file. Its pictures follow the last sheet."""
    name = "Workbook" if "Workbook" in container else "Book"
    stream = container.read(name)
    try:
        text = markdown_of(bytes(container.data))
    except RejectedError as error:
        return _bare_values(container, stream, error.fault, insertions)
    shared = list(_records(stream, 0))
    drawings = Record.at(_joined(stream, shared, _DRAWINGS), 0)
    store, marks = PictureStore(drawings, bytearray(), insertions), list[str]()
    for kind, start, _ in shared:
        if kind == _SHEET and not stream[start + 4] & 3:
            records = list(_records(stream, number(stream, start)))
            marks += map(store.mark_for, _shown_shapes(_joined(stream, records, _DRAWING)))
            if any(kind == _TEXT_BOX for kind, _, _ in records):
                insertions.losses.append(_BESIDE_CELLS)
    if _remove_units(stream, shared, _FORMAT, _STYLE):
        container.write(name, stream)
        text = with_whole_values(text, markdown_of(bytes(container.data)))
    return "\n\n".join(filter(None, [text, *marks]))


def xlsb_text(package: Package, insertions: Insertions) -> str:
    """Convert an .xlsb file."""
    for name in package.parts:
        if name.endswith(".bin"):
            package.parts[name] = package.read(name) or b""
        if name.startswith(("xl/drawings/", "xl/comments")):
            insertions.losses.append(_DRAWN)
    text = markdown_of(package.to_bytes())
    styles = bytearray(package.parts.get("xl/styles.bin", b""))
    if _remove_units(styles, list(_binary_records(styles)), _BINARY_FORMAT, _BINARY_STYLE):
        package.parts["xl/styles.bin"] = bytes(styles)
        text = with_whole_values(text, markdown_of(package.to_bytes()))
    return text


def _bare_values(
    container: Container, stream: bytearray, fault: str, insertions: Insertions
) -> str:
    """Read a workbook that anydoc rejects with calamine, which does not know what is hidden."""
    from relaycli.documents.workbooks import plain_text

    text = plain_text(bytes(container.data), fault)
    # For each kind of record, the byte and the bits that say that it is hidden.
    flags = {_SHEET: (4, 3), _ROW: (12, 0x20), _COLUMNS: (8, 1)}
    for kind, start, _ in _records(stream, 0, to_the_end=True):
        offset, bits = flags.get(kind, (0, 0))
        if number(stream, start + offset, 1) & bits:
            raise UnreadableError("relay cannot leave out its hidden cells. Save it as .xlsx.")
    insertions.losses.append("its numbers lack their formats, such as % and currency signs")
    return text


def _remove_units(
    data: bytearray, records: list[_Entry], format_kind: int, style_kind: int
) -> bool:
    """Give the general format to each style that may show a unit. Return whether there was one."""
    formats = set(_PERCENT_AND_CURRENCY)
    for kind, start, end in records:
        if kind == format_kind and b"0" in data[start + 4 : end]:
            formats.add(number(data, start, 2))
    starts = [start + 2 for kind, start, _ in records if kind == style_kind]
    with_units = [start for start in starts if number(data, start, 2) in formats]
    for start in with_units:
        data[start : start + 2] = b"\0\0"
    return bool(with_units)


def _records(stream: bytearray, at: int, *, to_the_end: bool = False) -> Iterator[_Entry]:
    """Yield the records of the sheet, or of the shared part, that starts at an offset."""
    depth = 0
    while at + 4 <= len(stream):
        kind, length = struct.unpack_from("<HH", stream, at)
        yield kind, at + 4, at + 4 + length
        at += 4 + length
        depth += {_START: 1, _END: -1}.get(kind, 0)
        if depth <= 0 and not to_the_end:
            return


def _binary_records(data: bytearray) -> Iterator[_Entry]:
    at = 0
    while at < len(data):
        kind, at = _varying_number(data, at)
        length, at = _varying_number(data, at)
        yield kind, at, at + length
        at += length


def _varying_number(data: bytearray, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 4]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    return value, at + 4


def _joined(stream: bytearray, records: list[_Entry], wanted: int) -> bytearray:
    joined, current = bytearray(), 0
    for kind, start, end in records:
        if kind != _CONTINUED:
            current = kind
        if current == wanted:
            joined += stream[start:end]
    return joined


def _shown_shapes(drawing: bytearray) -> list[Record]:
    return [shape for shape, is_hidden in shapes_in(Record.at(drawing, 0)) if not is_hidden]
