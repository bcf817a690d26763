"""anydoc's Markdown, and mending the tables in it."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from relaycli.files.documents.conversion import UnreadableError
from relaycli.files.documents.shown_numbers import with_whole_value

_CELL_EDGE = re.compile(r"(?<!\\)\|")

_Rows = list[list[str]]


class RejectedError(ValueError):
    """anydoc takes the file for damaged, or does not know its kind."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"it is damaged, or of a kind that relay does not read ({fault})")
        self.fault = fault


def markdown_of(data: bytes, *, may_have_merges: bool = True) -> str:
    """Convert a file. A cell that is merged over rows is repeated in each."""
    import anydoc

    try:
        text = anydoc.to_markdown_bytes(data, ocr="reject").strip()
        if not may_have_merges or "|  |" not in text:
            return text
        grids = [block.table.grid for block in anydoc.to_document(data).blocks if block.table]
    except anydoc.EncryptedError:
        raise UnreadableError("it is encrypted. Save a copy with no password.") from None
    except anydoc.ResourceLimitError as error:
        raise UnreadableError(f"it is too large to convert ({error})") from None
    except anydoc.ConvertError as error:
        raise RejectedError(str(error)) from None
    return _with_tables_changed(text, lambda rows: _repeat_merged(rows, grids))


def with_whole_values(text: str, unformatted: str) -> str:
    """Unround the numbers that have units, given the same workbook with no number formats."""
    tables = (_rows_of(lines) for is_table, lines in _runs(unformatted) if is_table)

    def unround(rows: _Rows) -> None:
        for row, values in zip(rows, next(tables, []), strict=False):
            if len(row) == len(values):
                row[:] = map(with_whole_value, values, row)

    return _with_tables_changed(text, unround)


def _repeat_merged(rows: _Rows, grids: list[Any]) -> None:
    """Fill in a table from the first of `grids` that has its shape, and drop that grid."""
    for index, grid in enumerate(grids):
        # A table with no header is written under an empty one.
        own = rows if len(rows) == len(grid) else rows[1:]
        if len(own) == len(grid) and all(len(row) == len(grid[0]) for row in own):
            del grids[: index + 1]
            break
    else:
        return
    for row, slots in zip(own, grid, strict=True):
        for column, slot in enumerate(slots):
            if slot.kind == "covered" and slot.origin_col == column and not row[column]:
                row[column] = own[slot.origin_row][column]


def _with_tables_changed(text: str, change: Callable[[_Rows], None]) -> str:
    written = []
    for is_table, lines in _runs(text):
        if is_table:
            rows = _rows_of(lines)
            change(rows)
            for at, (row, before) in enumerate(zip(rows, _rows_of(lines), strict=True)):
                if row != before:
                    lines[at + 1 if at else 0] = f"| {' | '.join(row)} |"
        written += lines
    return "\n".join(written)


def _runs(text: str) -> Iterator[tuple[bool, list[str]]]:
    for is_table, lines in groupby(text.split("\n"), lambda line: line.startswith("|")):
        yield is_table, list(lines)


def _rows_of(lines: list[str]) -> _Rows:
    """Split a table's lines into cells, leaving out the rule under its header."""
    return [
        [cell.strip() for cell in _CELL_EDGE.split(line)[1:-1]] for line in lines[:1] + lines[2:]
    ]
