"""Tools' schemas for servers that take only part of what is legal."""

import copy
import re

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.schemas.plain import DEFINITIONS, description_of, plain_schema
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

NOT_AT_A_ROOT = ("oneOf", "anyOf", "allOf", "enum", "const", "not")

_PORTABLE_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAX_OUTLINE_DEPTH = 4
_JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_IMPLIED_TYPES = {
    **dict.fromkeys(("items", "minItems", "maxItems"), "array"),
    **dict.fromkeys(("pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum"), "number"),
}


def with_defaults_spelled_out(schema: JsonSchema) -> JsonSchema:
    """Add what may legally be left out, but which OpenAI demands. The meaning is the same."""
    spelled = copy.deepcopy(schema)
    spelled.setdefault("type", "object")
    spelled.setdefault("properties", {})
    for node in subschemas(spelled):
        kind = node.get("type")
        if kind == "array" or (isinstance(kind, list) and "array" in kind):
            node.setdefault("items", {})
    return spelled


def with_types_spelled_out(schema: JsonSchema) -> JsonSchema:
    """Give a type to each schema that only implies one. Gemini takes it for an object otherwise.

    Gemini also has no `const`, and only strings in an `enum`, so other choices are described.
    """
    typed = copy.deepcopy(schema)
    for node in subschemas(typed):
        if "const" in node:
            node["enum"] = [node.pop("const")]
        choices = node.get("enum")
        if isinstance(choices, list) and choices:
            kinds = list(dict.fromkeys(_JSON_TYPES[type(choice)] for choice in choices))
            node.setdefault("type", kinds[0] if len(kinds) == 1 else kinds)
            if node["type"] != "string":
                listed = f"One of: {json_text(choices)}."
                node["description"] = f"{node.get('description', '')} {listed}".lstrip()
        for keyword, kind in _IMPLIED_TYPES.items():
            if keyword in node and "$ref" not in node:
                node.setdefault("type", kind)
    return typed


def outline(schema: JsonSchema) -> JsonSchema:
    """Keep only names, types and descriptions, which every server takes."""
    definitions: dict[str, JsonSchema] = {}
    try:
        plain = plain_schema(schema, definitions)
    except (ModelInvocationError, TypeError, AttributeError, RecursionError):
        plain = {}
    branches = [_resolved(branch, definitions) for branch in plain.get("anyOf", [plain])]
    fields = {name: f for branch in branches for name, f in branch.get("properties", {}).items()}
    root = {"type": "object", "properties": fields, "required": plain.get("required", [])}
    return _outline(root, definitions, _MAX_OUTLINE_DEPTH)


def _resolved(node: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    return definitions.get(node.get("$ref", "").removeprefix(DEFINITIONS), {}) | node


def _outline(node: JsonSchema, definitions: dict[str, JsonSchema], depth: int) -> JsonSchema:
    node = _resolved(node, definitions)
    if branch := next((b for b in node.get("anyOf", ()) if b.get("type") != "null"), None):
        node = _resolved(branch, definitions) | description_of(node)
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    kind = next((kind for kind in kinds if kind not in (None, "null")), "string")
    kept = {"type": kind, **description_of(node)}
    if kind == "string" and (words := [v for v in node.get("enum", ()) if isinstance(v, str)]):
        kept["enum"] = words
    if kind == "array":
        kept["items"] = _outline(node.get("items", {}) if depth > 0 else {}, definitions, depth - 1)
    if kind == "object":
        fields = node.get("properties", {}) if depth > 0 else {}
        names = list(filter(_PORTABLE_NAME.fullmatch, fields))
        kept["properties"] = {n: _outline(fields[n], definitions, depth - 1) for n in names}
        if required := [name for name in node.get("required", ()) if name in names]:
            kept["required"] = required
    return kept
