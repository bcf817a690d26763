"""A page's vector graphics: checkboxes, charts and lines through text."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Box = tuple[float, float, float, float]
"""Left, bottom, right and top, in points."""

_BOX_POINTS = (5, 24)
_MAX_SMALL_SHAPES = 1000  # More are a chart or a map, and no form.
_MIN_BARS = 3


class _Shape(NamedTuple):
    box: Box
    is_slanted: bool
    """Whether it has a straight line that slants, as ticks and crosses do."""
    is_round: bool


class Drawing:
    """The lines and shapes on a page."""

    def __init__(self, page: Any) -> None:
        from pypdfium2 import raw

        self._page_area: float = page.get_width() * page.get_height()
        self._shapes = [_shape(each) for each in page.get_objects([raw.FPDF_PAGEOBJ_PATH])]
        least, most = _BOX_POINTS
        small = [
            shape
            for shape in self._shapes
            if least / 2 < min(_sides(shape.box)) and max(_sides(shape.box)) <= most * 1.5
        ]
        self._is_crowded = len(small) > _MAX_SMALL_SHAPES
        self._ticks = {} if self._is_crowded else _ticks(small)

    def boxes(self) -> list[tuple[str, Box]]:
        """Return the boxes of a printed form, if any has a tick or a cross drawn in it."""
        if not any(self._ticks.values()) or self._may_be_icons:
            return []
        return [("☒" if is_on else "☐", shape.box) for shape, is_on in sorted(self._ticks.items())]

    def has_marks(self, texts: Sequence[Box], upright: Callable[[Box], Box]) -> bool:
        """Whether it has a chart, a line through text, or a mark that may be a tick or an icon."""
        if self._is_crowded or self._may_be_icons:
            return True
        if any(s.is_slanted and area(s.box) > self._page_area / 25 for s in self._shapes):
            return True
        boxes = [upright(shape.box) for shape in self._shapes]
        rules = (box for box in boxes if _sides(box)[1] < 3 and _sides(box)[0] > 8)
        if any(_strikes(rule, text) for rule in rules for text in texts):
            return True
        large = (box for box in boxes if min(_sides(box)) > 8)
        return _has_bars([b for b in large if not any(_contains_centre(b, t) for t in texts)])

    @property
    def _may_be_icons(self) -> bool:
        ticked = [shape for shape, is_on in self._ticks.items() if is_on]
        return bool(ticked) and all(shape.is_round for shape in ticked)


def _ticks(small: list[_Shape]) -> dict[_Shape, bool]:
    """Find the outermost squares and circles, and whether each has a mark in it."""
    least, most = _BOX_POINTS
    frames = [
        shape
        for shape in small
        if not shape.is_slanted
        and least <= min(_sides(shape.box))
        and max(_sides(shape.box)) <= min(most, min(_sides(shape.box)) + 1)
    ]
    # A dot or a filled square is a mark too, unless it is only the box's background.
    return {
        frame: any(
            _contains_centre(frame.box, s.box)
            and (s.is_slanted or area(s.box) < area(frame.box) / 2)
            for s in small
        )
        for frame in frames
        if not any(
            _contains_centre(o.box, frame.box) and area(o.box) > area(frame.box) for o in frames
        )
    }


def _strikes(rule: Box, text: Box) -> bool:
    left, bottom, right, top = text
    height = ((rule[1] + rule[3]) / 2 - bottom) / max(top - bottom, 1)
    return 0.3 < height < 0.65 and left - 3 < rule[0] and rule[2] < right + 3


def _has_bars(blank: list[Box]) -> bool:
    """Whether boxes form a bar chart: one baseline and thickness, and different lengths."""
    ends: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for left, bottom, right, top in blank:
        ends[0, round(bottom), round(right - left)].add(round(top))
        ends[1, round(left), round(top - bottom)].add(round(right))
    return any(len(each) >= _MIN_BARS for each in ends.values())


def _shape(path: Any) -> _Shape:
    from pypdfium2 import raw

    last, x, y = (0.0, 0.0), ctypes.c_float(), ctypes.c_float()
    is_slanted = is_round = False
    for index in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        kind = raw.FPDFPathSegment_GetType(segment)
        is_round |= kind == raw.FPDF_SEGMENT_BEZIERTO
        if kind == raw.FPDF_SEGMENT_LINETO:
            is_slanted |= min(abs(x.value - last[0]), abs(y.value - last[1])) > 0.01
        last = x.value, y.value
    return _Shape(bounds(path), is_slanted, is_round)


def _sides(box: Box) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def area(box: Box) -> float:
    """Return a box's area."""
    width, height = _sides(box)
    return width * height


def _contains_centre(outer: Box, inner: Box) -> bool:
    x, y = (inner[0] + inner[2]) / 2, (inner[1] + inner[3]) / 2
    return outer[0] < x < outer[2] and outer[1] < y < outer[3]


def bounds(drawn: Any) -> Box:
    """Return an object's box in page coordinates, even if it is inside a form XObject."""
    box: Box = drawn.get_bounds()
    while drawn := drawn.container:
        box = drawn.get_matrix().on_rect(*box)
    return box
