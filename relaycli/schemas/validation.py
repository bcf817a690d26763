"""Checking values against JSON Schemas. No `$ref` is ever fetched."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from relaycli.core.types import JsonSchema
from relaycli.plumbing.jsontext import json_text, parse_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_VIOLATIONS = 8
_MAX_VIOLATION_LENGTH = 300
# Keywords that some draft has, and that resemble others.
_LOOK_ALIKES = {"minContains", "maxContains", "additionalItems", "dependencies", "$dynamicAnchor"}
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
    from jsonschema.validators import extend
    from referencing import Registry

    schema = parse_json(schema_text)
    kind: type[Validator] = extend(  # type: ignore[no-untyped-call]
        _dialect(schema), {"multipleOf": _multiple_of, "pattern": _pattern}
    )
    return kind(schema, registry=Registry())


def _multiple_of(validator: "Validator", step: float, value: Any, _: object) -> Iterator[Exception]:
    """Check `multipleOf` in decimal. In binary floating point, 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _pattern(_: "Validator", pattern: str, value: Any, __: object) -> Iterator[Exception]:
    """Check `pattern`, skipping one that Python cannot compile: its tool will check it."""
    from jsonschema import ValidationError

    with suppress(re.error):
        if isinstance(value, str) and not re.search(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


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
    """Return why the schema is invalid, or `None` if it is valid."""
    from jsonschema import SchemaError

    try:
        _dialect(schema).check_schema(schema)
        dangling = next(_dangling_references(schema), None)
    except SchemaError as error:
        return f"at {error.json_path}: {error.message[:_MAX_VIOLATION_LENGTH]}"
    except RecursionError:
        return "it is nested too deeply to check"
    except (AttributeError, TypeError, ValueError):  # These are read before they are checked.
        return "an $id, $ref or $schema is malformed"
    if dangling is not None:
        return f"$ref '{dangling}' points at nothing inside the schema, and none is fetched"
    return None


def schema_mistake(schema: JsonSchema) -> str | None:
    """Return why the schema is invalid, or a probable typo in a keyword.

    Unknown keywords are legal in JSON Schema, but they check nothing.
    """
    from difflib import get_close_matches

    if fault := schema_fault(schema):
        return fault
    keywords = set(_dialect(schema).VALIDATORS)
    if schema and not keywords & set(schema):
        example = '{"type": "object", "properties": {"name": {"type": "string"}}}'
        return f"it has no keyword that constrains anything. A schema looks like {example}"
    for unknown in {key for node in subschemas(schema) for key in node} - keywords - _LOOK_ALIKES:
        if close := get_close_matches(unknown, keywords, n=1, cutoff=0.85):
            return f"'{unknown}' is no keyword. Did you mean '{close[0]}'?"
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
    try:
        errors = _validator(json_text(schema)).iter_errors(value)  # type: ignore[arg-type]
        return [
            f"{error.json_path}: {error.message[:_MAX_VIOLATION_LENGTH]}"
            for error in islice(errors, MAX_VIOLATIONS)
        ]
    except Exception as error:  # An MCP server's schema may be faulty in any way.
        return [f"$: cannot be checked against the schema ({error})"]
