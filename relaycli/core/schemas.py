"""Checking values against JSON Schemas. No `$ref` is ever fetched."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from relaycli.core.jsontext import json_text, parse_json
from relaycli.core.types import JsonSchema

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MOST_VIOLATIONS = 8
_LONGEST_VIOLATION = 300
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMA_SLOTS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def _dialect(schema: JsonSchema) -> "type[Validator]":
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


@lru_cache(maxsize=256)
def _validator(schema_text: str) -> "Validator":
    from referencing import Registry

    schema = parse_json(schema_text)
    return _dialect(schema)(schema, registry=Registry())


def subschemas(schema: object) -> Iterator[JsonSchema]:
    """A schema and all the schemas inside it."""
    if isinstance(schema, list):
        for branch in schema:
            yield from subschemas(branch)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _SCHEMA_SLOTS:
            yield from subschemas(schema.get(keyword))
        for keyword in _SCHEMA_MAPS:
            if isinstance(members := schema.get(keyword), dict):
                yield from subschemas(list(members.values()))


def schema_fault(schema: JsonSchema) -> str | None:
    """Why `schema` cannot be used, if it cannot."""
    from jsonschema import SchemaError

    try:
        _dialect(schema).check_schema(schema)
        dangling = next(_dangling_references(schema), None)
    except SchemaError as error:
        return f"at {error.json_path}: {error.message[:_LONGEST_VIOLATION]}"
    except RecursionError:
        return "it is nested too deeply to check"
    except (AttributeError, TypeError, ValueError):  # These are read before they are checked.
        return "an $id, $ref or $schema is malformed"
    if dangling is not None:
        return f"$ref '{dangling}' points at nothing inside the schema, and none is fetched"
    return None


def _dangling_references(schema: JsonSchema) -> Iterator[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in (node["$ref"] for node in subschemas(schema) if "$ref" in node):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            yield reference


def violations(value: object, schema: JsonSchema) -> list[str]:
    """The first few ways in which `value` breaks `schema`."""
    from referencing.exceptions import Unresolvable

    errors = _validator(json_text(schema)).iter_errors(value)  # type: ignore[arg-type]
    try:
        return [
            f"{error.json_path}: {error.message[:_LONGEST_VIOLATION]}"
            for error in islice(errors, _MOST_VIOLATIONS)
        ]
    except (RecursionError, Unresolvable) as error:
        return [f"$: cannot be checked against the schema ({error})"]
