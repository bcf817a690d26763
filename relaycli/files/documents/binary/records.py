"""The records of Excel's binary workbooks. See [MS-XLS] and [MS-XLSB]."""

import struct
from collections.abc import Iterator

from relaycli.files.documents.binary.container import Container

Entry = tuple[int, bytes, int]
"""A record's kind, its content, and where that starts."""

_BEGIN, _END, _CONTINUED = 0x0809, 0x000A, 0x003C


def workbook_stream(container: Container) -> str:
    """Name the stream that holds an .xls file's records."""
    return "Workbook" if "Workbook" in container else "Book"


def xls_records(stream: bytes | bytearray, at: int = 0) -> Iterator[Entry]:
    """Yield the records of the workbook or of one sheet, without those of a chart inside it."""
    depth = 0
    while at + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, at)
        at += 4
        depth += (kind == _BEGIN) - (kind == _END)
        if depth <= 0:
            return
        if depth == 1:
            yield kind, bytes(stream[at : at + size]), at
        at += size


def joined_records(records: list[Entry], wanted: int) -> list[bytes]:
    """List the contents of the records of one kind, and of those that continue them."""
    bodies, current = [], 0
    for kind, body, _ in records:
        if kind != _CONTINUED:
            current = kind
        if current == wanted:
            bodies.append(body)
    return bodies


def xlsb_records(part: bytes | bytearray) -> Iterator[Entry]:
    """Yield the records of one part."""
    at = 0
    while at < len(part):
        kind, at = _varint(part, at)
        size, at = _varint(part, at)
        yield kind, bytes(part[at : at + size]), at
        at += size


def xlsb_string(body: bytes, start: int) -> tuple[str, int]:
    """Return a text, and where it ends. A null one has the length -1."""
    end = start + 4 + 2 * max(struct.unpack_from("<i", body, start)[0], 0)
    return body[start + 4 : end].decode("utf-16-le", "replace"), end


def _varint(data: bytes | bytearray, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 4]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("it is damaged")
