"""The rules that Codex's service sets for an output schema."""

from collections.abc import Iterator

from relaycli.core.errors import ModelInvocationError
from relaycli.core.types import JsonSchema

_Faults = Iterator[tuple[str, str]]


def check_output_schema(schema: JsonSchema) -> None:
    """Raise `ModelInvocationError` at the first rule that `schema` breaks."""
    for pointer, reason in _faults(schema, "#"):
        raise ModelInvocationError(
            "INVALID_REQUEST",
            f"Codex structured-output schema is incompatible at {pointer}: {reason}",
        )


def _child(pointer: str, name: str) -> str:
    return f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"


def _faults(node: object, pointer: str) -> _Faults:
    if not isinstance(node, dict) or not node:
        yield pointer, "a schema must be a non-empty object"
        return
    if node.get("type") == "object" or "properties" in node:
        yield from _object_faults(node, pointer)
    if "items" in node:
        yield from _faults(node["items"], f"{pointer}/items")
    elif node.get("type") == "array":
        yield pointer, "an array must have items"
    yield from _branch_faults(node, pointer)
    for keyword in ("$defs", "definitions"):
        definitions = node.get(keyword, {})
        if not isinstance(definitions, dict):
            yield f"{pointer}/{keyword}", f"{keyword} must be an object"
            continue
        for name, definition in definitions.items():
            yield from _faults(definition, _child(f"{pointer}/{keyword}", name))


def _object_faults(node: JsonSchema, pointer: str) -> _Faults:
    properties, required = node.get("properties"), node.get("required")
    if node.get("additionalProperties") is not False:
        yield pointer, "an object must set additionalProperties to false"
    if not isinstance(properties, dict):
        yield pointer, "an object must have properties"
        return
    for name, field in properties.items():
        place = _child(f"{pointer}/properties", name)
        if not isinstance(required, list) or name not in required:
            yield place, "every property must be required; make an optional one nullable"
        yield from _faults(field, place)


def _branch_faults(node: JsonSchema, pointer: str) -> _Faults:
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword not in node:
            continue
        branches = node[keyword]
        if not isinstance(branches, list) or not branches:
            yield f"{pointer}/{keyword}", f"{keyword} must hold at least one schema"
            continue
        for index, branch in enumerate(branches):
            yield from _faults(branch, f"{pointer}/{keyword}/{index}")
