"""Reading a check's result. Truthiness will not do: `"no"` and `{"pass": False}` are true."""

import re
from collections.abc import Iterator, Mapping

_KEYS = ("pass", "passed", "pass_", "success", "ok", "valid", "is_valid")
_NO = re.compile(r"(?i)\s*((false|fail|failed)\b|no\s*($|[:,.-]))")


def materialised(value: object) -> object:
    """Make a list of an iterator, which is always true. Raises `TypeError` for a function."""
    if callable(value):
        raise TypeError("it gave a function that was never called")
    return list(value) if isinstance(value, Iterator) else value


def passes(verdict: object) -> bool:
    """Whether a check's result says yes. Raises `TypeError` for one that says neither."""
    match verdict := materialised(verdict):
        case Mapping():
            key = next((key for key in _KEYS if key in verdict), None)
            if key is not None:
                return passes(verdict[key])
            if "score" in verdict:
                raise TypeError("it gave a score, and no 'pass'")
            words = (each for each in verdict.values() if isinstance(each, str))
            return passes(list(verdict.values())) and not any(map(_NO.match, words))
        case tuple([first, str()]):
            return passes(first)
        case list() | tuple() | set():
            inner = (each for each in verdict if isinstance(each, bool | Mapping | tuple))
            return any(each is not None for each in verdict) and all(map(passes, inner))
        case str():
            return bool(verdict) and not _NO.match(verdict)
    key = next((key for key in _KEYS if hasattr(verdict, key)), None)
    if key is not None:
        return passes(getattr(verdict, key))
    return bool(verdict)
