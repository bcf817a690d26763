"""A request as the text that a CLI reads on stdin."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from relaycli.core.errors import ModelInvocationError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_text, well_formed, well_formed_json
from relaycli.core.types import ModelInvocationRequest, ModelMessage, ModelTool, TextPart
from relaycli.models.wire.file_parts import messages_block

SYSTEM_PROMPT = "You are a helpful assistant."
# It comes first because a CLI runs input that starts with a slash as a command.
_INSTRUCTION = "Answer the last message of this conversation, following its system messages if any."


def selected_tool(name: str, request: ModelInvocationRequest) -> ModelTool | None:
    """Return the forced tool, if any. A CLI cannot choose among tools, so a choice raises."""
    choice = request.tool_choice.type if request.tool_choice else "auto"
    if request.forced_tool or (choice == "auto" and not request.tools):
        return request.forced_tool
    if not request.tools:
        message = "Tool choice requires a declared tool"
    elif choice == "auto":
        message = f"{name} profile requires an explicit tool choice"
    elif choice == "required":
        message = "Required tool choice needs exactly one declared tool"
    else:
        message = "Selected tool is not declared"
    raise ModelInvocationError("INVALID_REQUEST", message)


def write_prompt(
    request: ModelInvocationRequest, tool: ModelTool | None, *, shows_schema: bool = False
) -> str:
    """Write the instructions and the conversation as one text."""
    messages = [message.to_json() for message in _with_files_numbered(request)]
    conversation = well_formed_json({"messages": messages}).decode()
    return f"{_instructions(tool, shows_schema=shows_schema)}\n\n{conversation}"


def prompt_blocks(request: ModelInvocationRequest, tool: ModelTool | None) -> list[JsonObject]:
    """Write the same as Anthropic's content blocks: one for each message, after its files.

    The prompt cache is read by whole blocks, so a turn must only add to those of the turn before.
    """
    blocks: list[JsonObject] = [{"type": "text", "text": _instructions(tool)}]
    for message, numbered in zip(request.messages, _with_files_numbered(request), strict=True):
        blocks += map(messages_block, message.files)
        blocks.append({"type": "text", "text": well_formed_json(numbered.to_json()).decode()})
    return blocks


def _instructions(tool: ModelTool | None, *, shows_schema: bool = False) -> str:
    lines = [_INSTRUCTION]
    if tool:
        lines.append(f"The reply is the structured input of the tool {json_text(tool.name)}.")
        if tool.description:
            lines.append(f"Tool description: {tool.description}")
        fields = list(_field_descriptions(tool.input_schema, ""))
        if fields:
            lines += ["Field descriptions:", *fields]
        if shows_schema:
            schema = json_text(tool.input_schema)
            lines.append(f"Write only JSON that fits this JSON Schema: {schema}")
    return well_formed("\n".join(lines))


def _with_files_numbered(request: ModelInvocationRequest) -> list[ModelMessage]:
    numbers = count(1)

    def mark(_: FilePart) -> list[TextPart]:
        return [TextPart(text=f"[Attached file {next(numbers)}]")]

    return [message.with_files(mark) for message in request.messages]


def attached_files(request: ModelInvocationRequest, folder: Path) -> dict[Path, str | bytes]:
    """Name the request's files as the prompt numbers them, for a CLI that takes paths."""
    return {
        folder / f"file-{number}.{part.media_type.partition('/')[2]}": part.read()
        for number, part in enumerate(request.files, 1)
    }


def _field_descriptions(schema: object, path: str) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if path and isinstance(description := schema.get("description"), str):
        yield f"- {path}: {description}"
    properties = schema.get("properties")
    if isinstance(properties, dict):
        for name, field in properties.items():
            yield from _field_descriptions(field, f"{path}.{name}" if path else name)
    yield from _field_descriptions(schema.get("items"), f"{path}[]")
