"""Comparing a field of an answer with its gold value, from a column of the cases."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.plumbing.quantity import Quantity
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.evals.scores import ItemCounts
from relaycli.evals.values import Values
from relaycli.files.tables.cells import ErrorCell
from relaycli.files.tables.columns import column_named

_PUNCTUATION = " .!*_`\"'“”()"


class Expectation(NamedTuple):
    """A field of the answer, and the column that has its right value."""

    field: str
    column: str

    @classmethod
    def parse(cls, given: str, columns: Collection[str]) -> "Expectation":
        """Read `FIELD` or `FIELD=COLUMN`."""
        field, _, named = (part.strip() for part in given.partition("="))
        column = column_named(named or field, columns)
        if column is None:
            raise UsageError(
                f"There is no column '{named or field}' to compare '{field}' with. "
                f"{suggest(named or field, columns)} FIELD=COLUMN names one."
            )
        return cls(field, column)

    def applies_to(self, cells: JsonObject) -> bool:
        """Whether a case has a value in this column."""
        cell = cells.get(self.column)
        return cell is not None and not isinstance(cell, ErrorCell) and bool(str(cell).strip())


class GoldField:
    """An expectation bound to one recipe's schema. Raises `UsageError` if that lacks its field.

    With `decimal_comma`, the cases write a half as 0,5 and so a thousand as 1.000.
    """

    def __init__(
        self,
        expectation: Expectation,
        recipe: str,
        schema: JsonSchema | None,
        *,
        decimal_comma: bool = False,
    ) -> None:
        self.expectation = expectation
        shape = Shape(schema or {})
        self._path: list[str] = []
        field_schema, members = shape.resolved(shape.root), shape.properties
        field = expectation.field
        steps = [field] if field in members else field.split(".")
        if not members:  # An answer that is no object is compared whole.
            steps = []
        for step in steps:
            name = column_named(step, members)
            if name is None:
                advice = suggest(step, members)
                form = "\nA field with a column of another name is written FIELD=COLUMN."
                raise UsageError(f"The answer of '{recipe}' has no field '{field}'. {advice}{form}")
            self._path.append(name)
            field_schema = shape.resolved(members[name])
            members = field_schema.get("properties", {})
        if not steps and field_schema.get("type") == "object":
            self._path = field.split(".")
            field_schema = {}
        self._schema = field_schema
        self._values = Values(shape, decimal_comma=decimal_comma)
        self._labels = {self._key(label): as_text(label) for label in field_schema.get("enum", ())}
        self._allowed = set(self._labels.values())

    @property
    def is_whole_answer(self) -> bool:
        return not self._path

    def expected(self, cells: JsonObject) -> str:
        """Return a case's right value as a label. Values that are equal have one label."""
        return self._label(self._gold(cells))

    def given(self, answer: object, cells: JsonObject | None = None) -> str:
        """Return the answer's value as a label. A list whose items all match has the gold label."""
        items = self.items(answer, cells) if cells else None
        if cells and items and items.right == items.given == items.expected:
            return self.expected(cells)
        value = self._value_in(answer)
        if cells and _is_with_unit(value, cells.get(self.expectation.column)):
            return self.expected(cells)
        return self._label(value)

    def items(self, answer: object, cells: JsonObject) -> ItemCounts | None:
        """Count the items of a list, if the field is one."""
        gold, given = self._gold(cells), self._value_in(answer)
        if self._schema.get("type") != "array" or not isinstance(gold, list):
            return None
        if not isinstance(given, list):
            return ItemCounts(0, 0, len(gold)) if gold else None
        right = self._values.count_matches(gold, given, self._schema.get("items"))
        return ItemCounts(right, len(given), len(gold))

    def can_be_given(self, label: str) -> bool:
        """Whether the schema allows an answer with this label."""
        return not self._allowed or label in self._allowed

    def _gold(self, cells: JsonObject) -> object:
        cell = cells[self.expectation.column]
        if isinstance(cell, Quantity):
            cell = cell.text if cell.text in self._allowed else cell.number
        return self._values.typed(cell, self._schema)

    def _value_in(self, answer: object) -> object:
        for name in self._path:
            answer = answer.get(name) if isinstance(answer, dict) else None
        return answer

    def _key(self, value: object) -> Hashable:
        return self._values.key(value, self._schema)

    def _label(self, value: object) -> str:
        return self._labels.setdefault(self._key(value), as_text(value).strip())


def _is_with_unit(answer: object, gold: object) -> bool:
    """Whether an answer is a workbook's gold number, written with its unit."""
    return isinstance(gold, Quantity) and isinstance(answer, str) and gold == answer.strip()


def is_near_miss(expected: str, given: str) -> bool:
    """Whether two labels differ, but only in case or in the punctuation around them."""
    bare_expected, bare_given = (each.strip(_PUNCTUATION).casefold() for each in (expected, given))
    return expected != given and bare_expected == bare_given
