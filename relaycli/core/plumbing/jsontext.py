"""Strict JSON in and out, for text from sources that we do not control."""

import json
import math
import re
from itertools import chain
from typing import Any, NoReturn

import orjson

from relaycli.core.plumbing.limits import MAX_NESTING
from relaycli.core.plumbing.quantity import Quantity

JsonObject = dict[str, Any]

# JSON may hold these raw, but terminals obey some, and many readers split lines at the others.
_UNSAFE_IN_JSON = re.compile(r"[\x80-\x9f\u2028-\u202e\u2066-\u2069]")


def _refuse_number(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a JSON number")


def _finite_float(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _refuse_number(text)


_DECODER = json.JSONDecoder(parse_float=_finite_float, parse_constant=_refuse_number)
_LENIENT_DECODER = json.JSONDecoder(
    parse_float=_finite_float, parse_constant=_refuse_number, strict=False
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def parse_json(data: str | bytes, *, max_nesting: int = MAX_NESTING, lenient: bool = False) -> Any:
    """Parse JSON. Every fault, too deep a nesting included, is a `ValueError`.

    `lenient` allows a raw line break or tab inside a string, as models write them.
    """
    text = data if isinstance(data, str) else data.decode()
    try:
        value = (_LENIENT_DECODER if lenient else _DECODER).decode(text)
        too_deep = text.count("{") + text.count("[") > max_nesting and _depth(value) > max_nesting
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"nested more than {MAX_NESTING} levels deep")
    return value


def _depth(value: object) -> int:
    """How many objects and arrays lie within each other."""
    depth, level = 0, [value]
    while containers := [item for item in filter(None, level) if isinstance(item, (dict, list))]:
        depth += 1
        members = (item.values() if isinstance(item, dict) else item for item in containers)
        level = list(chain.from_iterable(members))
    return depth + (not {dict, list}.isdisjoint(map(type, level)))


def json_bytes(value: object) -> bytes:
    """Compact JSON in UTF-8."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # A lone surrogate has no UTF-8 form, and its backslash escape happens to be valid JSON.
        return _ENCODER.encode(value).encode(errors="backslashreplace")


def well_formed_json(value: object) -> bytes:
    """Compact JSON for a server, which may refuse a lone surrogate. Each becomes U+FFFD."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(_ENCODER.encode(value)).encode()


def json_text(value: object) -> str:
    """Return compact JSON as a string."""
    return json_bytes(value).decode()


def as_text(value: object) -> str:
    """A string as it is, a number with its unit, and any other JSON value as JSON."""
    if isinstance(value, Quantity):
        return value.text or json_text(value.number)
    return value if isinstance(value, str) else json_text(value)


def well_formed(text: str) -> str:
    """Text that can be encoded: each lone surrogate becomes U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def join_surrogates(text: str) -> str:
    """Make one character of two UTF-16 halves that arrived apart. Lone halves stay."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def json_line(value: object) -> bytes:
    """Return one line of JSON Lines that is also safe to print on a terminal."""
    data = json_bytes(value) + b"\n"
    if data.isascii():
        return data
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
