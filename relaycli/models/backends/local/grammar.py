"""Schemas as grammars: for a whole answer, or for its fields one by one."""

import json
from copy import deepcopy
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject, well_formed
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

# Free white space lets a model loop forever. What a grammar cannot express is validated later.
_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_MORE_PROPERTIES = ("$ref", "anyOf", "oneOf", "if", "dependentSchemas", "minProperties")
_DEFINITIONS = ("$defs", "definitions")
_NOTES = ("title", "description", "default", "examples", "$schema", "$comment")
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", *_DEFINITIONS, *_NOTES}
_PLAIN_CHOICE = {"type", "enum", "const", *_NOTES}


class Field(NamedTuple):
    """A stretch of an answer, from a property's name to the comma or the brace after its value."""

    start: str
    """The text before the value."""
    choices: list[str]
    """Each way to go on from `start` to the stretch's end, if the schema lists the values."""
    grammar: JsonObject
    """The grammar of what follows `start`, if it does not."""


def whole_grammar(schema: JsonSchema) -> JsonObject:
    """Return the grammar of an answer, under mistralrs' names."""
    return {"grammar_type": "json_schema", "grammar": _with_options(_closed(schema))}


def choice_grammar(choices: list[str]) -> JsonObject:
    """Return the grammar that allows these texts and no other."""
    return {
        "grammar_type": "lark",
        "grammar": f"start: TEXT\nTEXT: {' | '.join(map(_json, choices))}",
    }


def fields_of(schema: JsonSchema) -> list[Field]:
    """Split an answer into its fields. There are none if the model may choose which to write."""
    schema = _closed(schema)
    if not _has_fixed_properties(schema):
        return []
    definitions = {name: schema[name] for name in _DEFINITIONS if name in schema}
    fields = []
    for number, (name, own) in enumerate(schema["properties"].items(), 1):
        start = f"{'{' if number == 1 else ' '}{_json(name)}:"
        end = "}" if number == len(schema["properties"]) else ","
        values = _listed_values(own, schema)
        grammar = f'start: " " value "{end}"\nvalue: %json {_with_options(own | definitions)}'
        choices = list(dict.fromkeys(f" {_json(value)}{end}" for value in values))
        fields.append(Field(start, choices, {"grammar_type": "lark", "grammar": grammar}))
    return fields


def _has_fixed_properties(schema: JsonSchema) -> bool:
    properties = schema.get("properties")
    if not properties or schema.keys() - _PLAIN_OBJECT or schema.get("type") != "object":
        return False
    # A field's grammar has the definitions, but not the rest of the schema.
    references = [node["$ref"] for node in subschemas(schema) if "$ref" in node]
    return (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == properties.keys()
        and all(isinstance(own, dict) for own in properties.values())
        and all(each.startswith(("#/$defs/", "#/definitions/")) for each in references)
    )


def _listed_values(own: JsonSchema, root: JsonSchema) -> list[object]:
    if "$ref" in own and own.keys() <= {"$ref", *_NOTES}:  # As Pydantic writes an enum.
        _, group, name = own["$ref"].split("/", 2)
        own = root.get(group, {}).get(name) or own
    if not isinstance(own, dict) or own.keys() - _PLAIN_CHOICE:
        return []
    if "const" in own:
        return [own["const"]]
    if own.get("type") == "boolean":
        return list(own.get("enum", [True, False]))
    values = list(own.get("enum", []))
    if own.get("type") == "string":
        return [value for value in values if isinstance(value, str)]
    return values


def _closed(schema: JsonSchema) -> JsonSchema:
    """Forbid unlisted properties where that is safe. Small models invent them without end."""
    closed = deepcopy(schema)
    nodes = list(subschemas(closed))
    objects = [node for node in nodes if node.get("properties")]
    combined = any("allOf" in node for node in nodes)
    if combined or any(keyword in node for node in objects for keyword in _MORE_PROPERTIES):
        return schema
    for node in objects:
        if all(name in node["properties"] for name in node.get("required", ())):
            node.setdefault("additionalProperties", False)
    return closed


def _with_options(schema: JsonSchema) -> str:
    return _json({**schema, "x-guidance": _OPTIONS})


def _json(value: object) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False))
