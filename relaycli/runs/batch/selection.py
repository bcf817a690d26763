"""Choosing rows by a condition on their cells, and on their lines in the earlier output."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from relaycli.config import templates
from relaycli.config.operands import operands
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import column_named
from relaycli.files.tables.spooled import Rows
from relaycli.runs.output.earlier import EarlierOutput
from relaycli.runs.output.layout import Layout


class Selection(NamedTuple):
    """What a condition says of the rows, by their numbers."""

    left_out: set[int]
    undecided: dict[int, UsageError]
    """Those on which it could not be evaluated. They fail with no call."""


def select_rows(
    expression: str, rows: Rows, layout: Layout, earlier: EarlierOutput | None
) -> Selection:
    """Evaluate a condition on each row. `layout` has the answers' columns. Raises `UsageError`."""
    of_output = [*layout.names, "output", *earlier.names] if earlier else []
    condition = _Condition(expression, [*rows.names, *of_output], layout)
    reads_answer = not condition.columns.isdisjoint(set(of_output) - set(rows.names))
    selection = Selection(set(), {})
    for number, cells in enumerate(rows, 1):
        lines = earlier.columns_of(number, layout) if earlier else []
        try:
            is_chosen = any(condition.holds(line | cells) for line in lines or [{}])
        except Exception as error:  # An expression can raise anything.
            has_answer = any(cell_text(line.get(n)) for line in lines for n in layout.answers)
            is_chosen = has_answer or not reads_answer
            if is_chosen:
                message = advised(Advice.WHERE, f" cannot be evaluated: {error}")
                selection.undecided[number] = UsageError(message)
        if not is_chosen:
            selection.left_out.add(number)
    return selection


def columns_in(expression: str, names: Sequence[str]) -> list[str]:
    """Return those of these columns that a condition may read. Raises `UsageError`."""
    variables = _variables_of(expression)
    if "row" in variables:
        return list(names)
    return [name for name in names if column_named(name.partition(".")[0], variables)]


def _variables_of(expression: str) -> Collection[str]:
    try:
        return templates.variables(templates.condition(expression))
    except ValueError as error:
        raise UsageError(advised(Advice.WHERE, f": {error}")) from None


class _Condition:
    """An expression over these columns. A column `kind.label` is read as `label` in `kind`."""

    def __init__(self, expression: str, names: list[str], layout: Layout) -> None:
        self._expression, self._names = expression, list(dict.fromkeys(names))
        wanted = _variables_of(expression)
        self._sources = {name: self._columns_for(name, layout) for name in sorted(wanted)}
        self.columns = {column for found in self._sources.values() for column in found.values()}

    def holds(self, line: JsonObject) -> bool:
        values: JsonObject = {}
        for name, sources in self._sources.items():
            cells = operands({column: line.get(column) for column in sources.values()})
            for path, column in sources.items():
                _put(values, [name, *path], cells[column])
        return templates.holds(self._expression, values)

    def _columns_for(self, name: str, layout: Layout) -> dict[tuple[str, ...], str]:
        """Return the columns that make up a variable, by their path in it."""
        column = column_named(name, self._names)
        if column:
            return {(): column}
        if name == "row":
            return {(each,): each for each in self._names}
        members = [each for each in self._names if each.startswith(f"{name}.")]
        if members:
            return {tuple(each.split(".")[1:]): each for each in members}
        raise UsageError(advised(Advice.WHERE, ": ", *_unknown(name, self._names, layout.names)))


def _unknown(name: str, known: list[str], of_answers: Iterable[str]) -> list[str]:
    if any(each.partition(".")[0] == name for each in of_answers):
        return [f"'{name}' is a column of the answers, so it needs ", Advice.EARLIER_OUTPUT]
    return [f"there is no column '{name}'. {suggest(name, known)}"]


def _put(holder: JsonObject, path: list[str], value: object) -> None:
    for name in path[:-1]:
        holder = holder.setdefault(name, {})
    holder[path[-1]] = value
