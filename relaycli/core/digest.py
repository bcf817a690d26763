"""Request digests that agree, byte for byte, with the npm package `@kontourai/relay`.

That package sorts keys into a new JavaScript object and stringifies it. Objects list their
array-index keys first whatever the order of insertion, so this is not RFC 8785.
"""

import hashlib
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from json.encoder import JSONEncoder, encode_basestring

from relaycli.core.jsontext import join_surrogates
from relaycli.core.types import JsonModel

_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_MAX_ARRAY_INDEX = 2**32 - 2
_MAX_EXACT_INTEGER = 2**53

_SORTED = JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
# What may be a fraction, an exponent, an inexact integer or an array index as a key.
_WRITTEN_DIFFERENTLY = re.compile(r'[0-9](?:\.[0-9]|e[+-]|[0-9]{15}|":)')


def canonical_json(value: object) -> str:
    """Serialise a request, or any JSON value, with its keys in a fixed order."""
    return _canonical_bytes(value).decode()


def invocation_digest(value: object) -> str:
    """`sha256:` and the hex digest of `canonical_json(value)`."""
    return "sha256:" + hashlib.sha256(_canonical_bytes(value)).hexdigest()


def _canonical_bytes(value: object) -> bytes:
    plain = value.to_json() if isinstance(value, JsonModel) else value
    # Python's own encoder is several times faster, and for most requests writes the same.
    try:
        text = _SORTED.encode(plain)
        if not _WRITTEN_DIFFERENTLY.search(text) and (text.isascii() or max(text) < "\ud800"):
            return text.encode()
    except (TypeError, ValueError):
        pass
    return join_surrogates(_serialise(plain)).encode(errors="backslashreplace")


def _serialise(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_serialise, value))}]"
    if isinstance(value, dict | Mapping):
        keys = sorted(value, key=_key_order)
        members = [f"{encode_basestring(key)}:{_serialise(value[key])}" for key in keys]
        return f"{{{','.join(members)}}}"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _number(value)
    if isinstance(value, JsonModel):
        return _serialise(value.to_json())
    raise TypeError(f"{type(value).__name__} is not a JSON value")


def _key_order(key: str) -> tuple[float, bytes]:
    if _ARRAY_INDEX.fullmatch(key) and int(key) <= _MAX_ARRAY_INDEX:
        return int(key), b""
    return math.inf, key.encode("utf-16-be", "surrogatepass")


def _number(value: float) -> str:
    """Print a number as JavaScript does, where every number is a double."""
    if abs(value) <= _MAX_EXACT_INTEGER and value == int(value):
        return str(int(value))
    double = float(Decimal(value))  # Unlike float(value), this overflows to infinity.
    if not math.isfinite(double):
        return "null"
    shortest = Decimal(repr(double)).normalize()
    return format(shortest, "f" if 1e-6 <= abs(double) < 1e21 else "e")
