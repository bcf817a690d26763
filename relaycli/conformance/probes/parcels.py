"""The tools that probes offer. Each schema demands a fresh value that no prompt holds."""

from relaycli.conformance.prompts import fresh_code
from relaycli.core.schemas.objects import closed_object
from relaycli.core.types import JsonSchema, ModelTool


def fresh_enum() -> JsonSchema:
    """Return a schema that allows one random word."""
    return {"type": "string", "enum": [fresh_code()]}


def parcel_tools() -> list[ModelTool]:
    """Return three tools, of which the first says where a parcel is."""
    return [
        _tool("track_parcel", "Find where a parcel is."),
        _tool("weigh_parcel", "Find how heavy a parcel is."),
        _tool("price_parcel", "Find what it costs to send a parcel."),
    ]


def _tool(name: str, description: str) -> ModelTool:
    schema = closed_object(parcel={"type": "string"}, depot=fresh_enum())
    return ModelTool(name=name, description=description, input_schema=schema)
