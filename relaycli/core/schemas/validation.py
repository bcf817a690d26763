"""Checking values against JSON Schemas. No `$ref` is ever fetched."""

import marshal
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from relaycli.core.plumbing.jsontext import json_text, parse_json
from relaycli.core.schemas.formats import EXAMPLES, ClassSchema, format_checker
from relaycli.core.schemas.modern import modernised
from relaycli.core.schemas.patterns import compiled, matches, with_names_matched
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import JsonSchema

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_VIOLATIONS = 8
_MAX_VIOLATION_LENGTH = 300
# Valid keywords that would be taken for typos of others.
_LOOK_ALIKES = {"minContains", "maxContains", "additionalItems", "dependencies", "$dynamicAnchor"}
_EXCLUSIVE_BOUNDS = ("exclusiveMinimum", "exclusiveMaximum")


def _dialect(schema: JsonSchema) -> "type[Validator]":
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


def _normalised(schema: JsonSchema) -> JsonSchema:
    """Restate the keywords that the schema's own draft would misread."""
    from jsonschema import Draft4Validator, Draft202012Validator

    dialect = _dialect(schema)
    if dialect is Draft202012Validator:
        return modernised(schema)
    bounds = (node.get(key) for node in subschemas(schema) for key in _EXCLUSIVE_BOUNDS)
    is_mislabelled = dialect is not Draft4Validator and bool in map(type, bounds)
    return modernised(schema, only_nullable=not is_mislabelled)


@lru_cache(maxsize=256)
def _validator(schema_text: str, *, checks_formats: bool) -> "Validator":
    from jsonschema.validators import extend
    from referencing import Registry

    schema = _normalised(parse_json(schema_text))
    keywords: dict[str, object] = {"multipleOf": _multiple_of, "pattern": _pattern}
    if checks_formats:
        keywords["format"] = _format
    kind: type[Validator] = extend(_dialect(schema), keywords)  # type: ignore[no-untyped-call]
    # Wherever jsonschema meets this keyword, it goes back to the class without our checks.
    for node in subschemas(schema):
        node.pop("$schema", None)
    return kind(schema, registry=Registry())


def _multiple_of(validator: "Validator", step: float, value: Any, _: object) -> Iterator[Exception]:
    """Check `multipleOf` in decimal. In binary floating point, 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _pattern(_: "Validator", pattern: str, value: Any, __: object) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _format(_: "Validator", name: object, value: Any, __: object) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(name, str) and not format_checker().conforms(value, name):
        yield ValidationError(f"{value!r} is not a valid {name}, such as {EXAMPLES[name]}")


def schema_fault(schema: JsonSchema) -> str | None:
    """Return why the schema is invalid, or `None` if it is valid."""
    # A check takes milliseconds, and a server or a loop meets the same schema again and again.
    try:
        frozen = marshal.dumps(schema, 2)  # Later versions may write equal values differently.
    except ValueError:
        return _fault_in(schema)
    return _remembered_fault(frozen)


@lru_cache(maxsize=256)
def _remembered_fault(frozen: bytes) -> str | None:
    return _fault_in(marshal.loads(frozen))


def _fault_in(schema: JsonSchema) -> str | None:
    from jsonschema import FormatChecker, SchemaError

    formats = FormatChecker(())
    formats.checks("regex")(lambda pattern: not isinstance(pattern, str) or bool(compiled(pattern)))
    try:
        schema = _normalised(schema)
        _dialect(schema).check_schema(schema, format_checker=formats)  # type: ignore[call-arg]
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


def violations(value: object, schema: JsonSchema, *, checks_formats: bool = True) -> list[str]:
    """The first few ways in which `value` breaks `schema`."""
    checks_formats = checks_formats and not isinstance(schema, ClassSchema)
    try:
        schema_text = json_text(schema)
        validator = _validator(schema_text, checks_formats=checks_formats)
        if '"patternProperties"' in schema_text:
            validator = validator.evolve(
                schema=with_names_matched(cast("JsonSchema", validator.schema), value)
            )
        errors = validator.iter_errors(value)  # type: ignore[arg-type]
        return [
            f"{error.json_path}: {error.message[:_MAX_VIOLATION_LENGTH]}"
            for error in islice(errors, MAX_VIOLATIONS)
        ]
    except Exception as error:  # An MCP server's schema may be faulty in any way.
        return [f"$: cannot be checked against the schema ({error})"]
