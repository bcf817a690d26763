"""Extracting a page's text, and classifying what else it shows."""

import re
from typing import Any, Literal

from relaycli.files.documents.pdf.annotations import read_annotations
from relaycli.files.documents.pdf.cells import Rules, as_cells
from relaycli.files.documents.pdf.characters import read_characters
from relaycli.files.documents.pdf.charts import chart_parts, is_logo
from relaycli.files.documents.pdf.columns import Region, regions
from relaycli.files.documents.pdf.geometry import Box, area, intersection, sides, turned, union
from relaycli.files.documents.pdf.layout import in_layout_order, needs_layout
from relaycli.files.documents.pdf.objects import page_objects, text_turns
from relaycli.files.documents.pdf.pieces import Piece, in_file_order, phrases
from relaycli.files.documents.pdf.shapes import Drawing
from relaycli.files.documents.pdf.visibility import is_blank, visible_text
from relaycli.files.documents.pdf.words import read_words, struck_out

NonText = Literal["nothing", "small pictures", "pictures", "marks", "chart", "everything"]
"""What a page shows that its text does not.

`small pictures` are decoration. A `chart` takes more room than the text. For a scan, and for a
page with words that cannot be read, it is `everything`.
"""

# Shares of a page that pictures cover. On a page so covered, this little text is only a stamp.
_MOSTLY_COVERED, _LONG_STAMP = 0.5, 600
_PARTLY_COVERED, _SHORT_STAMP = 0.2, 100
_LARGE_PICTURES = 0.1
_SMALLEST_CHART = 0.03
_ICON_AREA = 32 * 32


def read_page(page: Any, *, has_layers: bool) -> tuple[str, NonText]:
    """Return a page's text, in the file's order wherever that is enough, and what it lacks."""
    objects, annotations = page_objects(page), read_annotations(page)
    turns = text_turns(objects)
    if turns is None:
        turns = page.get_rotation() // 90
    page.set_rotation(turns * 90)  # PDFium finds the lines of upright text only.
    visible = visible_text(page, objects, annotations.covers, has_layers=has_layers)
    characters = read_characters(visible.textpage, visible.hidden)
    if characters.has_unknown_words:
        return "", "everything"

    # From here on, every box is turned so that the text is upright.
    paper = turned(page.get_bbox(), turns)
    drawing = Drawing(page.get_bbox(), objects)
    lines = [turned(line, turns) for line in drawing.lines]
    rules = Rules(paper, lines)
    plain_words, is_misleading = read_words(visible.textpage, characters.each, turns)
    words, is_crossed = struck_out(plain_words, lines, paper)
    pieces = phrases(words, rules.walls)
    boxes = [*annotations.written, *drawing.boxes()]
    text = _laid_out(pieces, [Piece(chars, *turned(box, turns)) for chars, box in boxes], rules)
    if text is None:
        text = in_file_order(pieces) if is_misleading or words != plain_words else characters.text
    text = _cleaned(text)

    images = [
        turned(intersection(each.box, page.get_bbox()), turns)
        for each in objects
        if each.kind == "image"
    ]
    if not _cleaned(characters.text):
        is_empty = not (images or annotations.has_marks or text) and is_blank(page)
        is_typed_on = bool(text) and not (objects or annotations.has_marks)
        return text, "nothing" if is_empty or is_typed_on else "everything"
    pictures = _pictures(images, paper, len(text), has_ocr=visible.has_ocr)
    if pictures == "everything":
        return text, pictures
    shapes = [shape._replace(box=turned(shape.box, turns)) for shape in drawing.shapes]
    chart = chart_parts(shapes, lines, pieces, paper)
    text_area = sum(area(piece.box) for piece in pieces)
    if chart and area(union(chart)) > max(text_area, area(paper) * _SMALLEST_CHART):
        return text, "chart"
    has_marks = annotations.has_marks or drawing.has_unclear_marks or is_crossed
    if chart or has_marks or characters.has_unknown_symbols:
        return text, "marks"
    return text, pictures


def _laid_out(pieces: list[Piece], added: list[Piece], rules: Rules) -> str | None:
    """Write a page by the places of its text, or return `None` if the file's order is right."""
    texts, is_needed = [], False
    for region in regions(Region(pieces, added)):
        cells = as_cells(region.pieces, rules)
        if region.added or needs_layout(cells):
            texts.append(in_layout_order(cells, region.added))
            is_needed = True
        else:
            texts.append(in_file_order(region.pieces))
            is_needed |= region.is_interleaved
    return "\n".join(texts) if is_needed else None


def _pictures(images: list[Box], paper: Box, length: int, *, has_ocr: bool) -> NonText:
    """Judge a page's pictures, beside a text of some length."""
    covered = sum(map(area, images)) / max(area(paper), 1)
    if has_ocr and covered > _MOSTLY_COVERED and length > _SHORT_STAMP:
        return "nothing"
    longest_stamp = _LONG_STAMP if covered > _MOSTLY_COVERED else _SHORT_STAMP
    if covered > _PARTLY_COVERED and length <= longest_stamp:
        return "everything"
    content = [box for box in images if min(sides(box)) > 4 and not is_logo(box, paper)]
    if covered > _LARGE_PICTURES or sum(map(area, content)) > _ICON_AREA:
        return "pictures"
    return "small pictures" if images else "nothing"


def _cleaned(text: str) -> str:
    # PDFium has a mark of its own for a hyphen at the end of a line.
    return re.sub("[\x02\ufffe]", "-", text).replace("\r\n", "\n").replace("\0", "").strip()
