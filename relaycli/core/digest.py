"""Request digests that agree, byte for byte, with the npm package `@kontourai/relay`.

That package sorts keys into a new JavaScript object and stringifies it. Objects list their
array-index keys first whatever the order of insertion, so this is not RFC 8785.
"""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from json.encoder import encode_basestring

import orjson

from relaycli.core.json_model import JsonModel
from relaycli.core.plumbing.jsontext import join_surrogates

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
    return canonical_digest(_canonical_bytes(value))


def canonical_digest(canonical: bytes) -> str:
    """Return the digest of JSON that is canonical already."""
    return "sha256:" + hashlib.sha256(canonical).hexdigest()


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
    return _serialise(plain)


def _serialise(value: object) -> bytes:
    pieces: list[bytes] = []
    _write(value, pieces.append)
    return b"".join(pieces)


def _write(value: object, write: Callable[[bytes], object]) -> None:
    if isinstance(value, str):
        write(_string(value))
    elif isinstance(value, list | tuple):
        for at, item in enumerate(value):
            write(b"," if at else b"[")
            _write(item, write)
        write(b"]" if value else b"[]")
    elif isinstance(value, dict | Mapping):
        for at, key in enumerate(sorted(value, key=_key_order)):
            write((b",%b:" if at else b"{%b:") % _string(key))
            _write(value[key], write)
        write(b"}" if value else b"{}")
    elif value is None or isinstance(value, bool):
        write(orjson.dumps(value))
    elif isinstance(value, int | float):
        write(_number(value).encode())
    elif isinstance(value, JsonModel):
        _write(value.to_json(), write)
    else:
        raise TypeError(f"{type(value).__name__} is not a JSON value")


def _string(text: str) -> bytes:
    try:
        return orjson.dumps(text)
    except orjson.JSONEncodeError:
        return join_surrogates(encode_basestring(text)).encode(errors="backslashreplace")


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
