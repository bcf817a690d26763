"""Chat completions, as a server: requests in, replies out."""

import secrets
import time
from collections.abc import Iterator

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationResult,
    ModelToolCall,
    ModelUsage,
    ToolCallPart,
)
from relaycli.models.wire.chat import END_MARKER, ROUTE
from relaycli.models.wire.chat.client import SAMPLING_NAMES
from relaycli.models.wire.members import WireError, member
from relaycli.models.wire.reading import parse_arguments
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
    read_format,
    read_sampling,
    read_tool_choice,
    required_text,
)

PATH = f"/v1{ROUTE}"
STREAM_END = f"data: {END_MARKER}\n\n".encode()

_SAMPLING_NAMES = SAMPLING_NAMES | {"top_k": "top_k"}
_OPTIONS = (
    *("model", "messages", "stream", "stream_options", "n", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "max_tokens", "max_completion_tokens"),
    *_SAMPLING_NAMES.values(),
)
_UNSUPPORTED_OPTIONS = ("audio", "web_search_options", "functions")
# Besides the reply itself, clients send back what we or their SDK added to it.
_REPLY_FIELDS = (
    *("role", "content", "tool_calls", "refusal", "parsed"),
    *("reasoning", "reasoning_content", "provider_specific_fields"),
)
_FINISH_REASONS = {
    "whole": "stop",
    "calls": "tool_calls",
    "cut": "length",
    "refused": "content_filter",
}
_FIELD_OF_PIECE = {"text": "content", "reasoning": "reasoning_content", "refusal": "refusal"}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def read_request(body: object, reader: RequestReader | None = None) -> ClientRequest:
    """Read a client's request body. Raises `WireError`."""
    if not isinstance(body, dict):
        raise WireError("the body must be a JSON object")
    reader = reader or RequestReader()
    _check_options(body, reader)
    for index, message in enumerate(member(body, "messages", list)):
        with error_location(f"messages[{index}]"):
            read_message(message, reader)
    for index, tool in enumerate(member(body, "tools", list)):
        with error_location(f"tools[{index}]"):
            kind = member(tool, "type", str) or "function"
            if kind != "function":
                reader.reject("a tool of type", kind)
                continue
            reader.add_tool(member(tool, "function", dict), "parameters")
            reader.leave_out_others(tool, ("type", "function"), "tool.")
    limit = body.get("max_completion_tokens")
    return ClientRequest(
        model=member(body, "model", str),
        request=reader.request(
            read_tool_choice(body.get("tool_choice"), reader),
            body.get("max_tokens") if limit is None else limit,
            read_sampling(body, _SAMPLING_NAMES),
        ),
        schema=_read_format(member(body, "response_format", dict), reader),
        warnings=reader.warnings(),
        strict_tools=reader.strict_tools,
        stream=member(body, "stream", bool),
        takes_parallel_calls=body.get("parallel_tool_calls") is not False,
        wants_usage=member(member(body, "stream_options", dict), "include_usage", bool),
    )


def _check_options(body: JsonObject, reader: RequestReader) -> None:
    if body.get("n") not in (None, 1):
        raise WireError("'n' must be 1: relay gives one reply to a request")
    for name in _UNSUPPORTED_OPTIONS:
        if body.get(name) not in (None, []):
            reader.reject("the option", name)
    reader.leave_out_others(body, _OPTIONS)


def read_message(message: JsonObject, reader: RequestReader) -> None:
    """Add one message of this format to `reader`."""
    role, content = required_text(message, "role"), message.get("content")
    known: tuple[str, ...] = ("role", "content")
    match role:
        case "user":
            reader.add_user(reader.parts_of(content))
        case "system" | "developer":
            reader.add_system(reader.text_of(content))
        case "assistant":
            calls = [_read_call(call) for call in member(message, "tool_calls", list)]
            reader.add_reply(reader.text_of(content) or member(message, "refusal", str), calls)
            known = _REPLY_FIELDS
        case "tool":
            reader.add_result(required_text(message, "tool_call_id"), content)
            known += ("tool_call_id", "name")
        case _:
            raise WireError("'role' must be system, developer, user, assistant or tool")
    reader.leave_out_others(message, known, "message.")


