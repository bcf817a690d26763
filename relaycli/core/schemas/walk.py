"""Finding the schemas inside a schema."""

from collections.abc import Iterator

from relaycli.core.plumbing.jsontext import JsonObject

_SCHEMA_MAPS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_SCHEMA_SLOTS = (
    *("items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def subschemas(schema: object) -> Iterator[JsonObject]:
    """A schema and all the schemas inside it."""
    if isinstance(schema, list):
        for branch in schema:
            yield from subschemas(branch)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _SCHEMA_SLOTS:
            if keyword in schema:
                yield from subschemas(schema[keyword])
        for keyword in _SCHEMA_MAPS:
            members = schema.get(keyword)
            if isinstance(members, dict):
                yield from subschemas(list(members.values()))
