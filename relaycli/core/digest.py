"""Request digests that agree, byte for byte, with the npm package `@kontourai/relay`.

That package sorts keys into a new JavaScript object and stringifies it. Objects list their
array-index keys first whatever the order of insertion, so this is not RFC 8785.
"""

import hashlib
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from json.encoder import encode_basestring

import orjson

from relaycli.core.json_model import JsonModel
from relaycli.plumbing.jsontext import join_surrogates

_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_MAX_ARRAY_INDEX = 2**32 - 2
_MAX_EXACT_INTEGER = 2**53

# What may be a fraction, an exponent, an inexact integer or an array index as a key.
_WRITTEN_DIFFERENTLY = re.compile(rb'[0-9](?:[.e][-+0-9]|[0-9]{15}|":)')
# Characters of two UTF-16 units, which JavaScript sorts before some of one.
_SORTED_DIFFERENTLY = re.compile(rb"[\xf0-\xf4]")


def canonical_json(value: object) -> str:
    """Serialise a request, or any JSON value, with its keys in a fixed order."""
    return _canonical_bytes(value).decode()


def invocation_digest(value: object) -> str:
    """`sha256:` and the hex digest of `canonical_json(value)`."""
    return "sha256:" + hashlib.sha256(_canonical_bytes(value)).hexdigest()


def _canonical_bytes(value: object) -> bytes:
    plain = value.to_json() if isinstance(value, JsonModel) else value
    # For most requests orjson writes the same, many times faster.
    try:
        data = orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)
        sorts_alike = data.isascii() or not _SORTED_DIFFERENTLY.search(data)
        if sorts_alike and not _WRITTEN_DIFFERENTLY.search(data):
            return data
    except orjson.JSONEncodeError:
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
