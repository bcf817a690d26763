"""A page's vector graphics, and the checkboxes among them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relaycli.files.documents.pdf.geometry import Box, area, contains_centre, overlaps, sides, union
from relaycli.files.documents.pdf.objects import Colour, PageObject, point_of, transformed

_BOX_POINTS = (5, 24)
_MAX_SMALL_SHAPES = 1000  # More are a chart or a map, and no form.
_MAX_PARTS = 500
_GRADIENT = Colour(128, 128, 128)


class Shape(NamedTuple):
    """A path, or one of the rectangles and straight lines that a path consists of."""

    box: Box
    is_slanted: bool
    """Whether it has a straight line that slants, as ticks and crosses do."""
    is_round: bool
    is_frame: bool = False
    """Whether it is a rectangle, perhaps with round corners."""
    fill: Colour | None = None


class Drawing:
    """The lines and shapes on a page."""

    def __init__(self, page: Box, objects: Sequence[PageObject]) -> None:
        self.shapes: list[Shape] = []
        self.lines: list[Box] = []
        """Rules, and the edges of rectangles that are outlined."""
        paths = []
        for each in objects:
            if each.kind == "shading":
                self.shapes.append(Shape(each.clipped(each.box), False, False, True, _GRADIENT))
            elif each.kind == "path" and overlaps(page, each.box):
                paths.append(self._add(each))
        least, most = _BOX_POINTS
        small = [
            shape
            for shape in paths
            if least / 2 < min(sides(shape.box)) and max(sides(shape.box)) <= most * 1.5
        ]
        self._is_crowded = len(small) > _MAX_SMALL_SHAPES
        self._ticks = {} if self._is_crowded else _ticks(small)

    def boxes(self) -> list[tuple[str, Box]]:
        """Return the boxes of a printed form, if any has a tick or a cross drawn in it."""
        if not any(self._ticks.values()) or self._may_be_icons:
            return []
        frames = sorted(self._ticks, key=lambda shape: shape.box)
        return [("☒" if self._ticks[shape] else "☐", shape.box) for shape in frames]

    @property
    def has_unclear_marks(self) -> bool:
        """Whether it has marks that may be ticks or icons."""
        return self._is_crowded or self._may_be_icons

    @property
    def _may_be_icons(self) -> bool:
        ticked = [shape for shape, is_on in self._ticks.items() if is_on]
        return bool(ticked) and all(shape.is_round for shape in ticked)

    def _add(self, path: PageObject) -> Shape:
        """Note a path's shapes and lines, and return it as one shape."""
        is_filled, is_stroked = path.draw_mode()
        whole, parts = _outline(path)
        if is_filled:
            whole = whole._replace(fill=path.fill())
        if whole.is_slanted or whole.is_round or not 0 < len(parts) <= _MAX_PARTS:
            self.shapes.append(whole)
            return whole
        for part in parts:
            box = transformed(part, (path.handle, *path.forms))
            if min(sides(box)) >= 3:
                self.shapes.append(whole._replace(box=box))
                self.lines += _edges(box) if is_stroked else []
            elif len(parts) == 1 and min(sides(path.box)) > 12:  # A line as thick as a bar.
                self.shapes.append(whole._replace(fill=path.stroke()))
            else:
                self.lines.append(box)
        return whole


def _ticks(small: list[Shape]) -> dict[Shape, bool]:
    """Find the outermost squares and circles, and whether each has a mark in it."""
    least, most = _BOX_POINTS
    frames = [
        shape
        for shape in small
        if not shape.is_slanted
        and least <= min(sides(shape.box))
        and max(sides(shape.box)) <= min(most, min(sides(shape.box)) + 1)
    ]
    # A dot or a filled square is a mark too, unless it is only the box's background.
    return {
        frame: any(
            contains_centre(frame.box, s.box)
            and (s.is_slanted or area(s.box) < area(frame.box) / 2)
            for s in small
        )
        for frame in frames
        if not any(
            contains_centre(o.box, frame.box) and area(o.box) > area(frame.box) for o in frames
        )
    }


def _outline(path: PageObject) -> tuple[Shape, list[Box]]:
    """Return a path's form, and the box of each of its subpaths in its own coordinates."""
    from pypdfium2 import raw

    last = (0.0, 0.0)
    subpaths: list[list[Box]] = []
    is_slanted = is_round = False
    across = down = 0.0  # The longest straight lines.
    for index in range(raw.FPDFPath_CountSegments(path.handle)):
        segment = raw.FPDFPath_GetPathSegment(path.handle, index)
        x, y = point_of(segment)
        kind = raw.FPDFPathSegment_GetType(segment)
        is_round |= kind == raw.FPDF_SEGMENT_BEZIERTO
        if kind == raw.FPDF_SEGMENT_LINETO:
            is_slanted |= min(abs(x - last[0]), abs(y - last[1])) > 0.01
            across, down = max(across, abs(x - last[0])), max(down, abs(y - last[1]))
        if kind == raw.FPDF_SEGMENT_MOVETO or not subpaths:
            subpaths.append([])
        subpaths[-1].append((x, y, x, y))
        last = x, y
    parts = [union(points) for points in subpaths]
    width, height = sides(union(parts)) if parts else (0, 0)
    # A quarter of a pie has straight sides too, but they are as long as it is.
    has_round_corners = width / 2 < across < width or height / 2 < down < height
    is_frame = not is_slanted and (has_round_corners or not is_round)
    return Shape(path.box, is_slanted, is_round, is_frame), parts


def _edges(box: Box) -> Iterator[Box]:
    left, bottom, right, top = box
    yield from ((x, bottom, x, top) for x in (left, right))
    yield from ((left, y, right, y) for y in (bottom, top))
