"""Schemas as OpenAPI and older drafts write them, restated in today's keywords."""

import copy

from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

_INCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
# Beside these, adding "null" to `type` would not be enough to allow null.
_ALSO_REJECT_NULL = {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}
_STAY_OUTSIDE = ("$schema", "$id", "$defs", "definitions", "components", "title", "description")


def modernised(schema: JsonSchema, *, only_nullable: bool = False) -> JsonSchema:
    """Return a schema of the same meaning with no old keyword: `schema` itself if it has none.

    `only_nullable` is for a schema that will be read by the rules of the draft that it names.
    """
    is_old = _has_nullable if only_nullable else _has_old_keyword
    if not any(map(is_old, subschemas(schema))):
        return schema
    modern = copy.deepcopy(schema)
    for node in list(subschemas(modern)):
        if not only_nullable:
            node.pop("$schema", None)
            _restate_drafts(node)
        if _has_nullable(node):
            _allow_null(node)
    return modern


def _has_nullable(node: JsonSchema) -> bool:
    return node.get("nullable") is True


def _has_old_keyword(node: JsonSchema) -> bool:
    return (
        _has_nullable(node)
        or isinstance(node.get("items"), list)
        or isinstance(node.get("dependencies"), dict)
        or any(isinstance(node.get(keyword), bool) for keyword in _INCLUSIVE)
    )


def _restate_drafts(node: JsonSchema) -> None:
    for exclusive, inclusive in _INCLUSIVE.items():
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node.setdefault(keyword, {})[name] = needs


def _allow_null(node: JsonSchema) -> None:
    del node["nullable"]
    if node.keys() & _ALSO_REJECT_NULL:
        rules = {key: node.pop(key) for key in list(node) if key not in _STAY_OUTSIDE}
        node["anyOf"] = [rules, {"type": "null"}]
        return
    kind = node.get("type")
    if isinstance(kind, str | list) and "null" not in kind:
        node["type"] = [*kind, "null"] if isinstance(kind, list) else [kind, "null"]
    if isinstance(node.get("enum"), list) and None not in node["enum"]:
        node["enum"].append(None)
