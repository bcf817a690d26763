"""Any JSON Schema, rewritten in the few keywords that every CLI and grammar takes.

What has no such form moves into a description, for the model to read. So an answer to the plain
schema must still be checked against the original.
"""

import re
from functools import reduce
from typing import Any
from urllib.parse import unquote

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

DEFINITIONS = "#/$defs/"

BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_METADATA_KEYWORDS = (
    *("$schema", "$id", "$anchor", "$comment", "$defs", "definitions"),
    *("title", "description", "discriminator"),
)
# The regex syntax that the CLIs' engines and the grammar all read alike.
_COMMON_PATTERN = re.compile(
    r"(?:[\w ^$.*+?|)@:/,#-]|\((?!\?)|\\[dws.]|\{\d+(?:,\d*)?\}|\[\^?[\w .@:/+%-]+\])*", re.ASCII
)


def description_of(schema: JsonSchema) -> JsonSchema:
    """Return a schema that has only this one's description."""
    return {"description": as_text(schema["description"])} if "description" in schema else {}


def described(schema: JsonSchema, note: str) -> JsonSchema:
    """Return the schema with `note` added to its description."""
    return {**schema, "description": f"{schema.get('description', '')} {note}".strip()}


def plain_schema(schema: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    """Rewrite `schema`. What it refers to is added to `definitions`, which schemas may share."""
    return _Rewriter(schema, definitions).plain({"allOf": [schema]})


class _Rewriter:
    def __init__(self, root: JsonSchema, definitions: dict[str, JsonSchema]) -> None:
        self._root = root
        self._definitions = definitions
        self._names: dict[str, str] = {}

    def plain(self, node: object, inside: frozenset[str] = frozenset()) -> JsonSchema:
        """`inside` holds the references being copied in, so that a recursive one ends."""
        if not isinstance(node, dict):
            return {}
        if "$ref" in node and set(node) <= {"$ref", "default", *_METADATA_KEYWORDS}:
            return {**description_of(node), "$ref": self._define(node["$ref"])}
        copied: set[str] = set()
        flat = self._flattened(node, inside, copied)
        inside |= copied
        plain = description_of(flat)
        rest = {
            keyword: value for keyword, value in flat.items() if keyword not in _METADATA_KEYWORDS
        }
        if branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            # Each branch takes in what stands beside it, since some services allow nothing there.
            rest.pop("default", None)
            whole = [{"allOf": [branch, rest]} if rest else branch for branch in branches]
            return {**plain, "anyOf": [self.plain(branch, inside) for branch in whole]}
        plain |= _take_constraints(rest) | self._take_members(rest, inside)
        return described(plain, f"Also: {json_text(rest)}") if rest else plain

    def _take_members(self, rest: JsonSchema, inside: frozenset[str]) -> JsonSchema:
        taken: JsonSchema = {}
        if isinstance(rest.get("properties"), dict):
            fields = rest.pop("properties").items()
            taken["properties"] = {n: self.plain(f, inside) for n, f in fields if f is not False}
        if isinstance(rest.get("required"), list):
            taken["required"] = rest.pop("required")
        # Beside a keyword that is left out, these two would come to forbid too much.
        if "additionalProperties" in rest and "patternProperties" not in rest:
            more = rest.pop("additionalProperties")
            taken["additionalProperties"] = more if type(more) is bool else self.plain(more, inside)
        if isinstance(rest.get("items"), dict) and "prefixItems" not in rest:
            taken["items"] = self.plain(rest.pop("items"), inside)
        return taken

    def _flattened(self, node: object, inside: frozenset[str], copied: set[str]) -> JsonSchema:
        """`node` with its `allOf` and `$ref` merged into it."""
        if not isinstance(node, dict):
            return {}
        own = {key: value for key, value in node.items() if key not in ("allOf", "$ref")}
        parts = [self._flattened(part, inside, copied) for part in node.get("allOf", ())]
        if "$ref" in node and (reference := node["$ref"]) not in inside:
            copied.add(reference)
            parts.append(self._flattened(self._target(reference), inside | {reference}, copied))
        return reduce(_merged, parts, own)

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            hint = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII)
            name = self._names[reference] = f"{hint}_{len(self._definitions)}"
            self._definitions[name] = {}  # Holds the name while its schema refers to others.
            self._definitions[name] = self.plain({"allOf": [{"$ref": reference}]})
        return DEFINITIONS + self._names[reference]

    def _target(self, reference: str) -> Any:
        address, _, fragment = reference.partition("#")
        nodes = list(subschemas(self._root))
        try:
            base = next(n for n in nodes if not address or n.get("$id", "").endswith(address))
            if fragment and not fragment.startswith("/"):
                return next(n for n in subschemas(base) if n.get("$anchor") == fragment)
            return reduce(_step, unquote(fragment).split("/")[1:], base)
        except (StopIteration, LookupError, TypeError, ValueError):
            raise ModelInvocationError(
                "INVALID_REQUEST", f"$ref '{reference}' points at nothing inside the schema"
            ) from None


def _step(node: Any, token: str) -> Any:
    """Follow one token of a JSON Pointer."""
    if isinstance(node, list):
        return node[int(token)]
    return node[token.replace("~1", "/").replace("~0", "~")]


def _take_constraints(rest: JsonSchema) -> JsonSchema:
    keywords = ["type", "enum", *(key for key in BOUNDS if type(rest.get(key)) in (int, float))]
    if _COMMON_PATTERN.fullmatch(as_text(rest.get("pattern"))):
        keywords.append("pattern")
    taken = {keyword: rest.pop(keyword) for keyword in keywords if keyword in rest}
    if "const" in rest:
        taken["enum"] = [rest.pop("const")]
    if "type" not in taken and ("properties" in rest or "items" in rest):
        taken["type"] = "object" if "properties" in rest else "array"
    return taken


def _merged(first: JsonSchema, second: JsonSchema) -> JsonSchema:
    """A schema that allows at least what both allow."""
    merged = {**second, **first}
    if isinstance(first.get("required"), list) and isinstance(second.get("required"), list):
        merged["required"] = list(dict.fromkeys([*second["required"], *first["required"]]))
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        both = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = {**theirs, **ours, **both}
    return merged
