"""Finding the text that a reader of a page would not see.

An object's properties only make it a suspect. It is hidden if rendering it changes nothing, so
white text on a dark box stays. A page with no suspects is not rendered.
"""

import ctypes
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from relaycli.files.documents.pdf.geometry import (
    Box,
    Grid,
    area,
    contains,
    contains_centre,
    grown,
    intersection,
    sides,
)
from relaycli.files.documents.pdf.objects import WHITE, PageObject, address_of, colour_of
from relaycli.files.documents.pdf.rendering import View

_SMALLEST_LETTER = 0.7  # In points.
_FAINT = 32  # Of 255.
_MAX_PASSES = 5
_RECTANGLE_POINTS = 5
_LAYER_MARK = "OC\0".encode("utf-16-le")


class VisibleText(NamedTuple):
    """A page's text, less the objects that are wholly hidden."""

    textpage: Any
    hidden: set[int]
    """The indexes of the hidden characters that are still in it."""
    has_ocr: bool


class _Pass(NamedTuple):
    """The page without and with a suspect."""

    before: Any
    after: Any


def visible_text(
    page: Any, objects: Sequence[PageObject], annotations: Sequence[Box], *, has_layers: bool
) -> VisibleText:
    """Read a page's text. `annotations` are the boxes of those that may cover some."""
    backdrop = _Backdrop(page.get_bbox(), objects, annotations, has_layers)
    texts = [each for each in objects if each.kind == "text"]
    unpainted = {each.order for each in texts if _is_unpainted(each)}
    ocr = backdrop.ocr_layer(texts, unpainted)
    in_ocr = {each.order for each in ocr}
    suspects = []
    for each in texts:
        if each.order in in_ocr:
            continue
        if each.order in unpainted:
            each.discard()
        elif backdrop.may_hide(each):
            suspects.append(each)
    covered_ocr = [each for each in ocr if backdrop.may_cover_scan(each.box)]
    has_ocr = bool(in_ocr & unpainted)
    if not (suspects or covered_ocr):
        return VisibleText(page.get_textpage(), set(), has_ocr)
    view = View(page, [each.box for each in [*suspects, *covered_ocr]])
    passes = _render_in_passes(view, page.get_bbox(), suspects)
    textpage = page.get_textpage()
    hidden = set(_hidden_characters(textpage, view, passes))
    if covered_ocr:
        hidden.update(_covered_words(textpage, view, covered_ocr, backdrop))
    return VisibleText(textpage, hidden, has_ocr)


def is_blank(page: Any) -> bool:
    """Whether nothing shows on a page."""
    view = View(page, [page.get_bbox()])
    return view.is_blank(view.render(), grown(page.get_bbox(), -2, -2))


class _Backdrop:
    """All on a page that is not text."""

    def __init__(
        self, page: Box, objects: Sequence[PageObject], annotations: Sequence[Box], has_layers: bool
    ) -> None:
        self._page, self._has_layers = page, has_layers
        self._images = Grid(page, ((each.box, each) for each in objects if each.kind == "image"))
        self._annotations = Grid(page, ((box, box) for box in annotations))
        shapes = (each for each in objects if each.kind == "shading" or _is_solid(each))
        self._shapes = Grid(page, ((each.box, each) for each in shapes))

    def ocr_layer(self, texts: list[PageObject], unpainted: set[int]) -> list[PageObject]:
        """Return the text that stands for a scan: unpainted over it, or painted beneath it."""
        layer, others = [], []
        for text in texts:
            images = self._images.at(text.box)
            is_beneath = any(i.order > text.order and self._is_large(i) for i in images)
            if not contains_centre(self._page, text.box):
                continue
            if text.order in unpainted:
                if images:
                    layer.append(text)
            elif is_beneath and not (text.fill().is_like(WHITE) or self._is_in_layer(text)):
                layer.append(text)
            else:
                others.append(text)
        # Where most text is painted, the picture is a background or a figure.
        if sum(max(sides(each.box)) for each in layer) > sum(max(sides(e.box)) for e in others):
            return layer
        return []

    def may_cover_scan(self, box: Box) -> bool:
        shapes, images = self._shapes.at(box), self._images.at(box)
        if not images:
            return False
        is_under_shape = any(shape.order > images[0].order for shape in shapes)
        return is_under_shape or bool(self._annotations.at(box))

    def may_hide(self, text: PageObject) -> bool:
        colour = text.fill()
        if colour.is_like(WHITE) and not self._is_on_plain_box(text):
            return True
        if colour.opacity < _FAINT or _may_be_tiny(text):
            return True
        if self._annotations.at(text.box) or self._is_in_layer(text) or _is_in_faint_form(text):
            return True
        if any(image.order > text.order for image in self._images.at(text.box)):
            return True
        for shape in self._shapes.at(text.box):
            if shape.order > text.order or colour.is_like(shape.fill()):
                return True
        return not contains(grown(text.clipped(self._page), 2, 2), text.box)

    def _is_on_plain_box(self, text: PageObject) -> bool:
        """Whether an opaque rectangle is all that is behind it, as in a table's dark header."""
        from pypdfium2 import raw

        shapes = self._shapes.at(text.box)
        if not shapes or self._images.at(text.box) or shapes[-1].kind != "path":
            return False
        box = shapes[-1]
        is_rectangle = raw.FPDFPath_CountSegments(box.handle) == _RECTANGLE_POINTS
        is_opaque = box.draw_mode()[0] and box.fill().opacity == WHITE.opacity
        if not (is_rectangle and is_opaque) or box.forms or self._is_in_layer(box):
            return False
        return contains(box.clipped(box.box), text.box)

    def _is_large(self, image: PageObject) -> bool:
        return area(image.box) > area(self._page) / 2

    def _is_in_layer(self, drawn: PageObject) -> bool:
        """Whether it may be optional content. PDFium does not tell that of a form XObject."""
        from pypdfium2 import raw

        if not self._has_layers:
            return False
        name, size = (ctypes.c_ushort * 3)(), ctypes.c_ulong()
        for at in range(raw.FPDFPageObj_CountMarks(drawn.handle)):
            mark = raw.FPDFPageObj_GetMark(drawn.handle, at)
            raw.FPDFPageObjMark_GetName(mark, name, ctypes.sizeof(name), size)
            if bytes(name) == _LAYER_MARK:
                return True
        return bool(drawn.forms)


