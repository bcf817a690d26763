"""The Messages API, as a server: requests in, replies out."""

import secrets
from collections.abc import Iterator

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationResult,
    ModelToolCall,
    ModelToolChoice,
    ModelUsage,
    ToolCallPart,
)
from relaycli.models.wire.members import WireError, member
from relaycli.models.wire.messages import ROUTE, THINKING_BLOCKS
from relaycli.models.wire.messages.client import SAMPLING_NAMES
from relaycli.models.wire.replies import (
    PieceKind,
    ReplyWriter,
    ending_of,
    provenance,
    server_sent_event,
)
from relaycli.models.wire.serving import (
    ApiError,
    ClientRequest,
    RequestReader,
    error_location,
    read_sampling,
    read_schema,
    required_text,
)

PATH = ROUTE
STREAM_END = b""

_OPTIONS = (
    *("model", "messages", "system", "stream", "max_tokens", "tools", "tool_choice"),
    *("output_config", "output_format", *SAMPLING_NAMES.values()),
)
_UNSUPPORTED_OPTIONS = ("mcp_servers", "container")
_STOP_REASONS = {
    "whole": "end_turn",
    "calls": "tool_use",
    "cut": "max_tokens",
    "refused": "refusal",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
# The back end's own signature stays with the server, which alone knows whose it is.
_SIGNATURE = "relay"


def read_request(body: object, reader: RequestReader | None = None) -> ClientRequest:
    """Read a client's request body. Raises `WireError`."""
    if not isinstance(body, dict):
        raise WireError("the body must be a JSON object")
    reader = reader or RequestReader()
    if body.get("thread"):
        # On this code, the SDK's tool runner goes on with the whole history.
        reader.reject_stored_state("thread", {"error_code": "thread_unsupported_request"})
    for name in _UNSUPPORTED_OPTIONS:
        if body.get(name):
            reader.reject("the option", name)
    reader.leave_out_others(body, _OPTIONS)
    with error_location("system"):
        if system := reader.text_of(body.get("system")):
            reader.add_system(system)
    for index, message in enumerate(member(body, "messages", list)):
        with error_location(f"messages[{index}]"):
            read_message(message, reader)
    for index, tool in enumerate(member(body, "tools", list)):
        with error_location(f"tools[{index}]"):
            kind = member(tool, "type", str) or "custom"
            if kind != "custom":
                reader.reject("a tool of type", kind)
                continue
            reader.add_tool(tool, "input_schema")
    tool_choice = member(body, "tool_choice", dict)
    choice = _read_choice(tool_choice, reader)
    return ClientRequest(
        model=member(body, "model", str),
        request=reader.request(choice, body.get("max_tokens"), read_sampling(body, SAMPLING_NAMES)),
        schema=_read_format(body, reader),
        warnings=reader.warnings(),
        strict_tools=reader.strict_tools,
        stream=member(body, "stream", bool),
        # A client that did not ask for thinking expects its text in the first block.
        wants_reasoning=member(body, "thinking", dict).get("type") not in (None, "disabled"),
        takes_parallel_calls=not tool_choice.get("disable_parallel_tool_use"),
        takes_broken_arguments=False,
    )


def read_message(message: JsonObject, reader: RequestReader) -> None:
    """Add one message of this format to `reader`."""
    role, content = required_text(message, "role"), message.get("content")
    reader.leave_out_others(message, ("role", "content"), "message.")
    match role:
        case "system":
            reader.add_system(reader.text_of(content))
        case "assistant":
            _, content = _take(content, *THINKING_BLOCKS)
            calls, content = _take(content, "tool_use")
            reader.add_reply(reader.text_of(content), [_read_call(c, reader) for c in calls])
        case "user":
            results, content = _take(content, "tool_result")
            for result in results:
                _read_result(result, reader)
            if content or not results:
                reader.add_user(reader.parts_of(content))
        case _:
            raise WireError("'role' must be user, assistant or system")


def _take(content: object, *kinds: str) -> tuple[list[JsonObject], object]:
    """The blocks of these kinds, and the rest of the content."""
    if not isinstance(content, list):
        return [], content
    taken = [block for block in content if required_text(block, "type") in kinds]
    return taken, [block for block in content if block["type"] not in kinds]


def _read_call(block: JsonObject, reader: RequestReader) -> ToolCallPart:
    reader.leave_out_others(block, ("type", "id", "name", "input"), "content.")
    arguments = member(block, "input", dict)
    return ToolCallPart(
        id=required_text(block, "id"), name=required_text(block, "name"), input=arguments
    )


def _read_result(block: JsonObject, reader: RequestReader) -> None:
    reader.leave_out_others(block, ("type", "tool_use_id", "content", "is_error"), "content.")
    output, failed = block.get("content"), member(block, "is_error", bool)
    reader.add_result(required_text(block, "tool_use_id"), output, is_error=failed)


def _read_choice(choice: JsonObject, reader: RequestReader) -> ModelToolChoice | None:
    reader.leave_out_others(choice, ("type", "name", "disable_parallel_tool_use"), "tool_choice.")
    with error_location("tool_choice"):
        match required_text(choice, "type") if choice else "auto":
            case "none":
                return None
            case "auto":
                return ModelToolChoice(type="auto")
            case "any":
                return ModelToolChoice(type="required")
            case "tool":
                return ModelToolChoice(type="tool", name=required_text(choice, "name"))
        raise WireError("'type' must be none, auto, any or tool")


def _read_format(body: JsonObject, reader: RequestReader) -> JsonSchema | None:
    config = member(body, "output_config", dict)
    reader.leave_out_others(config, ("format",), "output_config.")
    with error_location("output_config.format"):
        wanted = member(config, "format", dict) or member(body, "output_format", dict)
        if wanted and wanted.get("type") != "json_schema":
            raise WireError("'type' must be json_schema")
        return read_schema(wanted) if wanted else None


class MessageWriter(ReplyWriter):
    """Writes a reply as a message, or as its events."""

    def __init__(self, asked: ClientRequest, target: str) -> None:
        super().__init__(asked, target)
        self._head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
        self._index = -1
        self._open_kind = ""

    def whole(self, reply: ModelInvocationResult) -> JsonObject:
        blocks = [_thinking(reply.reasoning, _SIGNATURE)] if reply.reasoning else []
        if reply.output_text or not reply.tool_calls:
            blocks.append({"type": "text", "text": reply.output_text})
        return self._head | {
            "model": reply.model,
            "content": [*blocks, *map(_write_call, reply.tool_calls)],
            **_write_stop(reply),
            "usage": _write_usage(reply.usage),
            "relay": provenance(reply),
        }

    def piece(self, kind: PieceKind, text: str) -> Iterator[JsonObject]:
        block = _thinking("", "") if kind == "reasoning" else {"type": "text", "text": ""}
        if self._open_kind != (name := block["type"]):
            yield from self._open(block)
        yield self._delta({"type": f"{name}_delta", name: text})

    def end(self, reply: ModelInvocationResult) -> Iterator[JsonObject]:
        if not reply.output_text and not reply.tool_calls:
            yield from self.piece("text", "")
        for call in reply.tool_calls:
            yield from self._open(_write_call(call) | {"input": {}})
            yield self._delta({"type": "input_json_delta", "partial_json": json_text(call.input)})
        yield from self._close()
        yield {
            "type": "message_delta",
            "delta": _write_stop(reply),
            "usage": _write_usage(reply.usage),
            "relay": provenance(reply),
        }
        yield {"type": "message_stop"}

    def _open(self, block: JsonObject) -> Iterator[JsonObject]:
        if self._open_kind:
            yield from self._close()
        else:
            unknown = {"stop_reason": None, "stop_sequence": None}
            start = {"model": self._model, "content": [], "usage": _write_usage(ModelUsage())}
            yield {"type": "message_start", "message": self._head | start | unknown}
        self._index += 1
        self._open_kind = block["type"]
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _close(self) -> Iterator[JsonObject]:
        if self._open_kind == "thinking":
            yield self._delta({"type": "signature_delta", "signature": _SIGNATURE})
        yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, delta: JsonObject) -> JsonObject:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}


