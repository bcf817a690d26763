"""Cutting a page at its gutters, so that columns of text are not read as the rows of a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from relaycli.files.documents.pdf.geometry import centre, grown, overlaps, union
from relaycli.files.documents.pdf.pieces import Line, Piece, lines_of

_MIN_LINES = 3
_MIN_INTERLEAVED_LINES = 5
_MIN_GUTTER = 6
_MAX_GUTTERS_TRIED = 12
_MAX_DEPTH = 6


class Region(NamedTuple):
    """A column, or what lies above or below some columns."""

    pieces: list[Piece]
    added: list[Piece]
    """Form values, notes and ticks, which the page's own text lacks."""
    is_interleaved: bool = False
    """Whether the file mixes its lines with those of the column beside it."""


class _Columns(NamedTuple):
    gutter: float
    left: list[Piece]
    right: list[Piece]
    is_interleaved: bool


def regions(whole: Region, depth: int = 0) -> list[Region]:
    """Return a page's regions in reading order. Each keeps its pieces in the file's order."""
    found = list(_columns_in(whole.pieces)) if depth < _MAX_DEPTH else []
    if not found:
        return [whole]
    columns = max(found, key=lambda each: len(each.left) + len(each.right))
    inside = {*columns.left, *columns.right}
    _, bottom, _, top = union(piece.box for piece in inside)
    is_interleaved = whole.is_interleaved or columns.is_interleaved
    above, left, right, below = (Region([], [], is_interleaved) for _ in range(4))

    def region_at(piece: Piece, *, is_inside: bool) -> Region:
        if is_inside:
            return left if piece.left < columns.gutter else right
        return above if centre(piece.box)[1] > (bottom + top) / 2 else below

    for piece in whole.pieces:
        region_at(piece, is_inside=piece in inside).pieces.append(piece)
    for piece in whole.added:
        region_at(piece, is_inside=bottom < centre(piece.box)[1] < top).added.append(piece)
    parts = [part for part in (above, left, right, below) if part.pieces or part.added]
    return [region for part in parts for region in regions(part, depth + 1)]


def _columns_in(pieces: list[Piece]) -> Iterator[_Columns]:
    lines, order = lines_of(pieces), {piece: at for at, piece in enumerate(pieces)}
    margin = min((piece.left for piece in pieces), default=0)
    edges = Counter(round(piece.left) for piece in pieces if piece.left > margin + 30)
    for edge, _ in edges.most_common(_MAX_GUTTERS_TRIED):
        gutter = edge - 1
        for band in _bands(lines, gutter):
            in_order = sorted(band, key=order.__getitem__)
            columns = _written_apart(in_order, gutter) or _interleaved(in_order, gutter)
            if columns:
                yield columns


def _bands(lines: Sequence[Line], gutter: float) -> Iterator[list[Piece]]:
    """Yield the pieces of each run of lines that leaves a gutter free."""

    def is_free(line: Line) -> bool:
        return all(p.left >= gutter or p.right < gutter - _MIN_GUTTER for p in line)

    for are_free, group in groupby(lines, is_free):
        band = list(group)
        if are_free and len(band) >= _MIN_LINES:
            yield [piece for line in band for piece in line]


def _written_apart(band: list[Piece], gutter: float) -> _Columns | None:
    """Find two columns that the file has one after the other. Headers and footers stay outside."""
    runs = [list(run) for _, run in groupby(band, lambda piece: piece.left < gutter)]
    if len(runs) < 2:
        return None
    pair = max(pairwise(runs), key=lambda each: min(map(len, each)))
    left, right = sorted(pair, key=lambda run: run[0].left)
    others = set(band) - {*left, *right}
    # A line that the file has in part elsewhere, such as a header, stays whole.
    lines = lines_of(band)
    ends = (lines[0], lines[-1])
    shared_lines = {p for line in ends if others.intersection(line) for p in line}
    surroundings = grown(union(piece.box for piece in pair[1]), 0, pair[1][0].height)
    same_side = [p for p in others if (p.left < gutter) == (pair[1] is left)]
    left, right = ([p for p in run if p not in shared_lines] for run in (left, right))
    left_lines, right_lines = lines_of(left), lines_of(right)
    if min(len(left_lines), len(right_lines)) < _MIN_LINES:
        return None
    # Where more text adjoins the second, the two are tall cells in a row of a table.
    if any(overlaps(surroundings, piece.box) for piece in same_side):
        return None
    if sum(line[-1].text.endswith(":") for line in left_lines) > len(left_lines) / 2:
        return None  # Labels, with their values beside them.
    shared = len(left_lines) + len(right_lines) - len(lines_of([*left, *right]))
    if (
        _flows(left_lines)
        or (_flows(right_lines) and len(right_lines) > shared)
        or (_has_sentences(left_lines) and _has_sentences(right_lines))
        or (_has_rows(left) and _has_rows(right))
        or shared < min(len(left_lines), len(right_lines)) * 0.6
    ):
        return _Columns(gutter, left, right, is_interleaved=False)
    return None


def _interleaved(band: list[Piece], gutter: float) -> _Columns | None:
    """Find two columns of running text that the file has line by line, across the page."""
    lines = lines_of(band)
    prose = [at for at, line in enumerate(lines) if all(map(_is_wordy, line))]
    lines = lines[prose[0] : prose[-1] + 1] if prose else []
    # In a table, the cells of a row begin their sentences together.
    starts = [line for line in lines if len(line) > 1 and not any(map(_continues, line))]
    left = [piece for line in lines for piece in line if piece.left < gutter]
    right = [piece for line in lines for piece in line if piece.left >= gutter]
    sides = lines_of(left), lines_of(right)
    if len(starts) > 1 or min(map(len, sides)) < _MIN_INTERLEAVED_LINES:
        return None
    if all(map(_flows, sides)) and all(len(line) == 1 for line in sides[0]):
        return _Columns(gutter, left, right, is_interleaved=True)
    return None


def _is_wordy(piece: Piece) -> bool:
    # Chinese and Japanese have no spaces.
    return piece.text.count(" ") >= 2 or sum(char >= "\u3000" for char in piece.text) >= 10


def _continues(piece: Piece) -> bool:
    return piece.text[:1].islower()


def _has_sentences(lines: Sequence[Line]) -> bool:
    return sum(any(map(_is_wordy, line)) for line in lines) >= max(len(lines) / 3, 2)


def _flows(lines: Sequence[Line]) -> bool:
    """Whether sentences run on from line to line."""
    run_on = sum(_is_wordy(a[-1]) and _continues(b[0]) for a, b in pairwise(lines))
    has_stops = any(". " in line[-1].text or line[-1].text.endswith(".") for line in lines)
    return has_stops and run_on >= len(lines) / 3


def _has_rows(run: list[Piece]) -> bool:
    """Whether it is written row by row, as a table of its own."""
    return sum(a.is_level_with(b) for a, b in pairwise(run)) >= len(run) / 3
