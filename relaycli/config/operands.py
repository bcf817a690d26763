"""A cell as a condition sees it: its own text, which compares and counts as its value."""

import operator
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.plumbing.quantity import plain
from relaycli.core.plumbing.text import one_line
from relaycli.files.tables.column_types import BOOLEANS, Unreadable, Value, value_of

_Operation = Callable[[Any, Any], Any]
_YEAR_FIRST = re.compile(r"\d{4}(-|$)")


class CellError(ValueError):
    """A cell does not hold what a condition needs of it."""


def operand(name: str, cell: object) -> object:
    """Return a cell for use in a condition. A list or an object stays as it is."""
    if cell is not None and not isinstance(cell, str | int | float):
        return cell
    made = Operand("" if cell is None else as_text(cell))
    made.column = name
    made.is_from_text = isinstance(cell, str)
    made.typed = value_of(cell) if isinstance(cell, str) else plain(cell)
    return made


def operands(cells: Mapping[str, object]) -> dict[str, object]:
    """Return a row's cells for use in a condition."""
    return {name: operand(name, cell) for name, cell in cells.items()}


def _ordering(compare: _Operation) -> Callable[["Operand", object], Any]:
    def method(cell: "Operand", other: object) -> Any:
        if not isinstance(other, str | int | float):
            return NotImplemented
        return compare(*_in_one_order(cell, other))

    return method


def _arithmetic(operate: _Operation) -> Callable[["Operand", object], Any]:
    return lambda cell, other: operate(cell.number(), as_number(other))


def _reflected(operate: _Operation) -> Callable[["Operand", object], Any]:
    def method(cell: "Operand", other: object) -> Any:
        if isinstance(other, str) and operate is not operator.mul:
            return NotImplemented  # As in `'no. ' + cell`, which is about text.
        return operate(other, cell.number())

    return method


class Operand(str):
    """Made by `operand`. Searching, slicing and a text's methods work on its text."""

    column: str
    typed: Value
    is_from_text: bool
    """False for a workbook's or JSON's number, which has no spelling of its own."""

    def number(self) -> float:
        if not isinstance(self.typed, int | float):
            raise self.error("is not a number")
        return self.typed

    def known_value(self) -> Value:
        """Return its value, unless that could be either of two numbers."""
        if isinstance(self.typed, Unreadable) and self.typed.is_ambiguous:
            raise self.error(self.typed.reason)
        return self.typed

    def error(self, problem: str) -> CellError:
        if self.typed is None:
            return CellError(f"'{self.column}' is blank")
        if isinstance(self.typed, Unreadable):
            problem = self.typed.reason
        return CellError(f"'{self.column}' is '{one_line(str(self), 60)}', which {problem}")

    def __bool__(self) -> bool:
        return self.typed is not None and self.typed != 0

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Operand):
            return _equals_cell(self, other)
        if isinstance(other, str):
            return _equals_text(self, other)
        return _are_equal(self.known_value(), other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self) if self.is_from_text else self.typed)

    def __add__(self, other: object) -> Any:
        if isinstance(other, Operand):
            is_sum = _is_numeric(self) or _is_numeric(other)
        else:
            is_sum = not isinstance(other, str)
        return self.number() + as_number(other) if is_sum else f"{self}{other}"

    def __neg__(self) -> float:
        return -self.number()

    def __pos__(self) -> float:
        return self.number()

    def __float__(self) -> float:
        return float(self.number())

    def __index__(self) -> int:
        return int(self.number())

    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)
    __radd__ = _reflected(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul), _reflected(operator.mul)
    __mod__, __rmod__ = _arithmetic(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow), _reflected(operator.pow)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _reflected(operator.floordiv)


def as_number(value: Any) -> Any:
    """Return a cell's number, or any other value as it is. Raises `CellError`."""
    return value.number() if isinstance(value, Operand) else value


def _is_numeric(cell: Operand) -> bool:
    return isinstance(cell.typed, int | float | Unreadable)


def _equals_cell(cell: Operand, other: Operand) -> bool:
    if str(cell) == str(other):
        return True
    if isinstance(cell.typed, str) or isinstance(cell.known_value(), Unreadable):
        return False
    if _is_numeric(cell) and (_has_zeros(cell) or _has_zeros(other)):
        return False
    return _are_equal(cell.typed, other.known_value())


def _has_zeros(text: str) -> bool:
    """Whether a number is written as a code, such as 007, which is not the code 7."""
    return bool(re.match(r"\s*0\d", text))


def _equals_text(cell: Operand, text: str) -> bool:
    """A text in quotes is compared with the cell's own, if a workbook would keep that too."""
    if str(cell) == text:
        return True
    if isinstance(cell.typed, bool):
        return str(cell).lower() in BOOLEANS and BOOLEANS.get(text.lower()) is cell.typed
    if cell.typed is None:
        return not text
    if cell.is_from_text and not isinstance(cell.typed, datetime | timedelta):
        return False
    return not (_is_numeric(cell) and _has_zeros(text)) and _are_equal(cell.typed, value_of(text))


def _are_equal(one: object, other: object) -> bool:
    one, other = _aligned(one, other)
    return bool(one == other)


def _aligned(one: Any, other: Any) -> tuple[Any, Any]:
    """Drop what two values should not differ by: a float's noise, or a zone that one lacks."""
    if isinstance(one, float) and isinstance(other, int | float):
        return _shown(one), _shown(other)
    if isinstance(one, int) and isinstance(other, float):
        return one, _shown(other)
    if not isinstance(one, datetime) or not isinstance(other, datetime):
        return one, other
    if one.tzinfo and other.tzinfo:
        return one, other
    return one.replace(tzinfo=None), other.replace(tzinfo=None)


def _shown(number: float) -> float:
    """Round a fraction to a spreadsheet's 15 digits, so that 0.1 + 0.2 is 0.3."""
    return float(f"{number:.15g}") if number % 1 else number


def _in_one_order(cell: Operand, other: str | float) -> tuple[Any, Any]:
    """Return two values of one type. Raises `CellError` if there is no order between them."""
    given = other if isinstance(other, Operand) else operand("", other)
    assert isinstance(given, Operand)
    cells = [each for each in (cell, given) if each.column]
    for each in cells:
        if each.typed is None or isinstance(each.typed, Unreadable):
            raise each.error("")
    for kind in (int | float, datetime, timedelta):
        if isinstance(cell.typed, kind) and isinstance(given.typed, kind):
            return _aligned(cell.typed, given.typed)
    texts = str(cell).strip(), str(given).strip()
    # As text, 2026-03 is rightly before 2026-04-01, but 10 kg is before 9 kg.
    if all(map(_YEAR_FIRST.match, texts)) and not any(map(_is_numeric, cells)):
        return texts
    if not any(_has_amount(each) for each in (cell, given)):
        return texts
    wrong = next((each for each in cells if isinstance(each.typed, str)), cell)
    if wrong is cell and isinstance(other, int | float):
        raise wrong.error("is not a number")
    shown = one_line(str(given if wrong is cell else cell), 60)
    raise wrong.error(
        f"cannot be ordered against '{shown}'. Both must be numbers, or dates as in 2026-03-01"
    )


def _has_amount(cell: Operand) -> bool:
    if isinstance(cell.typed, bool) and cell.is_from_text:
        return False
    return not isinstance(cell.typed, str) or cell.typed[0].isdigit()
