"""Matching a schema's patterns, in bounded time. Python's own `re` may never come back."""

import copy
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Self

from relaycli.core.types import JsonSchema
from relaycli.plumbing.limits import MAX_EVALUATION_SECONDS
from relaycli.schemas.walk import subschemas

if TYPE_CHECKING:
    from regex import Pattern

# The library writes out a repeat's least count when it compiles, so nested counts multiply.
_LEAST_COUNT = re.compile(r"(\)?)\{(\d{1,30})[,}]")
_MAX_REPEATS = 100_000


@lru_cache(maxsize=256)
def compiled(pattern: str) -> "Pattern[str] | None":
    """Compile a pattern, in Python's syntax or JavaScript's. Return `None` if it is neither."""
    import regex

    longest, nested = 1, 1
    for after_group, count in _LEAST_COUNT.findall(pattern):
        if after_group:
            nested *= int(count) or 1
        else:
            longest = max(longest, int(count))
    if longest * nested > _MAX_REPEATS:
        return None
    try:
        return regex.compile(_from_javascript(pattern))
    except (regex.error, RecursionError, OverflowError):
        return None


def _from_javascript(pattern: str) -> str:
    pattern = re.sub(r"(?<!\\)\\u\{([0-9a-fA-F]{1,6})\}", lambda m: rf"\U{m[1]:0>8}", pattern)
    return re.sub(r"(?<!\\)\\k<(\w+)>", r"(?P=\1)", pattern)


def matches(pattern: str, text: str) -> bool:
    """Search `text`. A pattern that cannot be compiled matches: its tool will check it."""
    try:
        usable = compiled(pattern)
        return usable is None or bool(usable.search(text, timeout=MAX_EVALUATION_SECONDS))
    except TimeoutError:
        message = f"the pattern {pattern!r} ran past the limit of {MAX_EVALUATION_SECONDS} s"
        raise TimeoutError(message) from None


def with_names_matched(schema: JsonSchema, value: object) -> JsonSchema:
    """Replace each pattern of `patternProperties` by the names in `value` that it matches.

    jsonschema matches those with `re`, in three keywords.
    """
    schema, names = copy.deepcopy(schema), set(_names_in(value))
    for node in list(subschemas(schema)):
        if patterns := node.get("patternProperties"):
            node["patternProperties"] = {
                _Matched(pattern, names): member for pattern, member in patterns.items()
            }
    return schema


class _Matched(str):
    """A harmless pattern that shows in messages as the one that it stands for."""

    original: str

    def __new__(cls, pattern: str, names: set[str]) -> Self:
        found = [re.escape(name) for name in names if matches(pattern, name)]
        # The comment keeps two patterns apart that match the same names.
        self = super().__new__(cls, rf"\A(?:{'|'.join([*found, '(?!)'])})\Z(?#{hash(pattern)})")
        self.original = pattern
        return self

    def __repr__(self) -> str:
        return repr(self.original)


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from _names_in(member)
