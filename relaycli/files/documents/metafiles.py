"""The words and bitmaps in an EMF, WMF or SVG drawing. Nothing here can draw its lines."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from relaycli.files.documents.conversion import parse_xml

_EMF_TEXT, _WMF_TEXT = 84, 0x0A32
# For each kind of record that holds a bitmap, where its offsets are, or where the bitmap starts.
_EMF_BITMAPS = {76: 84, 77: 84, 80: 48, 81: 48}
_WMF_BITMAPS = {0x0940: 22, 0x0B41: 26, 0x0F43: 28}
_PLACEABLE_WMF = b"\xd7\xcd\xc6\x9a"
_GLYPH_INDEXES, _HAS_RECTANGLE = 0x10, 0x06

_Text = tuple[int, int, str]


def contents_of(data: bytes) -> tuple[str, list[bytes]]:
    """Return a drawing's lines of text, and its bitmaps."""
    found: list[_Text | bytes] = []
    with suppress(struct.error, SyntaxError):
        if data[40:44] == b" EMF":
            found += _in_emf(data)
        elif data.startswith((_PLACEABLE_WMF, b"\1\0\x09\0", b"\2\0\x09\0")):
            found += _in_wmf(data)
        elif b"<svg" in data[:4096]:
            texts = enumerate(parse_xml(data).iter("{*}text"))
            found += [(0, line, "".join(text.itertext())) for line, text in texts]
    lines = defaultdict(list)
    for _, y, text in sorted(each for each in found if isinstance(each, tuple)):
        if text.strip():
            lines[y].append(text.strip())
    words = "\n".join("  ".join(lines[y]) for y in sorted(lines))
    return words, [each for each in found if isinstance(each, bytes) and each]


def _in_emf(data: bytes) -> Iterator[_Text | bytes]:
    at = 0
    while at < len(data):
        kind, length = struct.unpack_from("<II", data, at)
        record = data[at : at + length]
        if kind == _EMF_TEXT:
            x, y, count, start, options = struct.unpack_from("<iiIII", record, 36)
            if not options & _GLYPH_INDEXES:
                yield x, y, record[start : start + 2 * count].decode("utf-16-le", "replace")
        elif kind in _EMF_BITMAPS:
            head, head_size, bits, size = struct.unpack_from("<4I", record, _EMF_BITMAPS[kind])
            yield record[head : head + head_size] + record[bits : bits + size]
        at += max(length, 8)


def _in_wmf(data: bytes) -> Iterator[_Text | bytes]:
    at = 40 if data.startswith(_PLACEABLE_WMF) else 18
    while at < len(data):
        words, kind = struct.unpack_from("<IH", data, at)
        record = data[at : at + 2 * words]
        if kind == _WMF_TEXT:
            y, x, count, options = struct.unpack_from("<hhHH", record, 6)
            start = 22 if options & _HAS_RECTANGLE else 14
            yield x, y, record[start : start + count].decode("cp1252", "replace")
        elif kind in _WMF_BITMAPS and len(record) > _WMF_BITMAPS[kind] + 40:
            yield record[_WMF_BITMAPS[kind] :]
        at += max(2 * words, 6)
