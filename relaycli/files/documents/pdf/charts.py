"""Telling charts and diagrams from the rules, shading and ornaments of a page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from relaycli.files.documents.pdf.geometry import (
    Box,
    Grid,
    area,
    centre,
    contains,
    contains_centre,
    grown,
    sides,
)
from relaycli.files.documents.pdf.objects import WHITE
from relaycli.files.documents.pdf.pieces import FIGURE, Piece
from relaycli.files.documents.pdf.shapes import Shape

_LARGEST_ICON = 36
_LARGEST_MARKER = 14
_MIN_MARKERS = 3
_MIN_TICKS = 3
_LABEL_REACH = 12
# Shares of a page's height and area.
_HEAD, _FOOT, _LARGEST_LOGO = 0.15, 0.08, 0.03


def is_logo(box: Box, page: Box) -> bool:
    """Whether a picture is small, and in the head or the foot of a page."""
    height = (centre(box)[1] - page[1]) / max(sides(page)[1], 1)
    return area(box) < area(page) * _LARGEST_LOGO and not _FOOT < height < 1 - _HEAD


def chart_parts(
    shapes: Sequence[Shape], lines: Sequence[Box], pieces: Sequence[Piece], page: Box
) -> list[Box]:
    """Return the boxes of whatever on a page draws data: bars, curves, slices, points and axes."""
    if not (shapes or lines):
        return []
    texts = Grid(page, ((piece.box, piece) for piece in pieces))
    inner = grown(page, -2, -2)  # What runs off the page is an ornament.
    shapes = [shape for shape in shapes if contains(inner, shape.box)]
    curves = [
        shape.box
        for shape in shapes
        if not shape.is_frame and max(sides(shape.box)) > _LARGEST_ICON
    ]
    frames = [shape for shape in shapes if shape.is_frame]
    drawn = [*curves, *_blocks(frames, texts, page), *_points(shapes, texts)]
    return [
        *(box for box in drawn if not is_logo(box, page)),
        *_bars(frames, texts),
        *_axes(lines, pieces, page),
    ]


def _texts_in(box: Box, texts: Grid[Piece]) -> list[str]:
    return [piece.text for piece in texts.at(box) if contains_centre(box, piece.box)]


def _blocks(frames: Sequence[Shape], texts: Grid[Piece], page: Box) -> Iterator[Box]:
    """Yield the filled rectangles that are neither the shading of a table nor a band."""
    filled = [shape for shape in frames if shape.fill and not shape.fill.is_like(WHITE)]
    shading = {shape.fill for shape in filled if _texts_in(shape.box, texts)}
    for shape in filled:
        width, height = sides(shape.box)
        is_band = width > sides(page)[0] * 0.7 or height > sides(page)[1] * 0.7
        is_sizeable = min(width, height) >= 5 and max(width, height) > _LARGEST_ICON
        if is_sizeable and not is_band and shape.fill not in shading:
            yield shape.box


def _bars(frames: Sequence[Shape], texts: Grid[Piece]) -> Iterator[Box]:
    """Yield rectangles with one baseline and thickness, and different lengths."""
    groups: dict[tuple[int, ...], dict[int, Shape]] = defaultdict(dict)
    for shape in frames:
        left, bottom, right, top = shape.box
        labels = _texts_in(shape.box, texts)
        is_labelled_bar = shape.fill and len(labels) == 1 and FIGURE.fullmatch(labels[0])
        if min(sides(shape.box)) > 6 and (is_labelled_bar or not labels):
            groups[0, round(bottom), round(right - left)][round(top)] = shape
            groups[1, round(left), round(top - bottom)][round(right)] = shape
    for group in groups.values():
        filled = [bar for bar in group.values() if bar.fill and not bar.fill.is_like(WHITE)]
        if len(group) > 2 or len(filled) > 1:  # Two empty outlines are more likely a form's.
            yield from (bar.box for bar in group.values())


def _points(shapes: Sequence[Shape], texts: Grid[Piece]) -> Iterator[Box]:
    """Yield equal small marks that are scattered, as bullets and checkboxes are not."""
    groups: dict[tuple[int, ...], list[Box]] = defaultdict(list)
    for shape in shapes:
        width, height = sides(shape.box)
        if max(width, height) <= _LARGEST_MARKER and not texts.at(grown(shape.box, 20, 0)):
            groups[round(width), round(height)].append(shape.box)
    for boxes in groups.values():
        across, down = {round(box[0]) for box in boxes}, {round(box[1]) for box in boxes}
        is_lattice = len(across) * len(down) <= len(boxes) * 2
        if min(len(across), len(down)) >= _MIN_MARKERS and not is_lattice:
            yield from boxes


def _axes(lines: Sequence[Box], pieces: Sequence[Piece], page: Box) -> Iterator[Box]:
    """Yield figures in line that each have a tick or a grid line pointing at their middle."""
    grid = Grid(page, ((line, line) for line in lines))
    axes: dict[tuple[str, int], list[Box]] = defaultdict(list)
    for piece in pieces:
        if not FIGURE.fullmatch(piece.text):
            continue
        x, y = centre(piece.box)
        slack = piece.height / 5
        for line in grid.at((piece.right, y - slack, piece.right + _LABEL_REACH, y + slack)):
            if sides(line)[1] < 2 and line[0] > piece.right - 1:
                axes["beside", round(line[0])].append(line)
                break
        for line in grid.at((x - 1, piece.top, x + 1, piece.top + _LABEL_REACH)):
            if sides(line)[0] < 2 and line[1] > piece.top - 2:
                axes["above", round(line[1])].append(line)
                break
    for ticks in axes.values():
        if len(ticks) >= _MIN_TICKS:
            yield from ticks
