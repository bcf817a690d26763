"""Comparing gold values with a model's, by the type of their field."""

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from decimal import MAX_PREC, Context, Decimal
from typing import Any
from unicodedata import normalize

from relaycli.core.plumbing.jsontext import as_text, parse_json
from relaycli.core.schemas.shape import Shape
from relaycli.files.tables.column_types import parse_boolean
from relaycli.files.tables.numbers import parse_number, readings

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_EXACT = Context(prec=MAX_PREC)
_DIGITS_AS_BOOLEANS = {"1": True, "0": False}


def has_decimal_comma(cell: object) -> bool:
    """Whether a cell is a number whose comma can only be a decimal comma."""
    if not isinstance(cell, str):
        return False
    with_point, with_comma = readings(cell)
    return with_point is None and with_comma is not None


class Values:
    """Reads and compares the values of one schema. A method's `schema` is a part of it."""

    def __init__(self, shape: Shape, *, decimal_comma: bool) -> None:
        self._shape = shape
        self._decimal_comma = decimal_comma

    def typed(self, cell: object, schema: object) -> object:
        """Read a cell as a value of its field's type, in the ways that spreadsheets show those."""
        own = self._shape.resolved(schema)
        kind = own.get("type")
        if isinstance(cell, str) and kind in ("array", "object"):
            cell = _parsed(cell, kind)
        if isinstance(cell, list):
            return [self.typed(item, own.get("items")) for item in cell]
        if isinstance(cell, dict):
            return {n: self.typed(v, own.get("properties", {}).get(n)) for n, v in cell.items()}
        if not isinstance(cell, str):
            return [cell] if kind == "array" and cell is not None else cell
        if kind == "boolean":
            boolean = _DIGITS_AS_BOOLEANS.get(cell.strip(), parse_boolean(cell))
            return cell if boolean is None else boolean
        return self._plain_number(cell) if kind in ("number", "integer") else cell

    def key(self, value: object, schema: object) -> Hashable:
        """Return a key that is equal for equal values. Text that looks like a number stays text."""
        own = self._shape.resolved(schema)
        if isinstance(value, list):
            return "list", *sorted(repr(self.key(item, own.get("items"))) for item in value)
        if isinstance(value, dict):
            members = own.get("properties", {})
            return "object", *((n, self.key(value[n], members.get(n))) for n in sorted(value))
        text = normalize("NFC", as_text(value)).strip().casefold()
        if _is_text(own, text) or not _NUMBER.fullmatch(text):
            return text
        # Not a float, in which two long account numbers would be equal.
        return Decimal(text).normalize(_EXACT)

    def count_matches(self, gold: Sequence[object], given: Sequence[object], schema: object) -> int:
        """Return the size of a maximum matching. Objects are compared on the gold one's members."""
        fits, by_members = [], dict[Hashable, list[Hashable]]()
        for right in gold:
            members = frozenset(right) if isinstance(right, dict) else None
            if members not in by_members:
                by_members[members] = [self.key(_only(members, item), schema) for item in given]
            wanted = self.key(right, schema)
            fits.append([at for at, key in enumerate(by_members[members]) if key == wanted])
        partners: dict[int, int] = {}
        return sum(_augment(one, fits, partners, set()) for one in range(len(gold)))

    def _plain_number(self, cell: str) -> str:
        number = parse_number(cell, decimal_comma=self._decimal_comma)
        return cell if number is None else f"{number:f}"


def _only(members: frozenset[str] | None, item: object) -> object:
    if members and isinstance(item, dict):
        return {name: item.get(name) for name in members}
    return item


def _is_text(schema: Mapping[str, Any], text: str) -> bool:
    if kind := schema.get("type"):
        return bool(kind == "string")
    if labels := schema.get("enum"):
        return all(isinstance(label, str) for label in labels)
    return bool(re.match(r"0\d", text))  # A code, such as 02134.


def _parsed(cell: str, kind: object) -> object:
    with suppress(ValueError):
        value = parse_json(cell)
        if isinstance(value, list | dict):
            return value
    return [item.strip() for item in re.split("[,;|]", cell)] if kind == "array" else cell


def _augment(one: int, fits: list[list[int]], partners: dict[int, int], tried: set[int]) -> bool:
    """Match a gold item by an augmenting path: take a free item, or rematch one's partner."""
    free = next((other for other in fits[one] if other not in partners), None)
    if free is not None:
        partners[free] = one
        return True
    for other in fits[one]:
        if other not in tried and fits[partners[other]] != fits[one]:
            tried.add(other)
            if _augment(partners[other], fits, partners, tried):
                partners[other] = one
                return True
    return False
