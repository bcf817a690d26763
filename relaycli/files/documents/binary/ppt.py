"""PowerPoint 97 to 2003 (.ppt)."""

import re
import struct
from bisect import bisect_left
from collections.abc import Iterator

from relaycli.files.documents.anydoc_text import markdown_of
from relaycli.files.documents.binary.container import Container, number
from relaycli.files.documents.binary.drawings import (
    GROUP,
    PictureStore,
    Record,
    options_of,
    shapes_in,
)
from relaycli.files.documents.charts import table_markdown
from relaycli.files.documents.conversion import UnreadableError
from relaycli.files.documents.insertions import Insertions

STREAM = "PowerPoint Document"
_TEXTS = (0x0FA0, 0x0FA8)
_TEXT_HEADER, _OUTLINE_REFERENCE, _STRING = 0x0F9F, 0x0F9E, 0x0FBA
_PAGE_LIST, _PAGE_ENTRY, _NOTES_HEADER, _SHOW_SETTINGS = 0x0FF0, 0x03F3, 0x03F1, 0x03F9
_DOCUMENT, _EDIT, _ANCHOR, _TABLE_PROPERTIES = 0x03E8, 0x0FF5, 0xF010, 0x039F
_PLACE_IN_GROUP, _DOCUMENT_HEADER = 0xF00F, 0x03E9
_SLIDES, _NOTES = 0, 2
_IS_HIDDEN = 4
_UNITS_PER_PIXEL = 6
_ENCRYPTED = 0xF3D1C4DF
_COMMENT_HEADER = re.compile(b"\x0f\x00\xe0\x2e")


def ppt_text(container: Container, insertions: Insertions) -> str:
    """Convert the slides that are shown. Their tables and pictures follow the last."""
    stream, user = container.read(STREAM), container.read("Current User")
    if number(user, 12) == _ENCRYPTED:
        raise UnreadableError("it is encrypted. Save a copy with no password.")
    document, offsets = _current_version(stream, number(user, 16))
    store = PictureStore(document, container.read("Pictures"), insertions)
    header = next(document.find(_DOCUMENT_HEADER))
    extent = header.number(0), header.number(4)
    hidden_ids, pictures = set(), []
    for count, (entry, outline) in enumerate(_pages(document, _SLIDES), 1):
        slide = Record.at(stream, offsets[entry.number(0)])
        if any(each.number(10, 2) & _IS_HIDDEN for each in slide.find(_SHOW_SETTINGS)):
            hidden_ids.add(entry.number(12))
            _erase(slide, *(record for text in outline for record in text))
            continue
        shapes = list(_read_shapes(slide, outline, store, extent))
        tables = map(insertions.block, _take_tables(slide))
        marks = " ".join(filter(None, [*tables, *shapes, *_comments(slide, insertions)]))
        if marks:
            pictures.append(f"On slide {count - len(hidden_ids)}: {marks}")
    for entry, outline in _pages(document, _NOTES):
        notes = Record.at(stream, offsets[entry.number(0)])
        if any(each.number(0) in hidden_ids for each in notes.find(_NOTES_HEADER)):
            _erase(notes, *(record for text in outline for record in text))
    container.write(STREAM, stream)
    return "\n\n".join([markdown_of(bytes(container.data)), *pictures])


def _comments(slide: Record, insertions: Insertions) -> Iterator[str]:
    """Yield the marks of a slide's comments, which lie in a record that is no container."""
    for found in _COMMENT_HEADER.finditer(slide.data, slide.start, slide.end):
        strings = Record.at(slide.data, found.start()).find(_STRING)
        texts = {each.instance: _text_of(each) for each in strings}
        yield insertions.comment(texts.get(0, ""), texts.get(1, ""))


def _read_shapes(
    slide: Record, outline: list[list[Record]], store: PictureStore, extent: tuple[int, int]
) -> Iterator[str]:
    """Erase the text of a slide's hidden shapes, and yield the marks of the others' pictures."""
    for shape, is_hidden in shapes_in(slide):
        size = None
        for anchor in shape.find(_ANCHOR):
            if anchor.end - anchor.start == 8:
                top, left, right, bottom = struct.unpack_from("<4h", anchor.data, anchor.start)
                size = abs(right - left) / _UNITS_PER_PIXEL, abs(bottom - top) / _UNITS_PER_PIXEL
                is_beside = min(right, bottom) < 0 or left > extent[0] or top > extent[1]
        if is_hidden or (size and is_beside):
            _erase(shape)
            for reference in shape.find(_OUTLINE_REFERENCE):
                _erase(*outline[reference.number(0)])
            continue
        yield store.mark_for(shape, size)


def _take_tables(slide: Record) -> Iterator[str]:
    """Yield each table, which is a group of boxes, and erase it: anydoc would lose its columns."""
    for group in slide.find(GROUP):
        head, *members = group.children()
        if not options_of(head).get(_TABLE_PROPERTIES):
            continue
        boxes = {}
        for member in members:
            for place in member.find(_PLACE_IN_GROUP):
                left, top, right, bottom = struct.unpack_from("<4i", place.data, place.start)
                if left < right and top < bottom:  # Others are its lines.
                    boxes[left, top, bottom] = " ".join(map(_text_of, member.find(*_TEXTS)))
        columns = {left: at for at, left in enumerate(sorted({box[0] for box in boxes}))}
        tops = sorted({box[1] for box in boxes})
        rows = [[""] * len(columns) for _ in tops]
        for (left, top, bottom), text in boxes.items():
            for row in rows[bisect_left(tops, top) : bisect_left(tops, bottom)]:
                row[columns[left]] = row[columns[left]] or text
        if rows:
            _erase(group)
            yield table_markdown(rows)


def _text_of(record: Record) -> str:
    codec = "latin-1" if record.kind == _TEXTS[1] else "utf-16-le"
    return record.data[record.start : record.end].decode(codec, "replace")


def _current_version(stream: bytearray, offset: int) -> tuple[Record, dict[int, int]]:
    """Return the document as it was last saved, and where each of its objects starts."""
    offsets: dict[int, int] = {}
    last = edit = Record.at(stream, offset)
    while edit.kind == _EDIT:
        directory, at = Record.at(stream, edit.number(12)), 0
        while directory.start + at < directory.end:
            count, first = divmod(directory.number(at), 1 << 20)
            for index in range(count):
                offsets.setdefault(first + index, directory.number(at + 4 + 4 * index))
            at += 4 + 4 * count
        if not 0 < edit.number(8) < edit.start - 8:
            break
        edit = Record.at(stream, edit.number(8))
    document = Record.at(stream, offsets[last.number(16)])
    if document.kind != _DOCUMENT:
        raise LookupError
    return document, offsets


def _pages(document: Record, kind: int) -> list[tuple[Record, list[list[Record]]]]:
    """List the slides or notes, each with the records of its placeholders' texts."""
    pages: list[tuple[Record, list[list[Record]]]] = []
    for listed in document.children():
        if listed.kind != _PAGE_LIST or listed.instance != kind:
            continue
        for record in listed.children():
            if record.kind == _PAGE_ENTRY:
                pages.append((record, []))
            elif record.kind == _TEXT_HEADER:
                pages[-1][1].append([])
            elif record.kind in _TEXTS:
                pages[-1][1][-1].append(record)
    return pages


def _erase(*records: Record) -> None:
    """Give the texts in these records a kind that no reader knows."""
    for record in records:
        for text in list(record.find(*_TEXTS, _STRING)):
            text.data[text.start - 6 : text.start - 4] = b"\0\0"
