"""When two values are the same key of a group, and how a key is shown."""

from contextlib import suppress
from typing import Any

from relaycli.core.plumbing.jsontext import json_text, parse_json
from relaycli.core.plumbing.quantity import Quantity, unit_in
from relaycli.files.tables.column_types import TypedText, typed_text


def key_cell(value: object) -> object:
    """Return a key as its group's row has it. A blank is null."""
    if isinstance(value, TypedText):
        return typed_text(value.strip(), value.value)
    if isinstance(value, str):
        return value.strip() or None
    return _normalized(value)


def identity(cell: object) -> str:
    """Return a text that only the same keys share. Every digit counts, and a list is a set."""
    if isinstance(cell, str) and cell.startswith("["):  # A table holds a list as JSON.
        with suppress(ValueError):
            cell = _normalized(parse_json(cell))
    return _identity(cell)


def _identity(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(sorted({_identity(key_cell(item)) for item in value}))}]"
    if isinstance(value, dict):
        members = (f"{json_text(name)}:{_identity(member)}" for name, member in value.items())
        return f"{{{','.join(members)}}}"
    if isinstance(value, Quantity):  # €9 and $9 are two keys.
        return f"{value.number} {json_text(unit_in(value.text))}"
    return json_text(value)


def _normalized(value: Any) -> object:
    """Write 1.0 as 1, and an object's members in order of name."""
    if isinstance(value, Quantity):
        return value if value.text else _normalized(value.number)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    if isinstance(value, dict):
        return {name: _normalized(value[name]) for name in sorted(value)}
    return value
