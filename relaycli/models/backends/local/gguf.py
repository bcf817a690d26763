"""Reading the settings at the head of a GGUF file."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from relaycli.core.errors import ModelInvocationError

_MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
# The `struct` formats of the other types, by their numbers.
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LONGEST_STRING = 1 << 24


def read_settings(path: Path) -> dict[str, Any]:
    """Return a file's settings by name."""
    with path.open("rb") as file:
        try:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError
            _version, _tensors, settings = _unpack(file, "IQQ")
            return dict(_setting(file) for _ in range(settings))
        except (ValueError, KeyError, struct.error):
            message = f"{path} is not a GGUF file, or only the beginning of one."
            raise ModelInvocationError("INVALID_REQUEST", message) from None


def _setting(file: BinaryIO) -> tuple[str, Any]:
    name = _value(file, _STRING)
    (kind,) = _unpack(file, "I")
    return name, _value(file, kind)


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        (length,) = _unpack(file, "Q")
        if length > _LONGEST_STRING:
            raise ValueError
        return file.read(length).decode(errors="replace")
    if kind == _ARRAY:
        item_kind, length = _unpack(file, "IQ")
        return [_value(file, item_kind) for _ in range(length)]
    return _unpack(file, _NUMBERS[kind])[0]


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))
