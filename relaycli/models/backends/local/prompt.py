"""A request as a local model takes it: text and images, and a grammar for the forced tool."""

import json
from copy import deepcopy
from itertools import groupby
from typing import assert_never

from relaycli.core.errors import ModelInvocationError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text, well_formed
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelMessageContentPart,
    ModelTool,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.models.wire.file_parts import chat_part

# Free white space lets a model loop forever. What a grammar cannot express is validated later.
_GRAMMAR_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_MORE_PROPERTIES = ("$ref", "anyOf", "oneOf", "if", "dependentSchemas", "minProperties")


def encode_prompt(request: ModelInvocationRequest) -> JsonObject:
    """The messages and the grammar, under mistralrs' names."""
    tool, choice = request.forced_tool, request.tool_choice
    if tool is None and (request.tools or (choice and choice.type != "auto")):
        raise ModelInvocationError(
            "INVALID_REQUEST", "A local model takes tools only when one of them is forced"
        )
    if not request.messages:
        raise ModelInvocationError("INVALID_REQUEST", "A request needs at least one message")
    turns: list[tuple[str, str | FilePart]] = [
        ("user" if message.role == "tool" else message.role, _render(part))
        for message in request.messages
        for part in message.parts
    ]
    if tool is None:
        return {"messages": _merge_turns(turns)}
    grammar = {**_closed_schema(tool.input_schema), "x-guidance": _GRAMMAR_OPTIONS}
    return {
        "messages": _merge_turns([*turns, ("user", _instruction(tool))]),
        "grammar_type": "json_schema",
        "grammar": well_formed(json.dumps(grammar, ensure_ascii=False)),
    }


def _render(part: ModelMessageContentPart) -> str | FilePart:
    match part:
        case FilePart():
            return part
        case TextPart():
            return part.text
        case ToolCallPart():
            return f"Called {part.name} with {as_text(part.input)}"
        case ToolResultPart():
            label = "Error from" if part.is_error else "Result of"
            return f"{label} {part.name}: {as_text(part.output)}"
        case _:
            assert_never(part)


def _instruction(tool: ModelTool) -> str:
    # The model never sees the grammar, so it has to be told what the fields mean.
    shape = f"Answer with JSON that fits this schema: {json_text(tool.input_schema)}"
    return f"{tool.description}\n{shape}" if tool.description else shape


def _merge_turns(turns: list[tuple[str, str | FilePart]]) -> list[JsonObject]:
    """One message for each run of a role, since many chat templates want roles to alternate."""
    return [
        {"role": role, "content": _content([piece for _, piece in run])}
        for role, run in groupby(turns, key=lambda turn: turn[0])
    ]


def _content(pieces: list[str | FilePart]) -> str | list[JsonObject]:
    text = well_formed("\n\n".join(piece for piece in pieces if isinstance(piece, str)))
    images = [chat_part(piece) for piece in pieces if isinstance(piece, FilePart)]
    return [*images, {"type": "text", "text": text}] if images else text


def _closed_schema(schema: JsonSchema) -> JsonSchema:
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
