"""Laying out a page's text by position, for forms and tables whose file order would mislead."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from relaycli.files.documents.pdf.pieces import FIGURE, Line, Piece, in_file_order, lines_of

_LONGEST_CELL = 40
_TOTAL_LABEL = re.compile(
    r"(?i)total|sum|tax|vat|mwst|tva|iva|discount|shipping|due|balance|betrag"
)
_LIST_MARK = re.compile(r"\(?(\d{1,2}(\.\d+)*|[a-z]|[ivx]+)[.)]|[•▪●\u2013*-]")


class _Row(NamedTuple):
    """A line with its table's header, if it is in a table, and its cells under that."""

    header: Line
    line: Line
    cells: list[str]
    follows_full_row: bool = False


def in_layout_order(pieces: Sequence[Piece], added: Sequence[Piece]) -> str:
    """Write pieces from top to bottom and left to right. A table keeps its empty cells.

    `added` are those that the page's own text lacks. Columns of prose keep the file's order.
    """
    order = {piece: at for at, piece in enumerate(pieces)}

    def is_prose(row: _Row) -> bool:
        is_labelled = any(p.text.endswith(":") and _is_short(p) for p in row.line[:-1])
        return not (row.header or is_labelled) and all(piece in order for piece in row.line)

    written = []
    for are_prose, group in groupby(_rows(lines_of([*pieces, *added])), is_prose):
        rows = list(group)
        if are_prose and any(sum(not _is_short(p) for p in row.line) > 1 for row in rows):
            block = sorted((piece for row in rows for piece in row.line), key=order.__getitem__)
            written.append(in_file_order(block))
        else:
            written += map(_text_of, rows)
    return "\n".join(written)


def _text_of(row: _Row) -> str:
    if row.header and (len(row.line) > 1 or _hides_a_column(row)):
        return " | ".join(row.cells).replace("\n", " ").strip()
    return "  ".join(piece.text for piece in row.line)


def _is_short(piece: Piece) -> bool:
    return all(len(line) <= _LONGEST_CELL for line in piece.text.split("\n"))


def needs_layout(pieces: Sequence[Piece]) -> bool:
    """Whether, in the file's order, a value could be taken for another label's or column's."""
    lines, order = lines_of(pieces), {piece: at for at, piece in enumerate(pieces)}
    for label, value in (pair for line in lines for pair in pairwise(line)):
        is_pair = label.text.endswith(":") and ":" not in value.text
        follows = pieces[order[label] + 1 : order[label] + 2]
        # What comes next in the file is the next label, so the values were written apart.
        is_apart = order[value] != order[label] + 1 and all(p.text.endswith(":") for p in follows)
        if is_pair and is_apart:
            return True
    if _is_written_by_column(lines, order):
        return True
    rows = (row for row in _rows(lines) if row.header and row.line[0] not in row.header)
    return any(map(_hides_a_column, rows))


def _is_written_by_column(lines: Sequence[Line], order: dict[Piece, int]) -> bool:
    """Whether the file has a table's labels one after another, and its figures elsewhere."""
    for above, below in pairwise(lines):
        if len(above) != len(below) or not any(FIGURE.fullmatch(p.text) for p in below[1:]):
            continue
        if all(order[b] == order[a] + 1 for a, b in zip(above, below, strict=True)):
            return True
    return False


def _rows(lines: Sequence[Line]) -> Iterator[_Row]:
    header: Line = []
    has_full_row = False
    for line, below in zip(lines, [*lines[1:], *lines[-1:]], strict=True):
        cells = _cells_under(header, line)
        if cells is not None:
            yield _Row(header, line, cells, has_full_row)
            has_full_row |= all(cells)
        elif len(line) == 1 and min(len(header), len(below)) > 2 and _cells_under(header, below):
            yield _Row([], line, [])  # A heading within the table.
        else:
            is_item = len(line) == 2 and _LIST_MARK.fullmatch(line[0].text)
            header = line if len(line) > 1 and all(map(_is_short, line)) and not is_item else []
            if header and _is_left_of(below[0], line[0]) and not FIGURE.fullmatch(below[0].text):
                header = [below[0]._replace(text=""), *line]  # The rows' labels have no heading.
            has_full_row = False
            yield _Row(header, line, [piece.text for piece in header or line])


def _is_left_of(piece: Piece, heading: Piece) -> bool:
    return piece.right < heading.left and (piece.wall is None or piece.wall != heading.wall)


def _cells_under(header: Line, line: Line) -> list[str] | None:
    """Put each piece in the column whose heading it overlaps, or else is nearest to."""
    if len(line) > len(header):
        return None
    cells = [""] * len(header)
    walls = [heading.wall for heading in header]
    is_flush_left = abs(line[0].left - header[0].left) < 2
    for piece in line:
        overlaps = [min(h.right, piece.right) - max(h.left, piece.left) for h in header]
        at = overlaps.index(max(overlaps))
        # A figure at the right of its cell may be nearer to the next heading than to its own.
        if is_flush_left and at and piece.right < header[at].left:
            at -= 1
        if piece.wall is not None and piece.wall in walls:
            at = walls.index(piece.wall)
        if cells[at] or sum(overlap > 0 for overlap in overlaps) > 1:
            return None
        cells[at] = piece.text
    return cells


def _hides_a_column(row: _Row) -> bool:
    """Whether a value comes after an empty cell. A labelled sum is clear without it."""
    header, line, cells, follows_full_row = row
    if len(line) == 1 and re.fullmatch(r"\W*\d{1,3}\W*", line[0].text) and len(cells) > 2:
        return False  # A page's number.
    is_ruled = len(cells) > 2 and all(piece.wall is not None for piece in [*header, *line])
    if is_ruled and not cells[0] and not any(map(_TOTAL_LABEL.search, cells)):
        return True
    if len(line) <= 2 and len(cells) > 1 and not FIGURE.fullmatch(line[0].text):
        is_sum = (follows_full_row and _TOTAL_LABEL.search(line[0].text)) or not cells[0]
        if is_sum and len(line[0].text) > 1:
            return False
    after_a_gap = cells[cells.index("") :] if "" in cells else []
    if cells[0] and len(cells) > 2 and all(re.search(r"\w", h.text) for h in header):
        return any(after_a_gap)
    return any(FIGURE.fullmatch(cell) or len(cell) == 1 for cell in after_a_gap)