def _read_call(call: JsonObject) -> ToolCallPart:
    function = member(call, "function", dict)
    return ToolCallPart(
        id=required_text(call, "id"),
        name=required_text(function, "name"),
        input=parse_arguments(function.get("arguments")),
    )


def _read_format(wanted: JsonObject, reader: RequestReader) -> JsonSchema | None:
    with error_location("response_format"):
        holder = member(wanted, "json_schema", dict) if wanted.get("type") == "json_schema" else {}
        reader.leave_out_others(holder, ("name", "schema", "strict"), "json_schema.")
        return read_format(wanted, holder)


class ChatCompletionWriter(ReplyWriter):
    """Writes a reply as a chat completion, or as its chunks."""

    def __init__(self, asked: ClientRequest, target: str) -> None:
        super().__init__(asked, target)
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._opening = {"role": "assistant"}

    def whole(self, reply: ModelInvocationResult) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": reply.output_text}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if calls := [_write_call(call) for call in reply.tool_calls]:
            message |= {"content": reply.output_text or None, "tool_calls": calls}
        if reply.text_is_refusal:
            message |= {"content": None, "refusal": reply.output_text}
        return self._head | {
            "object": "chat.completion",
            "model": reply.model,
            "choices": [{"index": 0, "message": message, "finish_reason": _finish_reason(reply)}],
            "usage": _write_usage(reply.usage),
            "relay": provenance(reply),
        }

    def piece(self, kind: PieceKind, text: str) -> Iterator[JsonObject]:
        yield self._chunk({_FIELD_OF_PIECE[kind]: text})

    def end(self, reply: ModelInvocationResult) -> Iterator[JsonObject]:
        for index, call in enumerate(reply.tool_calls):
            yield self._chunk({"tool_calls": [{"index": index, **_write_call(call)}]})
        yield self._chunk({}, _finish_reason(reply)) | {"relay": provenance(reply)}
        if self._asked.wants_usage and (usage := _write_usage(reply.usage)):
            yield self._chunk({}) | {"choices": [], "usage": usage}

    def _chunk(self, delta: JsonObject, finish: str | None = None) -> JsonObject:
        delta, self._opening = self._opening | delta, {}
        return self._head | {
            "object": "chat.completion.chunk",
            "model": self._model,
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
        }


def _finish_reason(reply: ModelInvocationResult) -> str:
    return "stop" if reply.text_is_refusal else _FINISH_REASONS[ending_of(reply)]


def _write_call(call: ModelToolCall) -> JsonObject:
    # Broken arguments go out as they came. Mended to {}, the client would run the tool on them.
    function = {"name": call.name, "arguments": as_text(call.input)}
    return {"id": call.id, "type": "function", "function": function}


def _write_usage(usage: ModelUsage) -> JsonObject | None:
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    sent, received = usage.input_tokens or 0, usage.output_tokens or 0
    written: JsonObject = {
        "prompt_tokens": sent,
        "completion_tokens": received,
        "total_tokens": usage.total_tokens or sent + received,
    }
    if usage.cache_read_tokens is not None:
        written["prompt_tokens_details"] = {"cached_tokens": usage.cache_read_tokens}
    return written if usage.cost_usd is None else written | {"cost": usage.cost_usd}


writer = ChatCompletionWriter
frame = server_sent_event


def error_body(error: ApiError) -> JsonObject:
    """Return the body of an error response."""
    other = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, other)
    return {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}


def model_list(names: list[str]) -> JsonObject:
    """Return the body for `GET /v1/models`."""
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "relay"} for name in names]
    return {"object": "list", "data": models}
