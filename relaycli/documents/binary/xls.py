"""Excel's binary workbooks (.xls and .xlsb). anydoc leaves out their hidden cells."""

from relaycli.documents.anydoc_text import RejectedError, markdown_of, with_whole_values
from relaycli.documents.binary.container import Container, number
from relaycli.documents.binary.drawings import PictureStore, Record, shapes_in
from relaycli.documents.binary.records import Entry, workbook_stream, xls_records, xlsb_records
from relaycli.documents.conversion import UnreadableError
from relaycli.documents.insertions import Insertions
from relaycli.documents.package import Package
from relaycli.documents.shown_numbers import BUILT_IN_WITH_UNIT

_SHEET, _CONTINUED = 0x0085, 0x003C
_STYLE, _FORMAT, _ROW, _COLUMNS = 0x00E0, 0x041E, 0x0208, 0x007D
_DRAWINGS, _DRAWING, _TEXT_BOX = 0x00EB, 0x00EC, 0x01B6
_BINARY_STYLE, _BINARY_FORMAT = 47, 44
_BESIDE_CELLS = "in this format, comments and text boxes are left out. Save it as .xlsx."
_DRAWN = "in this format, comments, pictures and charts are left out. Save it as .xlsx."


def xls_text(container: Container, insertions: Insertions) -> str:
    """Convert an .xls file. Its pictures follow the last sheet."""
    name = workbook_stream(container)
    stream = container.read(name)
    try:
        text = markdown_of(bytes(container.data))
    except RejectedError as error:
        return _bare_values(container, stream, error.fault, insertions)
    shared = list(xls_records(stream))
    drawings = Record.at(_joined(shared, _DRAWINGS), 0)
    store, marks = PictureStore(drawings, bytearray(), insertions), list[str]()
    for kind, body, _ in shared:
        if kind == _SHEET and not body[4] & 3:
            records = list(xls_records(stream, number(body, 0)))
            marks += map(store.mark_for, _shown_shapes(_joined(records, _DRAWING)))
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
    if _remove_units(styles, list(xlsb_records(styles)), _BINARY_FORMAT, _BINARY_STYLE):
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
    starts = [number(body, 0) for kind, body, _ in xls_records(stream) if kind == _SHEET]
    for kind, body, _ in (record for at in (0, *starts) for record in xls_records(stream, at)):
        offset, bits = flags.get(kind, (0, 0))
        if number(body, offset, 1) & bits:
            raise UnreadableError("relay cannot leave out its hidden cells. Save it as .xlsx.")
    insertions.losses.append("its numbers lack their formats, such as % and currency signs")
    return text


def _remove_units(data: bytearray, records: list[Entry], format_kind: int, style_kind: int) -> bool:
    """Give the general format to each style that may show a unit. Return whether there was one."""
    formats = set(BUILT_IN_WITH_UNIT)
    for kind, body, _ in records:
        if kind == format_kind and b"0" in body[4:]:
            formats.add(number(body, 0, 2))
    starts = [start + 2 for kind, _, start in records if kind == style_kind]
    with_units = [start for start in starts if number(data, start, 2) in formats]
    for start in with_units:
        data[start : start + 2] = b"\0\0"
    return bool(with_units)


def _joined(records: list[Entry], wanted: int) -> bytearray:
    joined, current = bytearray(), 0
    for kind, body, _ in records:
        if kind != _CONTINUED:
            current = kind
        if current == wanted:
            joined += body
    return joined


def _shown_shapes(drawing: bytearray) -> list[Record]:
    return [shape for shape, is_hidden in shapes_in(Record.at(drawing, 0)) if not is_hidden]
