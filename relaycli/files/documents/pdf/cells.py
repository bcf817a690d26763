"""Making one piece of each cell of a table, however its text wraps or is aligned."""

from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise

from relaycli.files.documents.pdf.geometry import Box, Grid, centre, sides, union
from relaycli.files.documents.pdf.pieces import FIGURE, Piece, lines_of

_Cell = list[Piece]
_MAX_PADDING = 15


class Rules:
    """A page's thin straight lines. `walls` run down it, and `floors` across."""

    def __init__(self, page: Box, lines: Sequence[Box]) -> None:
        self.page = page
        self.walls = Grid(page, ((b, b) for b in lines if sides(b)[0] < 3 and sides(b)[1] > 8))
        self.floors = Grid(page, ((b, b) for b in lines if sides(b)[1] < 3 and sides(b)[0] > 8))


def as_cells(pieces: Sequence[Piece], rules: Rules) -> list[Piece]:
    """Join the lines of wrapped cells, and note the rules of ruled ones. The order is kept."""
    joined = [piece for row in _rows(_stacks(pieces, rules)) for piece in _joined(row, rules)]
    ruled: dict[Piece, Piece] = {}
    for line in lines_of(joined):
        middle = centre(line[0].box)[1]
        crossing = rules.walls.at((rules.page[0], middle, rules.page[2], middle))
        walls = sorted({round(centre(wall)[0]) for wall in crossing})
        places = [bisect(walls, piece.left + 1) for piece in line]
        if len(walls) < 3 or len(set(places)) < len(places):
            continue
        for piece, at in zip(line, places, strict=True):
            if 0 < at < len(walls):
                ruled[piece] = piece._replace(wall=walls[at - 1])
    return [ruled.get(piece, piece) for piece in joined]


def _stacks(pieces: Sequence[Piece], rules: Rules) -> list[_Cell]:
    """Group the pieces that follow each other both in the file and down the page."""
    stacks: list[_Cell] = []
    for piece in pieces:
        if stacks and _is_next_line(stacks[-1][-1], piece, rules):
            stacks[-1].append(piece)
        else:
            stacks.append([piece])
    return stacks


def _is_next_line(above: Piece, piece: Piece, rules: Rules) -> bool:
    if above.is_level_with(piece) or abs(above.bottom - piece.top) > piece.height * 0.4:
        return False
    left, right = max(above.left, piece.left), min(above.right, piece.right)
    if left >= right or FIGURE.fullmatch(above.text) or FIGURE.fullmatch(piece.text):
        return False
    if above.text.endswith((".", ":")) and not _has_wall(above, piece, rules):
        return False
    middle = (left + right) / 2
    return not rules.floors.at((middle, centre(piece.box)[1], middle, centre(above.box)[1]))


def _rows(stacks: list[_Cell]) -> list[list[_Cell]]:
    """Group the stacks that follow each other both in the file and across the page."""
    rows: list[list[_Cell]] = []
    row: Box = (0, 0, 0, 0)
    for stack in stacks:
        box = union(piece.box for piece in stack)
        shared = min(box[3], row[3]) - max(box[1], row[1])
        if rows and box[0] > row[2] and shared > stack[0].height / 2:
            rows[-1].append(stack)
            row = union([row, box])
        else:
            rows.append([stack])
            row = box
    return rows


def _joined(row: list[_Cell], rules: Rules) -> list[Piece]:
    """Return a row's cells on one line, or its pieces as they are if it may be no row."""
    tall = [cell for cell in row if len(cell) > 1]
    figures = [cell[0] for cell in row if FIGURE.fullmatch(cell[0].text)]
    is_row = len(row) > 2 or (len(row) == 2 and figures)
    # A cell that begins at the top beside a tall one shows that the file has them cell by cell.
    is_top_aligned = len(tall) < len(row) and all(c[0].is_level_with(row[0][0]) for c in row)
    if not (tall and is_row and (is_top_aligned or all(_wraps(cell, rules) for cell in tall))):
        return [piece for cell in row for piece in cell]
    top = max((cell[0] for cell in row), key=lambda piece: piece.top)
    cells = []
    for cell in row:
        left, _, right, _ = union(piece.box for piece in cell)
        text = "\n".join(piece.text for piece in cell)
        cells.append(Piece(text, left, top.bottom, right, top.top))
    return cells


def _wraps(cell: _Cell, rules: Rules) -> bool:
    return all(b.text[:1].islower() or _has_wall(a, b, rules) for a, b in pairwise(cell))


def _has_wall(above: Piece, below: Piece, rules: Rules) -> bool:
    """Whether one rule runs down beside two lines."""
    left, bottom, right, top = union([above.box, below.box])
    walls = rules.walls.at((left - _MAX_PADDING, bottom, right + _MAX_PADDING, top))
    return any(w[1] < centre(below.box)[1] and centre(above.box)[1] < w[3] for w in walls)
