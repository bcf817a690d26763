"""Pieces of text with their places on a page, and the lines that they form."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from relaycli.files.documents.pdf.geometry import Box, Grid

FIGURE = re.compile(r"([A-Z]{2,3}\s?)?\W{0,3}\d[\d\s.,'/-]*\W{0,2}(\s?[A-Z]{2,3})?")


class Piece(NamedTuple):
    """Text that belongs together, and its box. `bottom` is below `top`, as in a PDF."""

    text: str
    left: float
    bottom: float
    right: float
    top: float
    wall: int | None = None
    """Where the rule to its left is, if it is alone in a ruled cell."""

    @property
    def box(self) -> Box:
        return self.left, self.bottom, self.right, self.top

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def is_level_with(self, other: "Piece") -> bool:
        overlap = min(self.top, other.top) - max(self.bottom, other.bottom)
        return overlap > min(self.height, other.height) / 2

    def joined(self, other: "Piece", between: str = "") -> "Piece":
        """Return this piece with another after it."""
        left, bottom = min(self.left, other.left), min(self.bottom, other.bottom)
        right, top = max(self.right, other.right), max(self.top, other.top)
        return Piece(self.text + between + other.text, left, bottom, right, top)


Line = list[Piece]


def phrases(words: Iterable[Piece], walls: Grid[Box]) -> list[Piece]:
    """Join each word to the one before, unless a wide gap, a table's rule or a line parts them."""
    found: list[Piece] = []
    for word in words:
        if found and _follows(found[-1], word, walls):
            found[-1] = found[-1].joined(word, " ")
        else:
            found.append(word)
    return found


def _follows(last: Piece, word: Piece, walls: Grid[Box]) -> bool:
    if not (last.is_level_with(word) and -1 < word.left - last.right < word.height * 0.8):
        return False
    middle = (word.top + word.bottom) / 2
    return not walls.at((last.right, middle, word.left, middle))


def in_file_order(pieces: Sequence[Piece]) -> str:
    """Write pieces in the order of the file, which keeps a page's columns of prose apart."""
    gaps = (" " if a.is_level_with(b) else "\n" for a, b in pairwise(pieces))
    return "".join(piece.text + next(gaps, "") for piece in pieces)


def lines_of(pieces: Iterable[Piece]) -> list[Line]:
    """Sort pieces into lines, from top to bottom and left to right."""
    lines: list[Line] = []
    for piece in sorted(pieces, key=lambda each: -(each.top + each.bottom)):
        if lines and lines[-1][0].is_level_with(piece):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [sorted(line, key=lambda piece: piece.left) for line in lines]
