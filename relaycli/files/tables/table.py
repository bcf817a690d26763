"""Reading CSV and similar tables. The header is the first line that names the variables."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES
from relaycli.files.tables.columns import Columns

LINES_SEARCHED = 30
"""How far down a header may stand."""

_DELIMITERS = ",;\t|"
# With one column nothing is a separator, and spreadsheets leave the others unquoted.
_NO_DELIMITER = "\x1f"


class Header(NamedTuple):
    """One way to read a line as the table's header."""

    line: int
    """How many lines stand above it."""
    end: int
    """How many stand above the first row. A quoted heading may hold a line break."""
    delimiter: str
    cells: list[str]
    is_padded: bool
    """Whether a space follows each separator."""

    @property
    def width(self) -> int:
        """How many of the cells are not empty."""
        return sum(map(bool, self.cells))

    @property
    def headings(self) -> list[str]:
        """The cells, with a name for each that is blank."""
        return [cell.strip() or f"column_{at}" for at, cell in enumerate(self.cells, 1)]


def header_candidates(lines: Sequence[str]) -> Iterator[Header]:
    """Yield each line as a header under each separator, with the most cells first."""
    for number, line in enumerate(lines):
        candidates = []
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                reader = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
                cells, end = next(reader), number + reader.line_num
                padded = line.count(f"{delimiter} ") == line.count(delimiter) > 0
                separator = delimiter if len(cells) > 1 else _NO_DELIMITER
                candidates.append(Header(number, end, separator, cells, padded))
        yield from sorted(candidates, key=lambda candidate: -len(candidate.cells))


def find_header(lines: Sequence[str], columns: Columns, name: str) -> Header | None:
    """Find the header among a file's first lines."""
    return choose_header(list(header_candidates(lines)), columns, name)


def choose_header(candidates: Sequence[Header], columns: Columns, name: str) -> Header | None:
    """Return the candidate that names the variables. Raise `UsageError` if it is ambiguous."""
    fitting = [h for h in candidates if not columns.lacking([*map(columns.name_for, h.cells)])]
    if not fitting:
        return None
    header = fitting[0]
    if len(header.cells) == 1:
        if wide := next((other for other in fitting if len(other.cells) > 1), None):
            raise UsageError(
                f"{name}: line {header.line + 1} or line {wide.line + 1} could be the header."
                " Remove the title above it, or put the cell in quotes."
            )
    elif any(_is_row_above(candidate, header) for candidate in candidates):
        # Then this is a row that happens to hold the word, or a title cannot be told from a row.
        raise UsageError(
            f"{name}: line {header.line + 1} names the recipe's variables, but the line above it"
            " has as many cells. Rename a column, or put a blank line under the title."
        )
    return header


def _is_row_above(candidate: Header, header: Header) -> bool:
    adjoins = candidate.end == header.line and candidate.delimiter == header.delimiter
    return adjoins and candidate.width >= max(header.width, 2)


def missing_header(candidates: Iterable[Header], columns: Columns, name: str) -> UsageError:
    """Build the error for a table with no usable header, quoting the likeliest line."""

    def likeness(header: Header) -> tuple[int, bool]:
        matches = sum(columns.is_used(columns.name_for(cell)) for cell in header.cells)
        return matches, header.width > 1

    best = max((h for h in candidates if h.cells), key=likeness, default=None)
    names = [columns.name_for(cell) for cell in best.cells if cell] if best else []
    return columns.missing_error(names, name)


def table_rows(
    lines: Iterator[str], header: Header, columns: Columns, name: str
) -> Iterator[JsonObject]:
    """Read the rows in `lines`, which start below the header. Cells stay text."""
    csv.field_size_limit(MAX_INPUT_BYTES)
    names = columns.names_for(header.headings, f"{name}:{header.line + 1}")
    reader = csv.reader(
        lines, strict=True, delimiter=header.delimiter, skipinitialspace=header.is_padded
    )
    is_tsv = header.delimiter == "\t" or (
        len(names) == 1 and name.lower().endswith((".tsv", ".tab"))
    )
    while True:
        where = f"{name}:{header.end + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            advice = "A cell that contains a quote must be in quotes, with that one doubled."
            raise UsageError(f"{where}: the row is malformed ({error}). {advice}") from None
        if cells is None:
            return
        if is_tsv:
            _check_stray_quotes(cells, len(names), where)
        is_header_again = len(cells) > 1 and cells == header.cells
        if any(map(str.strip, cells)) and not is_header_again:
            yield _row(cells, names, header, columns, where)


def _check_stray_quotes(cells: list[str], width: int, where: str) -> None:
    """Raise `UsageError` if two stray quotes in unquoted TSV have joined the rows between them."""
    joined = next((cell for cell in cells if "\n" in cell), None)
    if not joined:
        return
    lines = "\t".join(cells).split("\n")
    filled = [line for line in lines if line.strip()]
    are_rows = len(filled) > 1 and all(line.count("\t") == width - 1 for line in filled)
    if are_rows and (width > 1 or joined[-1].isdigit()):
        raise UsageError(
            f"{where}: a quote opens here and closes {len(lines) - 1} lines on, and each of those"
            " lines also reads as a row. Save the file as CSV, or double the quotes."
        )


def _row(
    cells: list[str], names: list[str], header: Header, columns: Columns, where: str
) -> JsonObject:
    if any(map(str.strip, cells[len(names) :])):
        raise UsageError(
            f"{where}: the row has {len(cells)} cells, and the header {len(names)}. "
            f"Put a cell that contains {header.delimiter!r} in quotes."
        )
    if absent := [name for name in names[len(cells) :] if columns.is_required(name)]:
        raise UsageError(f"{where}: the row ends before its '{absent[0]}' cell")
    padded = [*cells, *[""] * (len(names) - len(cells))]
    named = zip(names, padded, header.cells, strict=False)
    return {name: cell for name, cell, heading in named if heading.strip() or cell}
