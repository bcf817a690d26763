"""A schema in the forms that providers' own structured output takes."""

from collections.abc import Callable
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import json_text, parse_json
from relaycli.core.schemas.plain import BOUNDS, DEFINITIONS, described, plain_schema
from relaycli.core.schemas.strict import StrictSchema
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema


class NativeSchema(NamedTuple):
    """What to send, and how to turn its answer into one for the original schema."""

    schema: JsonSchema
    restore: Callable[[Any], Any] = lambda answer: answer
    is_strict: bool = False


@lru_cache(maxsize=64)
def strict_form(schema_text: str) -> NativeSchema | None:
    """Return the form for OpenAI, or `None` if its rules cannot express the schema."""
    plain = _expressible(schema_text)
    if plain is None:
        return None
    strict = StrictSchema(plain)
    return NativeSchema(strict.schema, strict.restore, is_strict=True)


@lru_cache(maxsize=64)
def closed_form(schema_text: str) -> NativeSchema | None:
    """Return the form for Anthropic, which takes no open object, no bound and no recursion."""
    plain = _expressible(schema_text)
    if plain is None or _is_recursive(plain):
        return None
    for node in subschemas(plain):
        if "properties" in node:
            node["additionalProperties"] = False
        if "enum" in node and isinstance(node.get("type"), list):
            del node["type"]
        if bounds := {keyword: node.pop(keyword) for keyword in BOUNDS if keyword in node}:
            node |= described(node, f"Also: {json_text(bounds)}")
    return NativeSchema(plain)


def _expressible(schema_text: str) -> JsonSchema | None:
    definitions: dict[str, JsonSchema] = {}
    try:
        if any(map(_invites_more_keys, subschemas(schema := parse_json(schema_text)))):
            return None
        plain = plain_schema(schema, definitions)
        plain |= {"$defs": definitions} if definitions else {}
        return plain if plain.get("type") == "object" and StrictSchema(plain).is_faithful else None
    except (ModelInvocationError, TypeError, AttributeError, RecursionError):
        return None  # It is faulty, and the provider will say how.


def _invites_more_keys(node: JsonSchema) -> bool:
    return node.get("additionalProperties") is True or "patternProperties" in node


def _is_recursive(plain: JsonSchema) -> bool:
    references = {
        DEFINITIONS + name: {node["$ref"] for node in subschemas(definition) if "$ref" in node}
        for name, definition in plain.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(references).prepare()
    except CycleError:
        return True
    return False