def _thinking(text: str, signature: str) -> JsonObject:
    return {"type": "thinking", "thinking": text, "signature": signature}


def _write_call(call: ModelToolCall) -> JsonObject:
    # The id stays as it is, since the back end must know it again.
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}


def _write_stop(reply: ModelInvocationResult) -> JsonObject:
    reason = _STOP_REASONS[ending_of(reply)]
    if reason == "end_turn" and reply.stop_reason == "stop_sequence":
        reason = "stop_sequence"
    return {"stop_reason": reason, "stop_sequence": None}


def _write_usage(usage: ModelUsage) -> JsonObject:
    # The format has no way to say that the first two are unknown.
    return {
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }


writer = MessageWriter


def frame(event: JsonObject) -> bytes:
    """Encode one event of a stream."""
    return server_sent_event(event, event["type"])


def error_body(error: ApiError) -> JsonObject:
    """Return the body of an error response."""
    other = "api_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, other)
    details = {"details": error.details} if error.details else {}
    return {"type": "error", "error": {"type": kind, "message": str(error), **details}}


def model_list(names: list[str]) -> JsonObject:
    """Return the body for `GET /v1/models`."""
    models = [
        {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        for name in names
    ]
    return {"data": models, "has_more": False, "first_id": names[0], "last_id": names[-1]}
