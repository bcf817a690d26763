"""Matching a schema's patterns, in bounded time. Python's own `re` has no timeout."""

import copy
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Self

from relaycli.core.plumbing.limits import MAX_EVALUATION_SECONDS
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

if TYPE_CHECKING:
    from regex import Pattern

_MAX_REPEATS = 1_000_000
# One answer is checked several times, and must not use up the limit for each.
_timed_out: deque[int] = deque(maxlen=100)


@lru_cache(maxsize=256)
def compiled(pattern: str) -> "Pattern[str] | None":
    """Compile a pattern, in Python's syntax or JavaScript's. Return `None` if it is neither."""
    import regex

    if _expanded_size(pattern) > _MAX_REPEATS:
        return None
    try:
        return regex.compile(_from_javascript(pattern))
    except (regex.error, RecursionError, OverflowError):
        return None


def _expanded_size(pattern: str) -> int:
    """Estimate a pattern's compiled size. `regex` unrolls repeats, so nested counts multiply."""
    groups, last = [0], 0
    for token in re.finditer(r"\{(\d{1,30})[,\d]*\}|\\.|\[(?:\\.|[^\]\\])*\]|.", pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[1]:
            groups[-1] += last * int(token[1])
        else:
            last = groups.pop() if token[0] == ")" and groups[1:] else 1
            groups[-1] += last
    return sum(groups)


def _from_javascript(pattern: str) -> str:
    pattern = re.sub(r"(?<!\\)\\u\{([0-9a-fA-F]{1,6})\}", lambda m: rf"\U{m[1]:0>8}", pattern)
    return re.sub(r"(?<!\\)\\k<(\w+)>", r"(?P=\1)", pattern)


def matches(pattern: str, text: str) -> bool:
    """Search `text`. A pattern that cannot be compiled matches: its tool will check it."""
    usable = compiled(pattern)
    if usable is None:
        return True
    key = hash((pattern, text))
    if key not in _timed_out:
        with suppress(TimeoutError):
            return bool(usable.search(text, timeout=MAX_EVALUATION_SECONDS))
        _timed_out.append(key)
    raise TimeoutError(f"the pattern {pattern!r} ran past the limit of {MAX_EVALUATION_SECONDS} s")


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
    """A pattern that lists the names which the original matches, and prints as the original."""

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
