"""Closed objects, and the one that wraps any other value: a tool's arguments must be an object."""

from typing import Any

from relaycli.core.types import JsonSchema


def closed_object(**fields: JsonSchema) -> JsonSchema:
    """Return the schema of an object with exactly these fields, as strict back ends want it."""
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def is_wrapper(schema: JsonSchema) -> bool:
    """Whether a schema is `closed_object(value=…)`."""
    has_only_value = list(schema.get("properties", ())) == schema.get("required") == ["value"]
    return has_only_value and schema.get("additionalProperties") is False


def unwrap(arguments: Any) -> Any:
    """Take the value out of its wrapper. A model may have left the wrapper off."""
    is_wrapped = isinstance(arguments, dict) and list(arguments) == ["value"]
    return arguments["value"] if is_wrapped else arguments
