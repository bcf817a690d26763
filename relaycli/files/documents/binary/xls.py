"""Excel's binary workbooks (.xls and .xlsb). anydoc leaves out their hidden cells."""

import re
import secrets
import struct

from relaycli.files.documents.anydoc_text import RejectedError, markdown_of, with_whole_values
from relaycli.files.documents.binary.container import Container, number
from relaycli.files.documents.binary.drawings import PictureStore, Record, shapes_in
from relaycli.files.documents.binary.records import (
    Entry,
    joined_records,
    workbook_stream,
    xls_records,
    xlsb_records,
)
from relaycli.files.documents.binary.scripts import xls_scripts, xlsb_scripts
from relaycli.files.documents.conversion import UnreadableError
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.package import Package
from relaycli.files.documents.shown_numbers import BUILT_IN_WITH_UNIT

_SHEET, _OBJECT, _TEXT_CELL, _NUMBER_CELL = 0x0085, 0x005D, 0x00FD, 0x027E
_STYLE, _FORMAT, _ROW, _COLUMNS = 0x00E0, 0x041E, 0x0208, 0x007D
_DRAWINGS, _DRAWING, _TEXT_BOX = 0x00EB, 0x00EC, 0x01B6
_BINARY_STYLE, _BINARY_FORMAT, _BINARY_TEXT_CELL, _BINARY_NUMBER_CELL = 47, 44, 7, 2
_CHART_OBJECT, _CHART_SHEET = 5, 2
_DRAWN = "relay cannot read the {} of this format. Save it as .xlsx."


class _Scripts:
    """Gets texts with superscripts past anydoc, as numbers that take as many bytes in a cell."""

    def __init__(self, texts: dict[int, str], insertions: Insertions) -> None:
        self._first = 10**8 + secrets.randbelow(4 * 10**8)
        self._marks = {
            str(self._first + index): insertions.inline(text) for index, text in texts.items()
        }

    def stand_in(self, body: bytes) -> bytes:
        """Return the number for a text cell, or nothing if its text needs none."""
        value = self._first + number(body, len(body) - 4)
        return struct.pack("<I", value << 2 | 2) if str(value) in self._marks else b""

    def restored(self, text: str) -> str:
        return re.sub(r"(?<=\| )\d{9}(?= \|)", lambda it: self._marks.get(it[0], it[0]), text)


def xls_text(container: Container, insertions: Insertions) -> str:
    """Convert an .xls file. Its pictures follow the last sheet."""
    name = workbook_stream(container)
    stream = container.read(name)
    try:
        text = markdown_of(bytes(container.data))
    except RejectedError as error:
        return _bare_values(container, stream, error.fault, insertions)
    shared = list(xls_records(stream))
    store, marks = PictureStore(_drawing(shared, _DRAWINGS), bytearray(), insertions), list[str]()
    scripts = _Scripts(xls_scripts(shared), insertions)
    for kind, body, _ in shared:
        if kind == _SHEET and not body[4] & 3:
            records = list(xls_records(stream, number(body, 0)))
            shapes = shapes_in(_drawing(records, _DRAWING))
            marks += (store.mark_for(shape) for shape, is_hidden in shapes if not is_hidden)
            if body[5] == _CHART_SHEET or any(map(_is_unread, records)):
                insertions.refuse(_DRAWN.format("charts, comments and text boxes"))
            _put_stand_ins(stream, records, scripts)
    if stream != container.read(name):
        container.write(name, stream)
        text = markdown_of(bytes(container.data))
    if _remove_units(stream, shared, _FORMAT, _STYLE):
        container.write(name, stream)
        text = with_whole_values(text, markdown_of(bytes(container.data)))
    return "\n\n".join(filter(None, [scripts.restored(text), *marks]))


def _is_unread(record: Entry) -> bool:
    """Whether it is a chart, or a text box or a comment that holds text."""
    kind, body, _ = record
    if kind == _TEXT_BOX:
        return number(body, 10, 2) > 0
    return kind == _OBJECT and number(body, 4, 2) == _CHART_OBJECT


def _put_stand_ins(stream: bytearray, records: list[Entry], scripts: _Scripts) -> None:
    for kind, body, start in records:
        value = scripts.stand_in(body) if kind == _TEXT_CELL else b""
        if value:
            struct.pack_into("<HH4sH4s", stream, start - 4, _NUMBER_CELL, 10, body, 0, value)


def xlsb_text(package: Package, insertions: Insertions) -> str:
    """Convert an .xlsb file."""
    scripts = _Scripts(xlsb_scripts(package), insertions)
    for name in package.parts:
        if name.endswith(".bin"):
            package.parts[name] = package.read(name) or b""
        if name.startswith(("xl/drawings/", "xl/comments")):
            insertions.refuse(_DRAWN.format("charts, comments, text boxes and pictures"))
    for name in package.related("xl/workbook.bin", "worksheet"):
        sheet = bytearray(package.parts[name])
        for kind, body, start in xlsb_records(package.parts[name]):
            value = scripts.stand_in(body) if kind == _BINARY_TEXT_CELL else b""
            if value:
                struct.pack_into(
                    "<BB4sI4s", sheet, start - 2, _BINARY_NUMBER_CELL, 12, body, 0, value
                )
        package.parts[name] = bytes(sheet)
    text = markdown_of(package.to_bytes())
    styles = bytearray(package.parts.get("xl/styles.bin", b""))
    if _remove_units(styles, list(xlsb_records(styles)), _BINARY_FORMAT, _BINARY_STYLE):
        package.parts["xl/styles.bin"] = bytes(styles)
        text = with_whole_values(text, markdown_of(package.to_bytes()))
    return scripts.restored(text)


def _bare_values(
    container: Container, stream: bytearray, fault: str, insertions: Insertions
) -> str:
    """Read a workbook that anydoc rejects with calamine, which does not know what is hidden."""
    from relaycli.files.documents.workbooks import plain_text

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


def _drawing(records: list[Entry], kind: int) -> Record:
    return Record.at(bytearray().join(joined_records(records, kind)), 0)
