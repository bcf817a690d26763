"""Extracting a page's text, and classifying what else it shows."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from relaycli.documents.conversion import super_or_subscript
from relaycli.documents.pdf.annotations import read_annotations
from relaycli.documents.pdf.layout import (
    Piece,
    in_file_order,
    in_layout_order,
    needs_layout,
    phrases,
)
from relaycli.documents.pdf.shapes import Box, Drawing, area, bounds

NonText = Literal["nothing", "small pictures", "pictures", "marks", "everything"]
"""What a page shows that its text does not. For a scan, that is `everything`."""


# Shares of a page that pictures cover. On a page so covered, this little text is only a stamp.
_MOSTLY_COVERED, _LONG_STAMP = 0.5, 600
_PARTLY_COVERED, _SHORT_STAMP = 0.2, 100
_LARGE_PICTURES = 0.1
_INNER_DIGIT = re.compile(r".\d.")
_UNMAPPED = re.compile("[\x01\x03-\x08\ue000-\uf8ff\ufffd]")


def read_page(page: Any) -> tuple[str, NonText]:
    """Return a page's text, in the file's order wherever that is enough, and what it lacks."""
    from pypdfium2 import raw

    textpage, upright = page.get_textpage(), _upright(page)
    text = _cleaned(textpage.get_text_range())
    words, is_shifted = _words(textpage, upright)
    pieces = phrases(words)
    written, has_marks = read_annotations(page)
    drawing = Drawing(page)
    added = [Piece(chars, *upright(box)) for chars, box in [*written, *drawing.boxes()]]
    has_marks = has_marks or drawing.has_marks([piece[1:] for piece in pieces], upright)
    has_no_text = not text
    if added or needs_layout(pieces):
        text = _cleaned(in_layout_order(pieces, added))
    elif is_shifted:
        text = _cleaned(in_file_order(pieces))
    images = [bounds(each) for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    covered = sum(map(area, images)) / max(page.get_width() * page.get_height(), 1)
    if has_no_text:
        return text, "everything" if raw.FPDFPage_CountObjects(page) or has_marks else "nothing"
    if len(_UNMAPPED.findall(text)) > len(text) / 4:  # Its font does not say what its letters are.
        return "", "everything"
    if covered > _MOSTLY_COVERED and len(text) > _SHORT_STAMP and _has_hidden_text(page):
        return text, "marks" if has_marks else "nothing"  # A scan that has been through OCR.
    longest_stamp = _LONG_STAMP if covered > _MOSTLY_COVERED else _SHORT_STAMP
    if covered > _PARTLY_COVERED and len(text) <= longest_stamp:
        return text, "everything"
    if has_marks:
        return text, "marks"
    if covered > _LARGE_PICTURES:
        return text, "pictures"
    return text, "small pictures" if images else "nothing"


def _cleaned(text: str) -> str:
    # PDFium has a mark of its own for a hyphen at the end of a line.
    return re.sub("[\x02\ufffe]", "-", text).replace("\r\n", "\n").replace("\0", "").strip()


def _upright(page: Any) -> Callable[[Box], Box]:
    """Return a function that applies the page's rotation to a box."""
    turns = page.get_rotation() // 90

    def turned(box: Box) -> Box:
        left, bottom, right, top = box
        for _ in range(turns):
            left, bottom, right, top = bottom, -right, top, -left
        return left, bottom, right, top

    return turned


def _words(textpage: Any, upright: Callable[[Box], Box]) -> tuple[list[Piece], bool]:
    """Return the words in the file's order, and whether any has a raised or lowered digit."""
    words: list[Piece] = []
    base: Piece | None = None  # The last character that stood on the line.
    is_shifted = False
    for piece, follows_space in _letters(textpage, upright):
        gap = piece.left - words[-1].right if words else 0
        if base and abs(gap) < base.height / 5 and (spelled := _shifted_digit(piece, base)):
            words[-1] = words[-1]._replace(text=words[-1].text + spelled, right=piece.right)
            is_shifted = True
        elif words and not follows_space and gap < piece.height:
            words[-1], base = words[-1].joined(piece), piece
        else:
            words.append(base := piece)
    return words, is_shifted


def _letters(textpage: Any, upright: Callable[[Box], Box]) -> Iterator[tuple[Piece, bool]]:
    """Yield each character, and whether a space is before it. Plain words come whole, for speed."""
    from pypdfium2 import raw

    handle, rect, count = textpage.raw, raw.FS_RECTF(), textpage.count_chars()

    def piece(at: int, chars: str) -> Piece:
        raw.FPDFText_GetLooseCharBox(handle, at, rect)
        return Piece(chars, *upright((rect.left, rect.bottom, rect.right, rect.top)))

    if len(text := textpage.get_text_range()) != count:
        text = "".join(chr(min(raw.FPDFText_GetUnicode(handle, n), 0x10FFFF)) for n in range(count))
    for word in re.finditer(r"\S+", text):
        start, chars = word.start(), word[0]
        first, last = piece(start, chars), piece(word.end() - 1, "")
        is_level = (first.bottom, first.top) == (last.bottom, last.top)
        is_compact = 0 <= last.left - first.left < len(chars) * last.height
        if is_level and is_compact and not _INNER_DIGIT.search(chars):
            yield first._replace(right=last.right), True
        else:
            yield from ((piece(start + at, each), not at) for at, each in enumerate(chars))


def _shifted_digit(piece: Piece, base: Piece) -> str:
    """Return a digit or sign as a superscript or subscript of `base`, or "" if it is neither."""
    shift = (piece.top + piece.bottom - base.top - base.bottom) / 2
    is_small = piece.height < base.height * 0.9
    is_numeric = not piece.text.strip("0123456789+-\u2212")
    if is_small and is_numeric and base.height / 8 < abs(shift) < base.height * 0.8:
        return super_or_subscript(piece.text, is_raised=shift > 0)
    return ""


def _has_hidden_text(page: Any) -> bool:
    from pypdfium2 import raw

    modes = map(raw.FPDFTextObj_GetTextRenderMode, page.get_objects([raw.FPDF_PAGEOBJ_TEXT]))
    return raw.FPDF_TEXTRENDERMODE_INVISIBLE in modes