def _is_solid(path: PageObject) -> bool:
    """Whether it is a path that could cover a letter: a filled one, or a thick line."""
    from pypdfium2 import raw

    if path.kind != "path" or min(sides(path.box)) < 3:
        return False
    width = ctypes.c_float()
    raw.FPDFPageObj_GetStrokeWidth(path.handle, width)
    return path.draw_mode()[0] or width.value >= 3


def _is_unpainted(text: PageObject) -> bool:
    from pypdfium2 import raw

    mode = raw.FPDFTextObj_GetTextRenderMode(text.handle)
    if mode == raw.FPDF_TEXTRENDERMODE_FILL:
        return not text.fill().opacity
    if mode == raw.FPDF_TEXTRENDERMODE_STROKE:
        return not text.stroke().opacity
    return bool(mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE)


def _may_be_tiny(text: PageObject) -> bool:
    from pypdfium2 import raw

    if min(sides(text.box)) > _SMALLEST_LETTER * 1.5:
        return False
    size, matrix = ctypes.c_float(), raw.FS_MATRIX()
    raw.FPDFTextObj_GetFontSize(text.handle, size)
    raw.FPDFPageObj_GetMatrix(text.handle, matrix)
    return bool(text.forms or abs(size.value) * (abs(matrix.c) + abs(matrix.d)) < 2)


def _is_in_faint_form(text: PageObject) -> bool:
    from pypdfium2 import raw

    return any(colour_of(raw.FPDFPageObj_GetFillColor, f).opacity < _FAINT for f in text.forms)


def _render_in_passes(view: View, page: Box, suspects: list[PageObject]) -> dict[int, _Pass]:
    """Switch off the suspects that leave no trace, and return the renderings of the rest.

    Texts that lie over each other are added in separate passes, so that each shows its own ink.
    """
    groups: dict[int, list[PageObject]] = {}
    placed: Grid[tuple[Box, int]] = Grid(page)
    for text in suspects:
        beneath = [
            number
            for box, number in placed.at(text.box)
            if area(intersection(box, text.box)) > min(area(box), area(text.box)) / 5
        ]
        number = min(max(beneath, default=0) + 1, _MAX_PASSES)
        placed.add(text.box, (text.box, number))
        groups.setdefault(number, []).append(text)
        text.set_active(False)
    passes, traceless = {}, []
    after = view.render()
    for group in groups.values():
        for text in group:
            text.set_active(True)
        before, after = after, view.render()
        for text in group:
            if view.differs(before, after, grown(text.box, 0.5, 0.5)):
                passes[address_of(text.handle)] = _Pass(before, after)
            else:
                traceless.append(text)
    for text in traceless:
        text.discard()
    return passes


def _hidden_characters(textpage: Any, view: View, passes: dict[int, _Pass]) -> Iterator[int]:
    """Yield the hidden characters of objects that show in part."""
    for word in _words(textpage, set(passes)):
        hidden, letters = set(), set()
        for at, char, address in word:
            box = textpage.get_charbox(at)
            if char.isalnum():
                letters.add(at)
            is_tiny = char.isalnum() and max(sides(box)) < _SMALLEST_LETTER
            if is_tiny or not view.differs(*passes[address], _core(box)):
                hidden.add(at)
        if letters and letters <= hidden:
            yield from (at for at, _, _ in word)
        elif hidden & letters or len(hidden) == len(word) > 1:
            yield from hidden  # A point or a dash alone may just be too fine to show.


def _covered_words(
    textpage: Any, view: View, ocr: list[PageObject], backdrop: _Backdrop
) -> Iterator[int]:
    """Yield the characters of an OCR layer whose place on the scan has been painted over."""
    image = view.render()
    for word in _words(textpage, {address_of(each.handle) for each in ocr}):
        boxes = [_core(textpage.get_charbox(at, loose=True)) for at, _, _ in word]
        covered = [backdrop.may_cover_scan(box) and view.is_blank(image, box) for box in boxes]
        if sum(covered) > len(word) / 3:  # OCR places its letters only roughly.
            yield from (at for at, _, _ in word)


def _words(textpage: Any, addresses: set[int]) -> Iterator[list[tuple[int, str, int]]]:
    """Yield the words of some objects, with each character's index and its object's address."""
    from pypdfium2 import raw

    handle, found = textpage.raw, []
    for at in range(textpage.count_chars() if addresses else 0):
        address = address_of(raw.FPDFText_GetTextObject(handle, at))
        code = raw.FPDFText_GetUnicode(handle, at) if address in addresses else ord(" ")
        found.append((at, chr(min(code, 0x10FFFF)), address))
    for is_space, word in groupby(found, lambda each: each[1].isspace()):
        if not is_space:
            yield list(word)


def _core(box: Box) -> Box:
    """Return a character's box less its edges, where a neighbour's ink may be."""
    width, height = sides(box)
    return grown(box, max(-width / 6, 0.75 - width / 2), max(-height / 8, 0.75 - height / 2))
