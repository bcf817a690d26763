"""A request as a local model takes it: text and images, and the forced tool's schema."""

from itertools import groupby
from typing import assert_never

from relaycli.core.errors import ModelInvocationError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text, well_formed
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelMessageContentPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.models.wire.dialect import BaseDialect
from relaycli.models.wire.file_parts import chat_part


def encode_prompt(request: ModelInvocationRequest, *, has_system_role: bool = True) -> JsonObject:
    """The messages under mistralrs' names, and the schema if there is one."""
    tool, choice = request.forced_tool, request.tool_choice
    if tool is None and (request.tools or (choice and choice.type != "auto")):
        raise ModelInvocationError(
            "INVALID_REQUEST", "A local model takes tools only when one of them is forced"
        )
    if not request.messages:
        raise ModelInvocationError("INVALID_REQUEST", "A request needs at least one message")
    # The model never sees a grammar, so it is shown the schema. That goes before a row's text,
    # where it is read once for all rows.
    dialect = BaseDialect(
        native_output="forced_tools", schema_shown="as_system", has_system_role=has_system_role
    )
    turns: list[tuple[str, str | FilePart]] = [
        ("user" if message.role == "tool" else message.role, _render(part))
        for message in dialect.messages(request)
        for part in message.parts
    ]
    schema = {"schema": tool.input_schema} if tool else {}
    return {"messages": _merge_turns(turns), **schema}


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
