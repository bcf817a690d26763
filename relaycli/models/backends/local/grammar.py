"""Schemas as grammars, and the parts of an answer that a schema fixes."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject, well_formed
from relaycli.core.schemas.walk import subschemas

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


PADDING = "\t"
"""Follows a whole answer, so that the reply does not end by itself. JSON has it only escaped."""


class Form(NamedTuple):
    """What a schema fixes of an answer's text, and the grammar of the rest."""

    start: str
    """The text that every answer begins with."""
    grammar: JsonObject
    """For what follows `start`, under mistralrs' names."""
    last_name: str = ""
    """The last property's name and colon, if the schema lists its values."""
    last_values: Sequence[str] = ()

    def completed(self, text: str) -> str | None:
        """Return the whole answer, if there is only one that begins with `text`."""
        if PADDING in text:
            return text.partition(PADDING)[0]
        if not self.last_name or self.last_name not in text:
            return None
        before, name, begun = text.rpartition(self.last_name)
        endings = [f"{value}}}" for value in self.last_values]
        endings = [ending for ending in endings if ending.startswith(begun.lstrip())]
        if len(endings) != 1:
            return None
        whole = f"{before}{name} {endings[0]}"
        try:
            json.loads(whole)
        except ValueError:  # The name was that of a property further in.
            return None
        return whole


def whole_grammar(schema: JsonObject) -> JsonObject:
    """Return the grammar of a reply that is an answer and no more, under mistralrs' names."""
    return {"grammar_type": "json_schema", "grammar": _with_options(_closed(schema))}


def form_of(schema: JsonObject) -> Form:
    """Work out what a schema fixes. That is nothing, if the model may choose its properties."""
    schema = _closed(schema)
    if not _has_fixed_properties(schema):
        return Form("", _lark(["answer"], [f"answer: %json {_with_options(schema)}"]))
    definitions = {name: schema[name] for name in _DEFINITIONS if name in schema}
    start, sequence, rules = "", [], []
    for number, (name, own) in enumerate(schema["properties"].items()):
        label = f"{_json(name)}:"
        values = list(dict.fromkeys(map(_json, _listed_values(own, schema))))
        if number:
            sequence.append(_json(f", {label} "))
        # The engine strips white space from a reply's beginning, so a value must not begin with it.
        elif values and all(re.match(r'"[^\s"]', value) for value in values):
            start = f'{{{label} "'
            sequence.append(f"({' | '.join(_json(value[1:]) for value in values)})")
            continue
        else:
            start = f"{{{label}"
            sequence.append('" "')
        sequence.append(f"value_{number}")
        rules.append(f"value_{number}: %json {_with_options(own | definitions)}")
    return Form(start, _lark([*sequence, '"}"'], rules), label if values else "", values)


def _lark(sequence: list[str], rules: list[str]) -> JsonObject:
    lines = [f"start: {' '.join(sequence)} /{PADDING}{{500}}/", *rules]
    return {"grammar_type": "lark", "grammar": "\n".join(lines)}


def _has_fixed_properties(schema: JsonObject) -> bool:
    properties = schema.get("properties")
    if not properties or schema.keys() - _PLAIN_OBJECT or schema.get("type") != "object":
        return False
    # A property's grammar has the definitions, but not the rest of the schema.
    references = [node["$ref"] for node in subschemas(schema) if "$ref" in node]
    return (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == properties.keys()
        and all(isinstance(own, dict) for own in properties.values())
        and all(each.startswith(("#/$defs/", "#/definitions/")) for each in references)
    )


def _listed_values(own: JsonObject, root: JsonObject) -> list[object]:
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


def _closed(schema: JsonObject) -> JsonObject:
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


def _with_options(schema: JsonObject) -> str:
    return _json({**schema, "x-guidance": _OPTIONS})


def _json(value: object) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False))
