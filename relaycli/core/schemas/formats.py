"""The values of `format` that are checked.

jsonschema checks times and URIs only if optional packages are there, and takes any text with an @
for an address, so those checks are written here.
"""

import re
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from typing import TYPE_CHECKING

from relaycli.core.types import JsonSchema

if TYPE_CHECKING:
    from jsonschema import FormatChecker

EXAMPLES = {
    "date": "2031-12-24",
    "time": "18:30:00+01:00",
    "date-time": "2031-12-24T18:30:00+01:00",
    "email": "name@example.org",
    "uri": "https://example.org/a%20page",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}
"""Shown to the model when it is asked for a repair, and so part of recorded digests."""

# RFC 3339. A leap second is 60.
_DATE = r"\d{4}-\d\d-\d\d"
_HOUR_AND_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_HOUR_AND_MINUTE}:([0-5]\d|60)(\.\d+)?([Zz]|[+-]{_HOUR_AND_MINUTE})"
# RFC 5321, with the letters of any script that RFC 6531 allows.
_LETTER = r"(?:[A-Za-z0-9]|[^\x00-\xa0])"
_ATOM = rf"(?:{_LETTER}|[!#$%&'*+/=?^_`{{|}}~-])++"
_LABEL = rf"{_LETTER}++(?:-++{_LETTER}++)*+"
_EMAIL = rf'({_ATOM}(\.{_ATOM})*|"([^"\\\r\n]|\\.)*")@({_LABEL}(\.{_LABEL})*|\[[\w:.]+\])'
# RFC 3986.
_PLAIN = r"[\w.~!$&'()*+,;=-]|%[0-9A-Fa-f]{2}"
_AUTHORITY = rf"(({_PLAIN}|:)*+@)?(\[[\w:.]+\]|({_PLAIN})*+)(:\d*)?"
_PATH = rf"({_PLAIN}|[:@/])*+"
_QUERY = rf"({_PLAIN}|[:@/?])*+"
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*+"
_URI = rf"{_SCHEME}:(//{_AUTHORITY}(/{_PATH})?|(?!//){_PATH})(\?{_QUERY})?(#{_QUERY})?"
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class ClassSchema(JsonSchema):
    """The JSON Schema of a pydantic class, whose formats are left to the class.

    pydantic writes `date-time` for a `datetime`, but also takes one that has no time zone.
    """


def derived_from(original: JsonSchema, schema: JsonSchema) -> JsonSchema:
    """Return `schema`, with its formats checked only if those of `original` are."""
    return ClassSchema(schema) if isinstance(original, ClassSchema) else schema


@cache
def format_checker() -> "FormatChecker":
    """Return a checker of the formats in `EXAMPLES`, and of no others."""
    from jsonschema import FormatChecker

    checks: dict[str, Callable[[object], bool]] = {
        "date": partial(_starts_with_real_date, _DATE),
        "time": partial(_matches, _TIME),
        "date-time": partial(_starts_with_real_date, f"{_DATE}[Tt]{_TIME}"),
        "email": partial(_matches, _EMAIL),
        "uri": partial(_matches, _URI),
        "uuid": partial(_matches, _UUID),
    }
    checker = FormatChecker(())
    for name, check in checks.items():
        checker.checks(name, raises=ValueError)(check)
    return checker


def _matches(pattern: str, value: object) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(pattern, value, re.ASCII))


def _starts_with_real_date(pattern: str, value: object) -> bool:
    if isinstance(value, str):
        date.fromisoformat(value[:10])
    return _matches(pattern, value)
