"""The objects that a page is drawn from: runs of text, paths and images."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from relaycli.files.documents.pdf.geometry import Box, intersection, sides, union

Kind = Literal["text", "path", "image", "shading"]
_KINDS: dict[int, Kind] = {1: "text", 2: "path", 3: "image", 4: "shading"}
_SAMPLES = 30
_FAR_AWAY = 100_000


class Colour(NamedTuple):
    """Each part is from 0 to 255."""

    red: int
    green: int
    blue: int
    opacity: int = 255

    def is_like(self, other: "Colour") -> bool:
        """Whether one would be hard to make out on the other."""
        return all(abs(self[at] - other[at]) < 24 for at in range(3))


WHITE = Colour(255, 255, 255)


class PageObject(NamedTuple):
    """One object. `order` is its place in the order of painting."""

    handle: Any
    kind: Kind
    order: int
    box: Box
    forms: tuple[Any, ...]
    """The form XObjects that it is in, the innermost first."""

    def fill(self) -> Colour:
        from pypdfium2 import raw

        return colour_of(raw.FPDFPageObj_GetFillColor, self.handle)

    def stroke(self) -> Colour:
        from pypdfium2 import raw

        return colour_of(raw.FPDFPageObj_GetStrokeColor, self.handle)

    def draw_mode(self) -> tuple[bool, bool]:
        """Return whether a path is filled, and whether it is stroked."""
        from pypdfium2 import raw

        fill, stroke = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(self.handle, fill, stroke)
        return bool(fill.value), bool(stroke.value)

    def set_active(self, is_active: bool) -> None:
        """An inactive object is neither rendered nor part of the page's text."""
        from pypdfium2 import raw

        raw.FPDFPageObj_SetIsActive(self.handle, is_active)

    def discard(self) -> None:
        """Take a text out of the page's text for good."""
        from pypdfium2 import raw

        self.set_active(False)
        # PDFium skips a text that repeats an earlier one in its place, even an inactive one.
        raw.FPDFPageObj_Transform(self.handle, 1, 0, 0, 1, _FAR_AWAY, _FAR_AWAY)

    def clipped(self, page: Box) -> Box:
        """Return a box around all of the page that this object is allowed to paint."""
        from pypdfium2 import raw

        for depth, handle in enumerate((self.handle, *self.forms)):
            clip = raw.FPDFPageObj_GetClipPath(handle)
            for path in range(raw.FPDFClipPath_CountPaths(clip)):
                count = raw.FPDFClipPath_CountPathSegments(clip, path)
                points = [
                    point_of(raw.FPDFClipPath_GetPathSegment(clip, path, at)) for at in range(count)
                ]
                if points:
                    box = union((x, y, x, y) for x, y in points)
                    page = intersection(page, transformed(box, self.forms[depth:]))
        return page


def page_objects(page: Any) -> list[PageObject]:
    """Return a page's objects, with those inside form XObjects, in the order of painting."""
    from pypdfium2 import raw

    handles = [raw.FPDFPage_GetObject(page, at) for at in range(raw.FPDFPage_CountObjects(page))]
    found = []
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for order, (handle, kind, forms) in enumerate(_leaves(handles, ())):
        raw.FPDFPageObj_GetBounds(handle, left, bottom, right, top)
        box = transformed((left.value, bottom.value, right.value, top.value), forms)
        found.append(PageObject(handle, kind, order, box, forms))
    return found


def text_turns(objects: Sequence[PageObject]) -> int | None:
    """Return by how many right angles a page must be turned for most of its text to be upright."""
    from pypdfium2 import raw

    texts = [each for each in objects if each.kind == "text"]
    lengths: dict[int, float] = defaultdict(float)
    size = ctypes.c_float()
    for text in texts[:: len(texts) // _SAMPLES + 1]:
        raw.FPDFTextObj_GetFontSize(text.handle, size)
        handles = (text.handle, *text.forms)
        start = transformed((0, 0, 0, 0), handles)
        end = transformed((size.value, 0, size.value, 0), handles)
        angle = math.atan2(end[1] - start[1], end[0] - start[0])
        lengths[round(angle / (math.pi / 2)) % 4] += max(sides(text.box))
    return max(lengths, key=lengths.__getitem__, default=None)


def _leaves(
    handles: list[Any], forms: tuple[Any, ...]
) -> Iterator[tuple[Any, Kind, tuple[Any, ...]]]:
    from pypdfium2 import raw

    for handle in handles:
        kind = raw.FPDFPageObj_GetType(handle)
        if kind == raw.FPDF_PAGEOBJ_FORM:
            count = raw.FPDFFormObj_CountObjects(handle)
            inner = [raw.FPDFFormObj_GetObject(handle, at) for at in range(count)]
            yield from _leaves(inner, (handle, *forms))
        elif kind in _KINDS:
            yield handle, _KINDS[kind], forms


def transformed(box: Box, handles: tuple[Any, ...]) -> Box:
    """Apply the matrix of each object to a box."""
    from pypdfium2 import raw

    for handle in handles:
        m = raw.FS_MATRIX()
        raw.FPDFPageObj_GetMatrix(handle, m)
        xs = [m.a * x + m.c * y + m.e for x in box[::2] for y in box[1::2]]
        ys = [m.b * x + m.d * y + m.f for x in box[::2] for y in box[1::2]]
        box = min(xs), min(ys), max(xs), max(ys)
    return box


def point_of(segment: Any) -> tuple[float, float]:
    """Return where a segment of a path ends."""
    from pypdfium2 import raw

    x, y = ctypes.c_float(), ctypes.c_float()
    raw.FPDFPathSegment_GetPoint(segment, x, y)
    return x.value, y.value


def colour_of(getter: Callable[..., int], handle: Any) -> Colour:
    """Return an object's colour. One that has none of its own is black."""
    parts = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint(255)
    getter(handle, *parts)
    return Colour(*(part.value for part in parts))


def address_of(handle: Any) -> int:
    """Return what tells one object from another, since equal handles do not compare equal."""
    return int.from_bytes(bytes(handle))
