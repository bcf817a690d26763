"""The records in which the old formats keep shapes and pictures, and PowerPoint everything."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from relaycli.files.documents.binary.container import number
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.pictures import Crop, Size

SHAPE, GROUP = 0xF004, 0xF003
_STORE_ENTRY = 0xF007
_OPTIONS = (0xF00B, 0xF122)
_METAFILES = (0xF01A, 0xF01B, 0xF01C)
_PICTURE, _FLAGS = 0x0104, 0x03BF
_CROP_LEFT_TOP_RIGHT_BOTTOM = (0x0102, 0x0100, 0x0103, 0x0101)
_HIDDEN = 0x20002
_MAX_METAFILE_BYTES = 64 * 2**20


class Record(NamedTuple):
    """A record in a stream. Its header is the eight bytes before `start`."""

    data: bytearray
    start: int

    @classmethod
    def at(cls, data: bytearray, offset: int) -> "Record":
        return cls(data, offset + 8)

    @property
    def kind(self) -> int:
        return number(self.data, self.start - 6, 2)

    @property
    def instance(self) -> int:
        return number(self.data, self.start - 8, 2) >> 4

    @property
    def end(self) -> int:
        return min(self.start + number(self.data, self.start - 4), len(self.data))

    def number(self, offset: int, size: int = 4) -> int:
        return number(self.data, self.start + offset, size)

    def children(self) -> Iterator["Record"]:
        is_container = number(self.data, self.start - 8, 1) & 0xF == 0xF
        offset = self.start
        while is_container and offset + 8 <= self.end:
            child = Record.at(self.data, offset)
            yield child
            offset = child.end

    def find(self, *kinds: int) -> Iterator["Record"]:
        """Yield the records of these kinds at any depth, this one included."""
        if self.kind in kinds:
            yield self
        for child in self.children():
            yield from child.find(*kinds)


def options_of(shape: Record) -> dict[int, int]:
    """Return a shape's properties by number."""
    options: dict[int, int] = {}
    for table in shape.children():
        for at in range(table.instance) if table.kind in _OPTIONS else ():
            name = table.number(6 * at, 2) & 0x3FFF
            options[name] = options.get(name, 0) | table.number(6 * at + 2)
    return options


def shapes_in(record: Record, *, is_hidden: bool = False) -> Iterator[tuple[Record, bool]]:
    """Yield each shape, and whether it or a group around it is hidden."""
    if record.kind == SHAPE:
        yield record, is_hidden or options_of(record).get(_FLAGS, 0) & _HIDDEN == _HIDDEN
        return
    for at, child in enumerate(record.children()):
        for shape, is_own_hidden in shapes_in(child, is_hidden=is_hidden):
            yield shape, is_own_hidden
            if record.kind == GROUP and at == 0:  # It stands for the group.
                is_hidden = is_own_hidden


class PictureStore:
    """A document's pictures, which shapes name by number. `delayed` holds those kept apart."""

    def __init__(self, root: Record, delayed: bytearray, insertions: Insertions) -> None:
        self._entries = list(root.find(_STORE_ENTRY))
        self._delayed, self._insertions = delayed, insertions

    def mark_for(self, shape: Record, size: Size | None = None, index: int = 0) -> str:
        """Return the mark for a shape's picture, if it has one. `index` overrides its number."""
        index = index or options_of(shape).get(_PICTURE, 0)
        if not 0 < index <= len(self._entries):
            return ""
        entry = self._entries[index - 1]
        inside = entry.start + 36 + entry.number(33, 1)
        if inside < entry.end:
            picture = Record.at(entry.data, inside)
        else:
            picture = Record.at(self._delayed, entry.number(28))
        return self._insertions.picture(_content_of(picture), size, _crop_of(shape))


def _crop_of(shape: Record) -> Crop:
    options = options_of(shape)
    shares = (options.get(name, 0) for name in _CROP_LEFT_TOP_RIGHT_BOTTOM)
    return tuple(share / 65536 if share < 65536 else 0 for share in shares)


def _content_of(picture: Record) -> bytes:
    start = picture.start + (32 if picture.instance % 2 else 16)  # After one digest or two.
    if picture.kind not in _METAFILES:
        return bytes(picture.data[start + 1 : picture.end])
    content = bytes(picture.data[start + 34 : picture.end])
    is_packed = number(picture.data, start + 32, 1) == 0
    return zlib.decompressobj().decompress(content, _MAX_METAFILE_BYTES) if is_packed else content
