"""Converting a plain schema to OpenAI's strict form, and its answers back.

An optional field becomes a required one that may be null. What the rules cannot say at all, such
as an object with free keys, is sent as JSON in a string.
"""

from contextlib import suppress
from typing import Any

from relaycli.core.plumbing.jsontext import json_text, parse_json
from relaycli.core.schemas.plain import DEFINITIONS, described, description_of
from relaycli.core.schemas.validation import violations
from relaycli.core.types import JsonSchema

_NULL = {"type": "null"}
_SCALAR_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}


def _types(node: JsonSchema) -> list[str]:
    """The types that a node names, or else those of its enum."""
    if "type" in node:
        return node["type"] if isinstance(node["type"], list) else [node["type"]]
    named = (_SCALAR_TYPES.get(type(value), "object") for value in node.get("enum", ()))
    return list(dict.fromkeys(named))


def _fields(node: JsonSchema) -> dict[str, JsonSchema]:
    listed = node.get("properties", {})
    return {**listed, **{name: {} for name in node.get("required", ()) if name not in listed}}


def is_free_form(node: JsonSchema) -> bool:
    """Whether an object is meant to have keys that its schema does not list."""
    more = node.get("additionalProperties", True)
    return more is not False and (isinstance(more, dict) or not node.get("properties"))


class StrictSchema:
    """A plain schema's strict form, in `schema`, and the way back for its answers."""

    def __init__(self, plain: JsonSchema) -> None:
        self.is_faithful = True
        """False if some part has to be sent as JSON in a string."""
        self._root = {keyword: value for keyword, value in plain.items() if keyword != "$defs"}
        self._definitions: dict[str, JsonSchema] = plain.get("$defs", {})
        self._strict_definitions = {name: self._strict(d) for name, d in self._definitions.items()}
        self.schema = self._strict(self._root)
        if self._definitions:
            self.schema["$defs"] = self._strict_definitions

    def restore(self, answer: Any) -> Any:
        """The answer as the plain schema means it. What fits neither schema stays as it is."""
        return self._restored(answer, self._root)

    def _resolved(self, node: JsonSchema) -> JsonSchema:
        return self._definitions[node["$ref"].removeprefix(DEFINITIONS)] if "$ref" in node else node

    def _is_sent_as_string(self, node: JsonSchema, seen: frozenset[str] = frozenset()) -> bool:
        if reference := node.get("$ref"):
            return reference in seen or self._is_sent_as_string(
                self._resolved(node), seen | {reference}
            )
        if "anyOf" in node:
            # Otherwise nothing would tell JSON in a string from a string.
            return any(self._is_sent_as_string(branch, seen) for branch in node["anyOf"])
        types = _types(node)
        return (
            not types
            or ("object" in types and is_free_form(node))
            or ("array" in types and "items" not in node)
        )

    def _strict(self, node: JsonSchema) -> JsonSchema:
        description = description_of(node)
        if "$ref" in node:
            # Nothing may stand beside a reference.
            return {**description, "anyOf": [{"$ref": node["$ref"]}]} if description else node
        if self._is_sent_as_string(node):
            self.is_faithful = False
            shape = {key: value for key, value in node.items() if key != "description"}
            note = f"JSON that fits {json_text(shape)}" if shape else "Any JSON value"
            return described({"type": "string", **description}, f"{note}, written out in a string.")
        if "anyOf" in node:
            return {**description, "anyOf": [self._strict(branch) for branch in node["anyOf"]]}
        types = _types(node)
        members = ("properties", "required", "additionalProperties", "items")
        strict = {keyword: value for keyword, value in node.items() if keyword not in members}
        strict["type"] = types if len(types) > 1 else types[0]
        if "array" in types:
            strict["items"] = self._strict(node["items"])
        if "object" in types:
            fields = {name: self._strict_field(node, name) for name in _fields(node)}
            strict.update(properties=fields, required=list(fields), additionalProperties=False)
        return strict

    def _strict_field(self, node: JsonSchema, name: str) -> JsonSchema:
        field = self._strict(_fields(node)[name])
        if name in node.get("required", ()):
            return field
        if "anyOf" in field:
            branches = field["anyOf"]
            return field if _NULL in branches else {**field, "anyOf": [*branches, _NULL]}
        description = {"description": field.pop("description")} if "description" in field else {}
        return {**description, "anyOf": [field, _NULL]}

    def _restored(self, value: Any, node: JsonSchema) -> Any:
        if self._is_sent_as_string(node):
            with suppress(ValueError):
                return parse_json(value) if isinstance(value, str) else value
            return value
        node = self._resolved(node)
        if "anyOf" in node:
            closest = min(node["anyOf"], key=lambda branch: self._count_violations(value, branch))
            return self._restored(value, closest)
        if isinstance(value, list) and "items" in node:
            return [self._restored(item, node["items"]) for item in value]
        if not isinstance(value, dict):
            return value
        fields = _fields(node)
        return {
            name: self._restored(item, fields[name]) if name in fields else item
            for name, item in value.items()
            if item is not None or not self._null_means_absent(node, name)
        }

    def _count_violations(self, value: Any, branch: JsonSchema) -> int:
        return len(violations(value, {**self._strict(branch), "$defs": self._strict_definitions}))

    def _null_means_absent(self, node: JsonSchema, name: str) -> bool:
        field = _fields(node).get(name)
        if field is None or name in node.get("required", ()):
            return False
        if self._is_sent_as_string(field):
            return True
        return bool(violations(None, {**field, "$defs": self._definitions}))
