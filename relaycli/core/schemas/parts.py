"""The schema for one part of a long input."""

import copy
from typing import Any

from relaycli.core.schemas.formats import derived_from
from relaycli.core.schemas.validation import violations
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

ABOUT_ALL_FIELDS = (
    *("minProperties", "dependentRequired", "dependentSchemas", "dependencies"),
    *("if", "then", "else"),
)
"""Keywords that cannot be judged on only some of an object's fields."""
# Constraints that the merged answer must meet, but a part's need not.
_WHOLE_ONLY = (*ABOUT_ALL_FIELDS, "required", "minItems", "contains", "minContains")
_DEFINITIONS = ("$defs", "definitions")
_WHOLE = "whole_answer"
_MAX_DEPTH = 8


def dereferenced(node: Any, root: JsonSchema) -> JsonSchema:
    """Return a schema with its own `$ref` followed."""
    for _ in range(_MAX_DEPTH):
        if not (isinstance(node, dict) and "$ref" in node):
            break
        target = _target_of(node["$ref"], root)
        own = {key: value for key, value in target.items() if key not in ("$anchor", "$id")}
        node = own | {key: value for key, value in node.items() if key != "$ref"}
    return node if isinstance(node, dict) else {}


def _target_of(reference: str, root: JsonSchema) -> JsonSchema:
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    resource = DRAFT202012.create_resource(root)
    target = Registry().resolver_with_root(resource).lookup(reference).contents
    return target if isinstance(target, dict) else {}  # It may be `true`.


def is_tuple(schema: JsonSchema) -> bool:
    """Whether an array is one value with a fixed number of places, and no list of findings."""
    has_places = "prefixItems" in schema or isinstance(schema.get("items"), list)
    return has_places or schema.get("minItems", 0) == schema.get("maxItems")


def part_schema(schema: JsonSchema) -> JsonSchema:
    """Make each field optional, and let it be null. An array's items stay as they are."""
    whole = with_stable_references(schema)
    root = _relaxed(whole, whole, 0)
    if "properties" not in root and root.get("type") != "object":
        root = _optional(whole, whole, 0)
    return derived_from(schema, root)


def _relaxed(node: object, root: JsonSchema, depth: int) -> JsonSchema:
    own = dict(dereferenced(node, root))
    if is_tuple(own):
        return own
    own = {key: value for key, value in own.items() if key not in _WHOLE_ONLY}
    if depth >= _MAX_DEPTH:
        return own
    if "properties" in own:
        own["properties"] = {
            name: member if member is False else _optional(member, root, depth + 1)
            for name, member in own["properties"].items()
        }
    branches = {}
    for key in ("allOf", "anyOf", "oneOf"):
        if key in own:
            branches[key] = [_relaxed(branch, root, depth + 1) for branch in own.pop(key)]
    # With fields left out, several branches of `oneOf` may match.
    if "oneOf" in branches and "anyOf" in branches:
        branches.setdefault("allOf", []).append({"anyOf": branches.pop("oneOf")})
    elif "oneOf" in branches:
        branches["anyOf"] = branches.pop("oneOf")
    return own | branches


def _optional(node: object, root: JsonSchema, depth: int) -> JsonSchema:
    own = _relaxed(node, root, depth)
    is_list = own.get("type") == "array" and not is_tuple(own)
    if is_list or not violations(None, own | definitions_of(root)):
        return own
    shared = {key: own.pop(key) for key in (*_DEFINITIONS, "description") if key in own}
    return {"anyOf": [own, {"type": "null"}], **shared}


def with_stable_references(schema: JsonSchema) -> JsonSchema:
    """Return an equal schema whose references keep their meaning when its fields are changed.

    One that points into the fields, and not at a definition, gets a copy of them to point at.
    """
    if not any(map(_points_into_fields, subschemas(schema))):
        return schema
    stable = copy.deepcopy(schema)
    for node in filter(_points_into_fields, list(subschemas(stable))):
        node["$ref"] = f"#/$defs/{_WHOLE}{node['$ref'][1:]}"
    body = {k: v for k, v in stable.items() if k not in (*_DEFINITIONS, "$id", "$schema")}
    return stable | {"$defs": stable.get("$defs", {}) | {_WHOLE: body}}


def _points_into_fields(node: JsonSchema) -> bool:
    steps = str(node.get("$ref")).split("/")
    return steps[0] == "#" and not (steps[1:] and steps[1] in _DEFINITIONS)


def definitions_of(root: JsonSchema) -> JsonSchema:
    """Return the part of a schema that its references point at."""
    return {key: root[key] for key in _DEFINITIONS if key in root}
