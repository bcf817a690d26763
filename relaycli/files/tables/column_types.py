"""What a cell's text stands for. Where it can be read in two ways, its column decides."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from relaycli.files.tables.numbers import MAX_LENGTH, parse_number, readings

# What spreadsheet programs write for a boolean, by their language.
_TRUE = "true wahr vrai verdadero verdadeiro vero waar sant prawda pravda tosi истина"
_FALSE = "false falsch faux falso onwaar falskt usann fałsz nepravda epätosi ложь"
BOOLEANS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_YES = "yes y ja oui sí sì si sim"
_NO = "no n nein nee nej non não"
_WORDS = BOOLEANS | dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_CLOCK = re.compile(r"(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


class Unreadable(NamedTuple):
    """The value of a cell that should be a number, and cannot be read as one."""

    reason: str
    is_ambiguous: bool = False


Value = bool | int | float | datetime | timedelta | str | Unreadable | None


class TypedText(str):
    """A cell that its column gives another value than its text alone would have."""

    value: Value


def typed_text(text: str, value: Value) -> TypedText:
    """Return a text that stands for `value` in a condition."""
    cell = TypedText(text)
    cell.value = value
    return cell


def parse_boolean(text: str) -> bool | None:
    """Read a word such as `TRUE` or `no`."""
    return _WORDS.get(text.strip().lower())


def value_of(cell: str) -> Value:
    """Return what a cell's text stands for. A blank gives `None`."""
    if isinstance(cell, TypedText):
        return cell.value
    text = cell.strip()
    if not text:
        return None
    if len(text) > MAX_LENGTH:
        return text
    boolean, number = parse_boolean(text), parse_number(text)
    if boolean is not None:
        return boolean
    if number is not None:
        return _int_or_float(number)
    return _time_or_text(text)


def _int_or_float(number: Decimal) -> float:
    return int(number) if number == number.to_integral_value() else float(number)


def _time_or_text(text: str) -> datetime | timedelta | str:
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    clock = _CLOCK.fullmatch(text)
    if not clock:
        return text
    length = timedelta(hours=int(clock[2]), minutes=int(clock[3]), seconds=float(clock[4] or 0))
    return -length if clock[1] else length


class _Form(IntEnum):
    """What one cell shows of its column's type."""

    BLANK = auto()
    TEXT = auto()
    YES = auto()
    NO = auto()
    NUMBER = auto()
    DECIMAL_POINT = auto()
    DECIMAL_COMMA = auto()
    EITHER_MARK = auto()


_NUMBERS = (_Form.NUMBER, _Form.DECIMAL_POINT, _Form.DECIMAL_COMMA, _Form.EITHER_MARK)
_MARKS = {_Form.DECIMAL_POINT, _Form.DECIMAL_COMMA}


def _form(cell: object) -> _Form:
    if cell is None:
        return _Form.BLANK
    if isinstance(cell, bool):
        return _Form.YES if cell else _Form.NO
    if isinstance(cell, int | float):
        return _Form.NUMBER
    if isinstance(cell, str) and len(cell) <= MAX_LENGTH:
        return _form_of_text(cell)
    return _Form.TEXT


@lru_cache(maxsize=4096)
def _form_of_text(text: str) -> _Form:
    if text.isdecimal():
        return _Form.NUMBER
    if not text.strip():
        return _Form.BLANK
    boolean = parse_boolean(text)
    if boolean is not None:
        return _Form.YES if boolean else _Form.NO
    with_point, with_comma = readings(text)
    if with_point is None:
        return _Form.TEXT if with_comma is None else _Form.DECIMAL_COMMA
    if with_comma is None:
        return _Form.DECIMAL_POINT
    return _Form.NUMBER if with_point == with_comma else _Form.EITHER_MARK


class ColumnTypes:
    """Is shown all of a table's rows with `add`. After `settle`, it types any of them."""

    def __init__(self) -> None:
        self._forms: defaultdict[str, Counter[_Form]] = defaultdict(Counter)
        self._marks: dict[str, set[_Form]] = {}
        self._exceptions: dict[str, set[_Form]] = {}
        """For each column, the forms of cell that it reads otherwise than `value_of` does."""

    def add(self, row: Mapping[str, object]) -> None:
        for name, cell in row.items():
            self._forms[name][_form(cell)] += 1

    def settle(self) -> None:
        numeric = {name for name, forms in self._forms.items() if _is_mostly(forms, *_NUMBERS)}
        marks_of_table = {mark for name in numeric for mark in _MARKS & self._forms[name].keys()}
        for name, forms in self._forms.items():
            marks = _MARKS & forms.keys()
            if not marks and len(marks_of_table) == 1:
                marks = marks_of_table
            self._marks[name] = marks
            exceptions = set()
            if _Form.DECIMAL_COMMA in marks:
                exceptions.add(_Form.EITHER_MARK)
            if name in numeric:
                exceptions.add(_Form.TEXT)
            elif _Form.YES not in forms and not _is_mostly(forms, _Form.NO):
                exceptions.add(_Form.NO)  # Among country codes, NO is Norway.
            if exceptions & forms.keys():
                self._exceptions[name] = exceptions

    def apply(self, row: dict[str, object]) -> None:
        """Replace each of a row's texts whose value depends on its column with a `TypedText`."""
        for name, exceptions in self._exceptions.items():
            cell = row.get(name)
            if type(cell) is str and _form(cell) in exceptions:
                row[name] = typed_text(cell, self._value(name, cell))

    def _value(self, name: str, text: str) -> Value:
        if _form(text) is _Form.NO:
            return False if text.strip().lower() == "false" else text
        number = parse_number(text, decimal_comma=True)
        if number is None:
            own = value_of(text)
            return Unreadable("is not a number") if isinstance(own, str) else own
        if _Form.DECIMAL_POINT in self._marks[name]:
            reason = "is ambiguous, since its column has both decimal points and decimal commas"
            return Unreadable(reason, is_ambiguous=True)
        return _int_or_float(number)


def _is_mostly(forms: Counter[_Form], *wanted: _Form) -> bool:
    """Whether at least half of the cells that are not blank have these forms."""
    return 2 * sum(forms[form] for form in wanted) >= forms.total() - forms[_Form.BLANK]
