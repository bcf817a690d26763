"""An earlier run's output, matched to today's rows.

Lines are matched by their input cells, since either file may have been sorted or edited.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.plumbing.jsontext import parse_json, well_formed
from relaycli.core.plumbing.quantity import plain
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.spool import SpooledList
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.spooled import Rows
from relaycli.runs.output import delimited
from relaycli.runs.output.fields import has_new_field
from relaycli.runs.output.formats import binary_table
from relaycli.runs.output.layout import Layout, Line
from relaycli.runs.output.origins import Origins
from relaycli.runs.output.outcomes import JsonLayout, RowAnswer

_FRACTION = re.compile(r"-?\d+\.\d+(?:[eE][+-]?\d+)?|-?\d+[eE][+-]\d+")
_ZERO_PADDED = re.compile(r"0+(\d+)")
_TIME_WITH_FRACTION = re.compile(r"((?:\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d)\.\d+")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d .{8,18}[+-]\d\d:\d\d")
_OWN_JSON_KEYS = ("row", "input", "output", "error", "skipped")
"""Those that a JSON line with no answer may have."""


class EarlierOutput(HoldsResources):
    """An output file, read back. It is a table with this `layout`, or else JSON Lines.

    `must_know_changes` makes it an error if a row's input could have changed unseen.
    """

    def __init__(
        self,
        path: Path,
        rows: Rows,
        inputs: Sequence[str],
        layout: Layout | None,
        origins: Origins,
        *,
        must_know_changes: bool = True,
    ) -> None:
        if not path.is_file():
            raise UsageError(f"There is no {path} to take the failed rows from")
        self.names: dict[str, None] = {}
        """The file's columns."""
        self.answered: set[int] = set()
        """The numbers of the rows that need no new run."""
        self.left_out: set[int] = set()
        """The numbers of the rows whose lines stay as they are, whatever they say."""
        self._must_know_changes = must_know_changes
        self._path = path
        self._layout = layout
        self._reader = layout or JsonLayout(origins.schema is not None)
        self._origins = origins
        self._is_unchanged = origins.compare()
        self._shows_all_input = False
        self._lines: SpooledList[Line] = SpooledList()
        self._places: dict[int, list[int]] = {}
        self._unmatched: list[int] = []
        with self._opening():
            self._resources.callback(self._lines.close)
            for line in self._read():
                self._lines.append(line)
                self.names.update(dict.fromkeys(self._cells(line)))
            self._lacks_a_field = self._has_new_field()
            self._match(rows, inputs)

    def lines_of(self, row: int) -> list[Line]:
        return [self._lines[place] for place in self._places.get(row, ())]

    def kept_lines_of(self, row: int) -> list[Line]:
        """Return the lines of a row that was not run. An outdated answer gets an error."""
        if row in self.answered or row in self.left_out:
            return self.lines_of(row)
        return [self._as_outdated(line) for line in self.lines_of(row)]

    def lines_despite(self, row: int, error: ModelInvocationError) -> list[Line]:
        """Return a row's earlier answer with the error of its new run, if that left nothing."""
        if row not in self.answered or error.partial_output is not None:
            return []
        return [self._with_error(line, error) for line in self.lines_of(row)]

    def answer_of(self, row: int) -> RowAnswer | None:
        """Return what the new output will say of a row that was not run."""
        return self._reader.answer_in(self.kept_lines_of(row))

    def columns_of(self, row: int, layout: Layout) -> list[Line]:
        """Return a row's lines as those of a table, each with the whole answer as `output`."""
        lines = self.lines_of(row)
        answer = self._reader.answer_in(lines)
        if answer is None:
            return lines if self._layout else []
        if self._layout is None:
            lines = [self._extra_cells(lines[0]) | line for line in layout.answer_lines(answer)]
        return [{"output": answer.value} | line for line in lines]

    def kept_unmatched(self) -> Iterator[Line]:
        """Like `kept_lines_of`, for the lines that belong to none of today's rows."""
        for line in self._unmatched_lines():
            yield self._as_outdated(line) if self._lacks_a_field else line

    def extra_cells_of(self, row: int) -> Line:
        """Return the cells of a failed row that relay does not write."""
        lines = [line for line in self.lines_of(row) if self._layout or "error" in line]
        if not lines:
            return {}
        # What differs between a row's lines is about their items, which may now be others.
        cells = self._extra_cells(lines[0]).items()
        return {name: cell for name, cell in cells if all(each.get(name) == cell for each in lines)}

    def needs_backup(self, *, is_edited: bool, keep_unmatched: bool) -> bool:
        """Whether the file has answers or edits that the new output will lack."""
        if self._path.suffix.lower() == ".xlsx":
            from relaycli.runs.output.workbook import is_saved_by_relay

            if not is_saved_by_relay(self._path):
                return True
        added = (cell for line in self._lines for cell in self._extra_cells(line).values())
        if self._layout and any(cell_text(cell).startswith("=") for cell in added):
            return True  # A formula is written back as text.
        dropped = () if keep_unmatched else self._unmatched_lines()
        if any(
            self._is_answer(line) or any(map(cell_text, self._extra_cells(line).values()))
            for line in dropped
        ):
            return True
        if not is_edited:
            return False
        redone = self._places.keys() - self.left_out
        return any(self._has_answer_cells(line) for row in redone for line in self.lines_of(row))

    def count_unmatched_answers(self) -> int:
        return sum(map(self._is_answer, self._unmatched_lines()))

    def _unmatched_lines(self) -> Iterator[Line]:
        return (self._lines[place] for place in self._unmatched)

    def _as_outdated(self, line: Line) -> Line:
        if not self._is_answer(line):
            return line
        error = ModelInvocationError("ABORTED", "The answer is outdated, and the row was not run")
        return self._with_error(line, error)

    def _with_error(self, line: Line, error: ModelInvocationError) -> Line:
        if self._layout:
            return self._layout.failed(line, error.summary)
        own = {name: line[name] for name in _OWN_JSON_KEYS if name in line}
        return own | {"error": error.to_json()}

    def _extra_cells(self, line: Line) -> Line:
        own = self._layout.names if self._layout else _OWN_JSON_KEYS
        return {name: cell for name, cell in line.items() if name not in own}

    def _read(self) -> Iterable[Line]:
        if self._layout is None:
            return self._json_lines()
        lines = (binary_table(self._path) or delimited).read_lines(self._path)
        return (line for line in lines if any(map(cell_text, line.values())))

    def _json_lines(self) -> Iterator[Line]:
        with self._path.open("rb") as file:
            for number, text in enumerate(file, 1):
                line = None
                with suppress(ValueError):
                    line = parse_json(text.decode("utf-8-sig"))
                if isinstance(line, dict) and isinstance(line.get("input"), dict):
                    yield line
                elif text.strip():
                    raise UsageError(f"{self._path}:{number}: this is no line of relay's output")

    def _cells(self, line: Line) -> Mapping[str, object]:
        cells = line if self._layout else line["input"]
        assert isinstance(cells, dict)
        return cells

    def _is_answer(self, line: Line) -> bool:
        layout = self._layout
        if layout is None:
            return "outputText" in line and "error" not in line
        # An exploded array may have had no items.
        is_filled = self._has_answer_cells(line) or layout.is_exploded
        return is_filled and not cell_text(line.get(layout.error)).strip()

    def _is_current(self, row: int, places: list[int]) -> bool:
        """Whether these lines answer the row as it is today, in all of today's fields."""
        lines = [self._lines[place] for place in places]
        if self._lacks_a_field or not all(map(self._is_answer, lines)):
            return False
        if self._is_unchanged is not None:
            return self._is_unchanged.get(row, self._shows_all_input)
        if self._must_know_changes and not self._shows_all_input:
            raise UsageError(
                f"{self._path} does not show all that the model read, and the cache has no record"
                " of it, so a changed row would keep its old answer. Run all rows: those that are"
                " unchanged come from the cache."
            )
        return self._shows_all_input

    def _has_new_field(self) -> bool:
        """Whether the recipe has gained a step or a property since the file was written."""
        if self._layout:
            return any(name not in self.names for name in self._layout.answers)
        if self._origins.schema is None:
            return False
        # An answer that was given with no schema has none of the fields.
        answers = (line.get("output", {}) for line in self._lines if self._is_answer(line))
        return has_new_field(self._origins.schema, self._origins.recorded_schema, answers)

    def _has_answer_cells(self, line: Line) -> bool:
        names = self._layout.answers if self._layout else ["outputText", "output"]
        return any(cell_text(line.get(name)) for name in names)

    def _check_columns(self, layout: Layout) -> None:
        if layout.error not in self.names:
            raise UsageError(
                f"The first line of {self._path} has no column '{layout.error}' to show what failed"
            )
        absent = [name for name in layout.answers if name not in self.names]
        others = {name.partition(".")[0]: name for name in self.names if name not in layout.names}
        for name in absent:
            if other := others.get(name.partition(".")[0]):
                raise UsageError(
                    f"{self._path} has the column '{other}' where this run would write '{name}'."
                    " Explode the same array as before, if any."
                )
        if absent == layout.answers:
            raise UsageError(f"{self._path} has no column '{absent[0]}' for the answers")

    def _no_match(self, rows: Rows, shared: Sequence[str]) -> UsageError:
        message = f"No line of {self._path} has the cells of one of these rows"
        for name in shared:
            cell = self._cells(self._lines[0]).get(name)
            if _comparable(cell) not in (_comparable(row.get(name)) for row in rows):
                return UsageError(f"{message}: no row has {cell_text(cell)[:40]!r} as its '{name}'")
        return UsageError(message)

    def _match(self, rows: Rows, inputs: Sequence[str]) -> None:
        shared = [name for name in inputs if name in self.names]
        if not self._lines:
            return
        if self._layout:
            self._check_columns(self._layout)
        shows_cells = set(shared).issuperset(self._origins.read_columns)
        self._shows_all_input = shows_cells and not self._origins.has_attachments
        places, numbers = defaultdict(list), defaultdict(list)
        as_written = self._layout.abridged if self._layout else dict
        for place, line in enumerate(self._lines):
            places[_key(as_written(self._cells(line)), shared)].append(place)
        for number, cells in enumerate(rows, 1):
            key = _key(as_written(cells), shared)
            if key not in places:  # The file may have its numbers without their units.
                key = _key(as_written(plain(cells)), shared)
            texts = cell_text(list(map(cell_text, cells.values())))
            numbers[key].append((number, hash(texts)))
        if not shared:
            raise self._no_match(rows, shared)
        for key, alike in numbers.items():
            self._assign(alike, places.pop(key, []))
        self._unmatched = sorted(self._unmatched + [p for rest in places.values() for p in rest])
        if not self._places and self.count_unmatched_answers():
            raise self._no_match(rows, shared)

    def _assign(self, rows: list[tuple[int, int]], places: list[int]) -> None:
        """Share out the lines among rows that look alike in the file."""
        numbers = [number for number, _ in rows]
        shares = [[place] for place in places]
        if self._layout and self._layout.is_exploded and places:
            if len(rows) > 1 and any(self._is_answer(self._lines[place]) for place in places):
                raise self._ambiguous(numbers)
            shares = [places] if len(rows) == 1 else shares
        differ = len({whole for _, whole in rows}) > 1
        if differ and shares and len(shares) != len(rows):
            raise self._ambiguous(numbers)
        written = {cell_text(self._lines[place].get("row")): place for place in places}
        has_row_numbers = len(places) == len(rows) and written.keys() == set(map(str, numbers))
        is_numbered = self._layout is None and has_row_numbers
        if is_numbered:
            shares = [[written[str(number)]] for number in numbers]
        elif differ and len({self._is_answer(self._lines[place]) for place in places}) > 1:
            raise self._ambiguous(numbers)  # The file may have been sorted since.
        for number, share in zip(numbers, shares, strict=False):
            self._places[number] = share
            if self._is_current(number, share):
                self.answered.add(number)
        if differ and not is_numbered and len({n in self.answered for n in numbers}) > 1:
            raise self._ambiguous(numbers)  # Any of the lines may be the changed row's.
        self._unmatched += [place for share in shares[len(rows) :] for place in share]

    def _ambiguous(self, numbers: list[int]) -> UsageError:
        return UsageError(
            f"Rows {numbers[0]} and {numbers[1]} look the same in {self._path}, so their lines"
            " cannot be told apart. Run all rows: those that are unchanged come from the cache."
        )


def _key(cells: Mapping[str, object], names: Iterable[str]) -> bytes:
    texts = "\0".join(_comparable(cells.get(name)) for name in names)
    return hashlib.blake2b(well_formed(texts).encode(), digest_size=16).digest()


def _comparable(cell: object) -> str:
    """Normalize a cell, dropping what a table's format or a spreadsheet's saving may change."""
    text = " ".join(cell_text(cell).lstrip("'").split())
    if found := _ZERO_PADDED.fullmatch(text) or _TIME_WITH_FRACTION.fullmatch(text):
        return found[1]
    if _FRACTION.fullmatch(text):
        return f"{float(text):.14g}"
    if _INSTANT.fullmatch(text):
        with suppress(ValueError):
            return str(datetime.fromisoformat(text).timestamp())
    return text.lower() if text in ("TRUE", "FALSE") else text
