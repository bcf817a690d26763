"""The short form of a schema, such as `name, age: int, kind: bug|idea, tags: [str]`."""

import re

from relaycli.core.errors import UsageError, suggest
from relaycli.core.types import JsonSchema

_TYPES: dict[str, JsonSchema] = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "bool": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
}
_NULL = "null"
_MAX_DEPTH = 20
_CLOSING = {"[": "]", "{": "}"}
_NAME = r"\w[\w -]*"
_WHOLE_NUMBER = r"-?(0|[1-9][0-9]{0,17})"
_FILE_NAME = r"(?is).*\.(json|ya?ml)|([a-z]:\\)?[^:,]*[./\\][^:,]*"


def is_short_schema(text: str) -> bool:
    """Whether a text is meant as a short schema, and not as JSON or the name of a file."""
    return not (text.lstrip().startswith(("{", "[")) or re.fullmatch(_FILE_NAME, text))


def expand_short_schema(text: str) -> JsonSchema:
    """Return the JSON Schema of an object with these fields, all required. Raises `UsageError`."""
    try:
        return _object(text)
    except ValueError as error:
        raise UsageError(f"The short schema cannot be read: {error}") from None


def _object(text: str) -> JsonSchema:
    properties: dict[str, JsonSchema] = {}
    for field in filter(None, _split(text, ",\n")):
        name, colon, kind = (part.strip() for part in field.partition(":"))
        if not re.fullmatch(_NAME, name):
            raise ValueError(f"'{field}' is no field. Write NAME, or NAME: TYPE.")
        start, _, last_word = name.rpartition(" ")
        # "due date" is a likely name, unlike "age int".
        if start and not colon and last_word in _TYPES.keys() - {"date"}:
            raise ValueError(f"a type follows a colon, as in '{start}: {last_word}'.")
        if name in properties:
            raise ValueError(f"two fields are named '{name}'.")
        properties[name] = _value(kind if colon else "str", name)
    if not properties:
        raise ValueError("it names no field.")
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _value(text: str, name: str) -> JsonSchema:
    choices = list(dict.fromkeys(_split(text, "|")))
    if not all(choices):
        raise ValueError(f"a type or a choice is missing for '{name}'.")
    if len(choices) == 1:
        return _single(choices[0], name)
    others = [choice for choice in choices if choice != _NULL]
    schema = _single(others[0], name) if len(others) == 1 else _enum(others, name)
    if others == choices:
        return schema
    nullable = schema | {"type": [schema["type"], _NULL]}
    if "enum" in schema:
        nullable["enum"] = [*schema["enum"], None]
    return nullable


def _single(text: str, name: str) -> JsonSchema:
    if text.startswith("[") and text.endswith("]"):
        return {"type": "array", "items": _value(text[1:-1], name)}
    if text.startswith("{") and text.endswith("}"):
        return _object(text[1:-1])
    if text not in _TYPES:
        raise ValueError(f"'{text}' is no type for '{name}'. {suggest(text, _TYPES)}")
    return dict(_TYPES[text])


def _enum(choices: list[str], name: str) -> JsonSchema:
    is_nested = any(choice.startswith(tuple(_CLOSING)) for choice in choices)
    if is_nested or all(choice in _TYPES for choice in choices):
        raise ValueError(f"'{name}' has several types. Give it one, or use a JSON Schema.")
    if any(choice.startswith(("'", '"')) or ": " in choice for choice in choices):
        raise ValueError(f"write the choices of '{name}' as in a|b, and a comma after the last.")
    if all(re.fullmatch(_WHOLE_NUMBER, choice) for choice in choices):
        return {"type": "integer", "enum": [int(choice) for choice in choices]}
    return {"type": "string", "enum": choices}


def _split(text: str, separators: str) -> list[str]:
    """Split at the separators that are outside all brackets."""
    parts, start = [], 0
    awaited: list[str] = []
    for at, character in enumerate(text):
        if character in _CLOSING:
            awaited.append(_CLOSING[character])
            if len(awaited) > _MAX_DEPTH:
                raise ValueError("it is nested too deeply.")
        elif character in _CLOSING.values():
            if not awaited or awaited.pop() != character:
                raise ValueError(f"a '{character}' closes nothing.")
        elif character in separators and not awaited:
            parts.append(text[start:at].strip())
            start = at + 1
    if awaited:
        raise ValueError(f"a '{awaited[-1]}' is missing.")
    return [*parts, text[start:].strip()]
