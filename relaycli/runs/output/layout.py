"""Which columns a table of results has, and the lines that an outcome makes in it."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import parse_json, well_formed
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import column_named
from relaycli.files.tables.earlier_results import error_cell
from relaycli.files.tables.spooled import Rows
from relaycli.runs.output.outcomes import RowAnswer, RowOutcome

Line = dict[str, object]
"""A table's cells, by column."""

FILE_LABEL = re.compile(r"\[.{1,80}, [0-9a-f]{8}\]")
"""What stands for a file in a table of results."""
_WHOLE_ANSWER = "output"
_Path = tuple[str, str | None]
"""A property of the answer and, if that is exploded, a property of its item."""


class Layout:
    """The input's columns, then the answer's, then `error`.

    With `explode`, each item of that array makes a line, and its properties are columns. If it
    `abridges`, those lines do not each repeat the whole text of a file. `with_answered_by` adds
    that column.
    """

    def __init__(
        self,
        rows: Rows,
        inputs: Sequence[str],
        schema: JsonSchema | None,
        explode: str | None,
        *,
        abridges: bool = False,
        with_answered_by: bool = False,
    ) -> None:
        self.inputs = list(inputs)
        self.declared_types: dict[str, object] = {}
        """The schema's `type` for each of the answer's columns."""
        self._rows = rows
        self._abridges = abridges and bool(explode)
        self._structured = schema is not None
        self._shape = Shape(schema or {"type": "string"})
        self._has_properties = bool(self._shape.properties)
        properties = self._shape.properties or {_WHOLE_ANSWER: self._shape.root}
        self._exploded = explode and self._array_named(explode, properties)
        self._answers: dict[str, _Path] = {}
        for name, own in properties.items():
            if name != self._exploded:
                self._add_column(name, (name, None), own)
                continue
            item = self._shape.resolved(self._shape.resolved(own).get("items"))
            for member, described in item.get("properties", {}).items():
                self._add_column(f"{name}.{member}", (name, member), described)
            if not item.get("properties"):
                self._add_column(name, (name, None), item)
        self.error = self._unused("error")
        self.answers = list(self._answers)
        self._answered_by = [self._unused("answered_by")] if with_answered_by else []
        self.declared_types |= dict.fromkeys(self._answered_by, "string")
        self.names = [*self.inputs, *self.answers, *self._answered_by, self.error]

    @property
    def is_exploded(self) -> bool:
        return bool(self._exploded)

    def abridged(self, cells: Mapping[str, object]) -> Mapping[str, object]:
        """Return a row's cells, with a short label for its `input` if the layout abridges."""
        text = cell_text(cells.get("input")) if self._abridges else ""
        if not text or FILE_LABEL.fullmatch(text):
            return cells
        digest = hashlib.sha256(well_formed(" ".join(text.lstrip("'").split())).encode())
        return {**cells, "input": f"[text, {digest.hexdigest()[:8]}]"}

    def lines(self, outcome: RowOutcome) -> Iterator[Line]:
        """Yield at least one line, so that no row goes missing."""
        cells = self.abridged(outcome.input)
        inputs = {name: self._rows.typed(name, cells.get(name)) for name in self.inputs}
        if outcome.result:
            inputs |= dict.fromkeys(self._answered_by, outcome.answered_by)
        answer = outcome.answer(structured=self._structured)
        for line in self.answer_lines(answer) if answer else [{}]:
            yield inputs | line

    def answer_lines(self, answer: RowAnswer) -> Iterator[Line]:
        """Yield the cells that an answer fills."""
        for line in self._answer_lines(answer.value):
            yield self.failed(line, answer.error) if answer.error else line

    def answer_in(self, lines: Sequence[Line]) -> RowAnswer | None:
        """Read a row's lines back, with whatever a person has typed into them."""
        error = next(
            filter(None, (cell_text(line.get(self.error)).strip() for line in lines)), None
        )
        if not any(cell_text(line.get(name)) for line in lines for name in self.answers):
            return RowAnswer(None, error) if error else None
        fields: dict[str, object] = {}
        items: list[dict[str | None, object]] = [{} for _ in lines]
        for column, (name, member) in self._answers.items():
            cells = [self._typed(column, line.get(column)) for line in lines]
            fields[name] = cells[0]
            if name == self._exploded:
                for item, cell in zip(items, cells, strict=True):
                    item[member] = cell
        if self._exploded:
            filled = (item for item in items if any(map(cell_text, item.values())))
            fields[self._exploded] = [item.get(None, item) for item in filled]
        return RowAnswer(fields if self._has_properties else fields[_WHOLE_ANSWER], error)

    def failed(self, line: Line, error: str) -> Line:
        """Return a line with this error."""
        filled = [name for name in self.answers if cell_text(line.get(name))]
        return line | {self.error: error_cell(error, filled)}

    def _answer_lines(self, value: object) -> Iterator[Line]:
        fields: dict[str, object] = {_WHOLE_ANSWER: value}
        if self._has_properties:
            fields = {name: member_of(value, name) for name in self._shape.properties}
        if not self._exploded:
            yield self._answer_cells(fields)
            return
        items = fields.get(self._exploded)
        if not isinstance(items, list):
            items = [items]
        for item in items or [None]:
            yield self._answer_cells(fields | {self._exploded: item})

    def _answer_cells(self, fields: Mapping[str, object]) -> Line:
        return {column: self._answer_cell(column, fields) for column in self._answers}

    def _answer_cell(self, column: str, fields: Mapping[str, object]) -> object:
        name, member = self._answers[column]
        value = fields.get(name) if member is None else _members(fields.get(name)).get(member)
        if isinstance(value, float) and self.declared_types[column] == "integer":
            return int(value)  # JSON Schema takes 4.0 for one.
        return value

    def _typed(self, column: str, cell: object) -> object:
        """Undo what a table has made of a value that is no text."""
        if not isinstance(cell, str):
            return cell
        if cell and self.declared_types[column] in ("array", "object", "integer", "number"):
            with suppress(ValueError):
                return parse_json(cell)
        return str(cell) or None

    def _add_column(self, name: str, path: _Path, schema: object) -> None:
        column = self._unused(name)
        self._answers[column] = path
        self.declared_types[column] = self._shape.resolved(schema).get("type")

    def _unused(self, name: str) -> str:
        while name in self.inputs or name in self._answers:
            name = f"answer_{name}"
        return name

    def _array_named(self, wanted: str, properties: Mapping[str, object]) -> str:
        resolved = {name: self._shape.resolved(own) for name, own in properties.items()}
        arrays = [n for n, own in resolved.items() if "items" in own or own.get("type") == "array"]
        if found := column_named(wanted, arrays):
            return found
        raise UsageError(
            f"The schema has no array '{wanted}' to explode. {suggest(wanted, arrays)}"
        )


def member_of(value: object, name: str) -> object:
    """Look up a property. That of a step has a dotted name."""
    if name in (members := _members(value)):
        return members[name]
    step, _, rest = name.partition(".")
    return member_of(members.get(step), rest) if rest else None


def _members(value: object) -> Mapping[str, object]:
    return value if isinstance(value, dict) else {}
