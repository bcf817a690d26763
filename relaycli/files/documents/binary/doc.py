"""Word 97 to 2003 (.doc)."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from relaycli.files.documents.anydoc_text import markdown_of
from relaycli.files.documents.binary.container import Container, number
from relaycli.files.documents.binary.drawings import SHAPE, PictureStore, Record, shapes_in
from relaycli.files.documents.conversion import UnreadableError, is_page_number, super_or_subscript
from relaycli.files.documents.insertions import Insertions

STREAM = "WordDocument"
# Where the file's header says that each of these tables is.
_STYLES, _CHARACTER_PAGES, _PARAGRAPH_PAGES, _PIECES, _DRAWINGS = 162, 250, 258, 418, 554
_DELETED, _HIDDEN, _CHARACTER_STYLE, _SHIFT, _PICTURE = 0x0800, 0x083C, 0x4A30, 0x2A48, 0x6A03
_PAGE_BYTES = 512
_TWIPS_PER_PIXEL = 15
_OPTIONAL_HYPHEN = 0x1F
# The ends of cells, paragraphs and sections, and the marks of fields.
_STRUCTURE = (0x07, 0x0C, 0x0D, 0x13, 0x14, 0x15)
_STORIES = (
    "body",
    "footnotes",
    "margins",
    "macros",
    "comments",
    "endnotes",
    "boxes",
    "margin boxes",
)
_TICKS = "in this old format, relay cannot see what is ticked in a form. Save it as .docx."


class _Piece(NamedTuple):
    """A stretch of the stream that holds text."""

    start: int
    end: int
    width: int


def doc_text(container: Container, insertions: Insertions) -> str:
    """Convert a file. Its pictures, text boxes, comments, headers and footers follow its text."""
    markdown_of(bytes(container.data), may_have_merges=False)  # Rejects what it cannot read.
    document = _Document(container)
    marks = list(document.read_runs(insertions))
    container.write(STREAM, document.stream)
    spelled = {code: character for character, code in document.stand_ins.items()}
    stories = {name: text.translate(spelled) for name, text in document.stories().items()}
    if re.search("\x13[^\x13\x14\x15]*FORM(CHECKBOX|DROPDOWN)", "".join(stories.values())):
        raise UnreadableError(_TICKS)
    body = markdown_of(bytes(container.data)).translate(spelled)
    blocks = [body, *marks, *document.floating_pictures(insertions)]
    for name in ("boxes", "margins", "margin boxes"):
        blocks += map(insertions.block, dict.fromkeys(_lines(stories[name])))
    blocks += (insertions.comment("", line) for line in _lines(stories["comments"]))
    return "\n\n".join(filter(None, blocks))


def _lines(story: str) -> list[str]:
    unnumbered = re.sub("\x13 *(NUM)?PAGES?\\b[^\x13\x15]*\x15", "", story)
    results = re.sub("\x13[^\x13\x14\x15]*[\x14\x15]", "", unnumbered)
    lines = (
        re.sub("[\0-\x1f]", "", re.sub("[\t\v\a]", " ", each)).strip()
        for each in results.split("\r")
    )
    return [line for line in lines if not is_page_number(line)]


def _properties(data: bytes | bytearray) -> dict[int, int]:
    """Read a list of character properties."""
    found, at = {}, 0
    while at + 2 < len(data):
        name = number(data, at, 2)
        size = (1, 1, 2, 4, 2, 2, 1 + data[at + 2], 3)[name >> 13]
        found[name] = number(data, at + 2, size)
        at += 2 + size
    return found


class _Document:
    def __init__(self, container: Container) -> None:
        self.stream, self._data = container.read(STREAM), container.read("Data")
        self._tables = container.read("1Table" if number(self.stream, 10, 2) & 0x200 else "0Table")
        self._pieces = list(self._read_pieces())
        self._hidden_styles = self._read_hidden_styles()
        self.stand_ins: dict[str, int] = {}
        used = set(map(ord, "".join(self.stories().values())))
        self._unused = [code for code in range(0xC0, 0x100) if code not in used]

    def stories(self) -> dict[str, str]:
        """Return the text of the body, the notes, the headers and so on."""
        text = "".join(
            self.stream[start:end].decode("utf-16-le" if width == 2 else "cp1252", "replace")
            for start, end, width in self._pieces
        ).encode("utf-16-le")
        stories, at = {}, 0
        for index, name in enumerate(_STORIES):
            end = at + 2 * number(self.stream, 76 + 4 * index)
            stories[name], at = text[at:end].decode("utf-16-le", "replace"), end
        return stories

    def read_runs(self, insertions: Insertions) -> Iterator[str]:
        """Overwrite hidden and deleted text, and yield the marks of the pictures in the rest."""
        paragraphs = sorted(self._runs(_PARAGRAPH_PAGES, 13))
        starts = [start for start, _, _ in paragraphs]
        for start, end, at in self._runs(_CHARACTER_PAGES, 1):
            own = _properties(self.stream[at + 1 : at + 1 + self.stream[at]]) if at else {}
            first, last = max(bisect_right(starts, start) - 1, 0), bisect_right(starts, end - 1)
            for begins, ends, paragraph in paragraphs[first:last]:
                if self._is_hidden(own, paragraph):
                    self._erase(max(start, begins), min(end, ends))
            if own.get(_SHIFT):
                self._spell_out_digits(start, end, is_raised=own[_SHIFT] == 1)
            if _PICTURE in own and self.stream[start] == 1:
                yield self._inline_picture(own[_PICTURE], insertions)

    def floating_pictures(self, insertions: Insertions) -> Iterator[str]:
        data = self._table(_DRAWINGS)
        shared = Record.at(data, 0)
        store, at = PictureStore(shared, self.stream, insertions), shared.end
        while at + 9 < len(data):
            drawing = Record.at(data, at + 1)
            yield from (
                store.mark_for(each) for each, is_hidden in shapes_in(drawing) if not is_hidden
            )
            at = drawing.end

    def _is_hidden(self, own: dict[int, int], paragraph: int) -> bool:
        style = 0
        if paragraph:
            style = number(self.stream, paragraph + (1 if self.stream[paragraph] else 2), 2)
        by_style = bool({style, own.get(_CHARACTER_STYLE)} & self._hidden_styles)
        # The last two mean "as the style is" and "as the style is not".
        settings = {0: False, 1: True, 0x80: by_style, 0x81: not by_style}
        return own.get(_DELETED) in (1, 0x81) or settings.get(own.get(_HIDDEN, 0x80), by_style)

    def _erase(self, start: int, end: int) -> None:
        for at, width in self._characters(start, end):
            if number(self.stream, at, width) not in _STRUCTURE:
                self.stream[at : at + width] = _OPTIONAL_HYPHEN.to_bytes(width, "little")

    def _spell_out_digits(self, start: int, end: int, *, is_raised: bool) -> None:
        """Write stand-ins for raised or lowered digits, since text may have a byte a character."""
        for at, width in self._characters(start, end):
            character = chr(number(self.stream, at, width))
            if character in "0123456789+-":
                spelled = super_or_subscript(character, is_raised=is_raised)
                if spelled not in self.stand_ins:
                    self.stand_ins[spelled] = self._unused.pop()
                self.stream[at : at + width] = self.stand_ins[spelled].to_bytes(width, "little")

    def _characters(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the offset and width of each character in a stretch of the stream."""
        for piece in self._pieces:
            for at in range(max(start, piece.start), min(end, piece.end), piece.width):
                yield at, piece.width

    def _inline_picture(self, at: int, insertions: Insertions) -> str:
        data = self._data[at : at + number(self._data, at)]
        shape = Record.at(data, 68 + (1 + number(data, 68, 1) if number(data, 6, 2) == 0x66 else 0))
        if shape.kind != SHAPE:  # The data of a field.
            return ""
        width, height, across, down = struct.unpack_from("<4H", data, 28)
        size = width * across / 1000 / _TWIPS_PER_PIXEL, height * down / 1000 / _TWIPS_PER_PIXEL
        store = PictureStore(Record.at(data, shape.end), self.stream, insertions)
        return store.mark_for(shape, size, index=1)

    def _table(self, entry: int) -> bytearray:
        start = number(self.stream, entry)
        return self._tables[start : start + number(self.stream, entry + 4)]

    def _runs(self, entry: int, entry_bytes: int) -> Iterator[tuple[int, int, int]]:
        """Yield where each run or paragraph starts and ends, and where its properties are."""
        pages = self._table(entry)
        for index in range(len(pages) // 8 + 1, len(pages) // 4):
            page = (number(pages, 4 * index) & 0x3FFFFF) * _PAGE_BYTES
            count = self.stream[page + _PAGE_BYTES - 1]
            for run in range(count):
                offset = self.stream[page + 4 * (count + 1) + entry_bytes * run]
                start, end = struct.unpack_from("<II", self.stream, page + 4 * run)
                yield start, end, page + 2 * offset if offset else 0

    def _read_pieces(self) -> Iterator[_Piece]:
        table, at = self._table(_PIECES), 0
        while table[at] == 1:
            at += 3 + number(table, at + 1, 2)
        count = number(table, at + 1) // 12
        for index in range(count):
            first, last = struct.unpack_from("<II", table, at + 5 + 4 * index)
            is_narrow, place = divmod(number(table, at + 11 + 4 * count + 8 * index), 1 << 30)
            start, width = (place // 2, 1) if is_narrow else (place, 2)
            yield _Piece(start, min(start + (last - first) * width, len(self.stream)), width)

    def _read_hidden_styles(self) -> set[int]:
        table = self._table(_STYLES)
        at, fixed_bytes = 2 + number(table, 0, 2), number(table, 4, 2)
        bases, settings = {}, {}
        for index in range(number(table, 2, 2)):
            style = table[at + 2 : at + 2 + number(table, at, 2)]
            at += 2 + len(style) + len(style) % 2
            bases[index], kind = divmod(number(style, 2, 2), 16)
            start = fixed_bytes + 4 + 2 * number(style, fixed_bytes, 2)
            if kind == 1:  # A paragraph's properties come first.
                start += 2 + (number(style, start, 2) + 1) // 2 * 2
            own = _properties(style[start + 2 : start + 2 + number(style, start, 2)])
            if kind in (1, 2) and own.get(_HIDDEN, 0x80) != 0x80:
                settings[index] = own[_HIDDEN] != 0
        hidden = set()
        for index in bases:
            base, seen = index, set()
            while base in bases and base not in settings and base not in seen:
                seen.add(base)
                base = bases[base]
            if settings.get(base):
                hidden.add(index)
        return hidden
