"""The Responses API, as a server: requests in."""

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import JsonSchema, ToolCallPart
from relaycli.models.wire.members import WireError, member
from relaycli.models.wire.reading import parse_arguments
from relaycli.models.wire.responses.client import SAMPLING_NAMES
from relaycli.models.wire.serving import (
    ClientRequest,
    RequestReader,
    ToolOrigin,
    error_location,
    read_format,
    read_sampling,
    read_tool_choice,
    required_text,
)

TEXT_ARGUMENT = "input"
"""The one argument of the function that stands for a tool which takes plain text."""

_STATEFUL_OPTIONS = ("previous_response_id", "conversation", "background", "prompt")
_OPTIONS = (
    *("model", "input", "instructions", "stream", "stream_options", "text", "max_output_tokens"),
    *("tools", "tool_choice", "parallel_tool_calls", "store", "include", *SAMPLING_NAMES),
)
_DEFAULT_NAMESPACE = "functions"


def read_request(body: object, reader: RequestReader | None = None) -> ClientRequest:
    """Read a client's request body. Raises `WireError`, or `ApiError` if it needs stored state."""
    if not isinstance(body, dict):
        raise WireError("the body must be a JSON object")
    reader = reader or RequestReader()
    for name in filter(body.get, _STATEFUL_OPTIONS):
        reader.reject_stored_state(name)
    reader.leave_out_others(body, _OPTIONS)
    if instructions := member(body, "instructions", str):
        reader.add_system(instructions)
    origins: dict[str, ToolOrigin] = {}
    for index, item in enumerate(_input_items(body)):
        with error_location(f"input[{index}]"):
            _read_item(item, reader, origins)
    for index, tool in enumerate(member(body, "tools", list)):
        with error_location(f"tools[{index}]"):
            _read_tool(tool, reader, origins)
    if all(message.role == "system" for message in reader.messages):
        raise WireError("'input' must hold a message besides the system's")
    return ClientRequest(
        model=member(body, "model", str),
        request=reader.request(
            read_tool_choice(body.get("tool_choice"), reader),
            body.get("max_output_tokens"),
            read_sampling(body, SAMPLING_NAMES),
        ),
        schema=_read_format(member(body, "text", dict), reader),
        warnings=reader.warnings(),
        strict_tools=reader.strict_tools,
        stream=member(body, "stream", bool),
        takes_parallel_calls=body.get("parallel_tool_calls") is not False,
        tool_origins=origins,
    )


def _input_items(body: JsonObject) -> list[JsonObject]:
    text = body.get("input")
    if isinstance(text, str):
        return [{"role": "user", "content": text}]
    return member(body, "input", list)


def is_reference(item: JsonObject) -> bool:
    """Whether an input item only names an earlier one. Such an item may leave out its type."""
    return item.get("type") == "item_reference" or item.keys() == {"id"}


def _read_item(item: JsonObject, reader: RequestReader, origins: dict[str, ToolOrigin]) -> None:
    match member(item, "type", str) or "message":
        case _ if is_reference(item):
            reader.reject_stored_state("item_reference")
        case "message":
            _read_message(item, reader)
        case "function_call" | "custom_tool_call":
            reader.extend_reply("", [_read_call(item)])
        case "function_call_output" | "custom_tool_call_output":
            reader.add_result(required_text(item, "call_id"), item.get("output"))
        case "additional_tools":
            for tool in member(item, "tools", list):
                _read_tool(tool, reader, origins)
        case "reasoning":
            pass  # What the back end wants echoed stays with the server.
        case kind:
            reader.reject("an item of type", kind)


def _read_message(item: JsonObject, reader: RequestReader) -> None:
    content = item.get("content")
    match required_text(item, "role"):
        case "user":
            reader.add_user(reader.parts_of(content))
        case "system" | "developer":
            reader.add_system(reader.text_of(content))
        case "assistant":
            reader.extend_reply(reader.text_of(content), [])
        case _:
            raise WireError("'role' must be system, developer, user or assistant")


def _read_call(item: JsonObject) -> ToolCallPart:
    if item["type"] == "custom_tool_call":
        arguments = {TEXT_ARGUMENT: member(item, "input", str)}
    else:
        arguments = parse_arguments(item.get("arguments"))
    name = _flat_name(required_text(item, "name"), member(item, "namespace", str))
    return ToolCallPart(id=required_text(item, "call_id"), name=name, input=arguments)


def _flat_name(name: str, namespace: str) -> str:
    return name if namespace in ("", _DEFAULT_NAMESPACE) else f"{namespace}__{name}"


def _read_tool(
    tool: JsonObject, reader: RequestReader, origins: dict[str, ToolOrigin], namespace: str = ""
) -> None:
    match kind := required_text(tool, "type"):
        case "namespace" if not namespace:
            for inner in member(tool, "tools", list):
                _read_tool(inner, reader, origins, required_text(tool, "name"))
        case "function" | "custom":
            origin = ToolOrigin(required_text(tool, "name"), namespace, kind == "custom")
            name = _flat_name(origin.name, namespace)
            origins[name] = origin
            fields = _as_function(tool) if origin.takes_text else tool
            reader.add_tool(fields | {"name": name}, "parameters")
        # codex offers these two unasked, and works without them.
        case _ if kind == "tool_search" or "external_web_access" in tool:
            reader.leave_out(f"tools.{kind}")
        case _:
            reader.reject("a tool of type", kind)


def _as_function(tool: JsonObject) -> JsonObject:
    text = {"type": "string"}
    wanted = member(tool, "format", dict)
    if grammar := member(wanted, "definition", str):
        text["description"] = f"Text in this {member(wanted, 'syntax', str)} grammar:\n{grammar}"
    schema = {"type": "object", "properties": {TEXT_ARGUMENT: text}, "required": [TEXT_ARGUMENT]}
    return {"description": tool.get("description"), "parameters": schema}


def _read_format(text: JsonObject, reader: RequestReader) -> JsonSchema | None:
    reader.leave_out_others(text, ("format",), "text.")
    with error_location("text.format"):
        wanted = member(text, "format", dict)
        return read_format(wanted, wanted)
