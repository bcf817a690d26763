"""A number that prints with its unit, such as 15% or €9.00, and is otherwise a number."""

import re
from typing import Any


class Quantity:
    """What `quantity` mixes into an `int` or a `float`. Arithmetic gives a plain number."""

    text: str
    """How it prints. If this is empty, it prints as the plain number does."""
    number_format: str
    """Its format in a workbook."""

    @property
    def number(self) -> float:
        assert isinstance(self, int | float)
        return int(self) if isinstance(self, int) else float(self)

    def __str__(self) -> str:
        return self.text or str(self.number)

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        """It equals its text too, so that a condition can say `rate == "15%"`."""
        if self.text and isinstance(other, str):
            return self.text == other
        return self.number == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.number)


class _Whole(Quantity, int):
    pass


class _Fractional(Quantity, float):
    pass


def quantity(number: float, text: str, number_format: str) -> Quantity:
    """Return a number that prints as `text`."""
    made = _Whole(number) if isinstance(number, int) else _Fractional(number)
    made.text = text
    made.number_format = number_format
    return made


def unit_in(text: str) -> str:
    """Return what a number's text has besides digits, separators and signs."""
    return re.sub(r"[\d\s.,()+\u2212-]", "", text)


def plain(value: Any) -> Any:
    """Copy a JSON value with only the built-in types, which is all that `marshal` takes."""
    match value:
        case Quantity():
            return value.number
        case str():
            return str(value)
        case list():
            return [plain(item) for item in value]
        case dict():
            return {name: plain(member) for name, member in value.items()}
    return value
