"""Boxes on a page, and finding those that overlap."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Generic, TypeVar

Box = tuple[float, float, float, float]
"""Left, bottom, right and top, in points."""

_Item = TypeVar("_Item")
_GRID_CELLS = 16


def sides(box: Box) -> tuple[float, float]:
    """Return a box's width and height."""
    return box[2] - box[0], box[3] - box[1]


def area(box: Box) -> float:
    """Return a box's area."""
    width, height = sides(box)
    return width * height


def centre(box: Box) -> tuple[float, float]:
    """Return the middle of a box."""
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def grown(box: Box, across: float, down: float) -> Box:
    """Return a box with a margin around it."""
    return box[0] - across, box[1] - down, box[2] + across, box[3] + down


def union(boxes: Iterable[Box]) -> Box:
    """Return the least box around one or more."""
    lefts, bottoms, rights, tops = zip(*boxes, strict=True)
    return min(lefts), min(bottoms), max(rights), max(tops)


def intersection(one: Box, other: Box) -> Box:
    """Return what two boxes share, which has no area if they are apart."""
    left, bottom = max(one[0], other[0]), max(one[1], other[1])
    return left, bottom, max(left, min(one[2], other[2])), max(bottom, min(one[3], other[3]))


def overlaps(one: Box, other: Box) -> bool:
    """Whether two boxes meet."""
    return one[0] <= other[2] and other[0] <= one[2] and one[1] <= other[3] and other[1] <= one[3]


def contains(outer: Box, inner: Box) -> bool:
    """Whether a box lies wholly in another."""
    is_across = outer[0] <= inner[0] and inner[2] <= outer[2]
    return is_across and outer[1] <= inner[1] and inner[3] <= outer[3]


def contains_centre(outer: Box, inner: Box) -> bool:
    """Whether a box's middle lies in another."""
    x, y = centre(inner)
    return outer[0] < x < outer[2] and outer[1] < y < outer[3]


def turned(box: Box, turns: int) -> Box:
    """Turn a box clockwise by right angles."""
    left, bottom, right, top = box
    for _ in range(turns):
        left, bottom, right, top = bottom, -right, top, -left
    return left, bottom, right, top


class Grid(Generic[_Item]):
    """A spatial index, so that a crowded page is not searched whole for each thing on it."""

    def __init__(self, page: Box, items: Iterable[tuple[Box, _Item]] = ()) -> None:
        self._page = page
        self._step = max(*sides(page), 1) / _GRID_CELLS
        self._items: list[tuple[Box, _Item]] = []
        self._cells: dict[tuple[int, int], list[int]] = defaultdict(list)
        for box, item in items:
            self.add(box, item)

    def add(self, box: Box, item: _Item) -> None:
        for cell in self._cells_of(box):
            self._cells[cell].append(len(self._items))
        self._items.append((box, item))

    def at(self, box: Box) -> list[_Item]:
        """Return the items that overlap a box, in the order in which they were added."""
        if not self._items:
            return []
        near = {index for cell in self._cells_of(box) for index in self._cells.get(cell, ())}
        found = sorted(index for index in near if overlaps(self._items[index][0], box))
        return [self._items[index][1] for index in found]

    def _cells_of(self, box: Box) -> Iterable[tuple[int, int]]:
        x, y = self._page[:2]
        offsets = (box[0] - x, box[1] - y, box[2] - x, box[3] - y)
        left, bottom, right, top = (int(max(0, min(n / self._step, _GRID_CELLS))) for n in offsets)
        return product(range(left, right + 1), range(bottom, top + 1))
