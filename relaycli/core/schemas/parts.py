"""The schema for one part of a long input, and the merging of the parts' values."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.schemas.formats import derived_from
from relaycli.core.schemas.validation import violations
from relaycli.core.types import JsonSchema

# Constraints that the merged answer must meet, but a part's need not.
_WHOLE_ONLY = (
    *("required", "minProperties", "dependentRequired", "dependentSchemas", "dependencies"),
    *("if", "then", "else", "minItems", "contains", "minContains", "prefixItems"),
)
_DEFINITIONS = ("$defs", "definitions")
_MAX_DEPTH = 8

Path = tuple[str, ...]


def _dereferenced(node: Any, root: JsonSchema) -> JsonSchema:
    """Return a schema with its own local `$ref` followed."""
    for _ in range(_MAX_DEPTH):
        if not (isinstance(node, dict) and str(node.get("$ref")).startswith("#")):
            break
        target: Any = root
        for step in node["$ref"].split("/")[1:]:
            target = target.get(step.replace("~1", "/"), {}) if isinstance(target, dict) else {}
        siblings = {key: value for key, value in node.items() if key != "$ref"}
        node = target | siblings if isinstance(target, dict) else siblings  # It may be `true`.
    return node if isinstance(node, dict) else {}


def part_schema(schema: JsonSchema) -> JsonSchema:
    """Make each field optional, and let it be null. An array's items stay as they are."""

    def relaxed(node: object, depth: int) -> JsonSchema:
        own = {k: v for k, v in _dereferenced(node, schema).items() if k not in _WHOLE_ONLY}
        if depth < _MAX_DEPTH:
            if "properties" in own:
                own["properties"] = {
                    n: optional(p, depth + 1) for n, p in own["properties"].items()
                }
            for key in own.keys() & {"allOf", "anyOf", "oneOf"}:
                branches = [relaxed(branch, depth + 1) for branch in own.pop(key)]
                own["allOf" if key == "allOf" else "anyOf"] = branches
        return own

    def optional(node: object, depth: int) -> JsonSchema:
        own = relaxed(node, depth)
        if own.get("type") == "array" or _may_be_null(own, schema):
            return own
        shared = {key: own.pop(key) for key in (*_DEFINITIONS, "description") if key in own}
        return {"anyOf": [own, {"type": "null"}], **shared}

    root = relaxed(schema, 0)
    is_object = "properties" in root or root.get("type") == "object"
    return derived_from(schema, root if is_object else optional(schema, 0))


class Conflict(NamedTuple):
    """A field on which the parts differ. `values` are those that they gave."""

    path: Path
    schema: JsonSchema
    values: list[Any]


class Merger:
    """Joins arrays in order, and takes another field where the parts that have it agree."""

    def __init__(self, schema: JsonSchema, values: Sequence[object]) -> None:
        self._root = schema
        self.conflicts: list[Conflict] = []
        self.value = self._merged(values, schema, ())

    def question(self) -> JsonSchema:
        """Return the schema of the answer that settles the conflicts."""
        fields = {_name(each.path): each.schema for each in self.conflicts}
        shared = _definitions_of(self._root)
        question = {"type": "object", "properties": fields, "required": list(fields), **shared}
        return derived_from(self._root, question)

    def candidates(self) -> JsonObject:
        """Return what the parts gave for each field of `question`."""
        return {_name(each.path): each.values for each in self.conflicts}

    def settle(self, answer: JsonObject) -> None:
        """Put the answer to `question` into `value`."""
        for path, _, _ in self.conflicts:
            if path:
                reduce(getitem, path[:-1], self.value)[path[-1]] = answer[_name(path)]
            else:
                self.value = answer[_name(path)]

    def _merged(self, given: Sequence[object], node: object, path: Path) -> Any:
        schema = self._not_null(node)
        values: list[Any] = [value for value in given if value not in (None, "")]
        if values and all(isinstance(value, dict) for value in values):
            return self._merged_object(values, schema, path)
        if values and all(isinstance(value, list) for value in values):
            items = [item for value in values for item in value]
            items = _distinct(items) if schema.get("uniqueItems") else items
            if len(items) > schema.get("maxItems", len(items)):
                self.conflicts.append(Conflict(path, schema, list(filter(None, values))))
            return items
        distinct = _distinct(values)
        if len(distinct) > 1:
            self.conflicts.append(Conflict(path, schema, distinct))
        if values:
            return values[0]
        if "" in given:
            return ""
        return [] if schema.get("type") == "array" else None

    def _merged_object(self, values: list[JsonObject], schema: JsonSchema, path: Path) -> Any:
        members, required = schema.get("properties", {}), schema.get("required", ())
        merged = {}
        for name in dict.fromkeys([*members, *(name for value in values for name in value)]):
            own, given = members.get(name, {}), [value[name] for value in values if name in value]
            if not (given or name in required):
                continue
            value = self._merged(given, own, (*path, name))
            is_void = value is None or (value == {} and name not in required)
            if not is_void or _may_be_null(own, self._root):
                merged[name] = None if is_void else value
        return merged

    def _not_null(self, node: object) -> JsonSchema:
        own = _dereferenced(node, self._root)
        branches = [each for each in own.get("anyOf", ()) if each != {"type": "null"}]
        return _dereferenced(branches[0], self._root) if len(branches) == 1 else own


def _may_be_null(node: object, root: JsonSchema) -> bool:
    return not violations(None, _dereferenced(node, root) | _definitions_of(root))


def _definitions_of(root: JsonSchema) -> JsonSchema:
    return {key: root[key] for key in _DEFINITIONS if key in root}


def _name(path: Path) -> str:
    return ".".join(path) or "answer"


def _distinct(values: list[Any]) -> list[Any]:
    first: dict[str, Any] = {}
    for value in values:
        first.setdefault(canonical_json(value.strip() if isinstance(value, str) else value), value)
    return list(first.values())
