"""Rendering a part of a page, to see what an object adds to it."""

from collections.abc import Iterable
from typing import Any

from relaycli.files.documents.pdf.geometry import Box, grown, intersection, sides, union

_PIXELS_PER_POINT = 2
_MAX_SIDE = 4000
_FAINTEST = 8  # Of 255. A reader cannot make out a smaller difference.


class View:
    """The part of a page around some boxes, with no rotation."""

    def __init__(self, page: Any, boxes: Iterable[Box]) -> None:
        self._page = page
        self._box = intersection(page.get_bbox(), grown(union(boxes), 4, 4))
        self._scale = min(_PIXELS_PER_POINT, _MAX_SIDE / max(*sides(self._box), 1))

    def render(self) -> Any:
        from pypdfium2 import PdfBitmap, raw

        page = self._page.get_bbox()
        _, _, width, height = self._pixels(self._box)
        bitmap = PdfBitmap.new_native(max(width, 1), max(height, 1), raw.FPDFBitmap_BGR)
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, bitmap.width, bitmap.height)
        left, top, right, bottom = self._pixels(page)
        turns = -self._page.get_rotation() // 90 % 4
        place = left, top, right - left, bottom - top
        raw.FPDF_RenderPageBitmap(bitmap, self._page, *place, turns, raw.FPDF_ANNOT)
        return bitmap.to_pil()

    def differs(self, before: Any, after: Any, box: Box) -> bool:
        """Whether two renderings differ within a box."""
        from PIL import ImageChops

        pixels = self._pixels_shown(box)
        if not pixels:
            return False
        difference: Any = ImageChops.difference(before.crop(pixels), after.crop(pixels))
        return any(most >= _FAINTEST for _, most in difference.getextrema())

    def is_blank(self, image: Any, box: Box) -> bool:
        """Whether a rendering has one colour all over a box."""
        pixels = self._pixels_shown(box)
        if not pixels:
            return True
        return all(most - least < _FAINTEST for least, most in image.crop(pixels).getextrema())

    def _pixels_shown(self, box: Box) -> tuple[int, int, int, int] | None:
        shown = intersection(self._box, box)
        if not min(sides(shown)):
            return None
        left, top, right, bottom = self._pixels(shown)
        _, _, width, height = self._pixels(self._box)
        left, top = min(left, width - 1), min(top, height - 1)
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def _pixels(self, box: Box) -> tuple[int, int, int, int]:
        x, y = self._box[0], self._box[3]
        offsets = box[0] - x, y - box[3], box[2] - x, y - box[1]
        left, top, right, bottom = (round(offset * self._scale) for offset in offsets)
        return left, top, right, bottom
