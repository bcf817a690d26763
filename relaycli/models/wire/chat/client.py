"""Chat completions, as a client: requests out."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, assert_never

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelMessage,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.models.wire.cache_marks import has_marks, mark_last, session_id
from relaycli.models.wire.call_ids import CallIds
from relaycli.models.wire.dialect import BaseDialect, schema_format, tool_heading
from relaycli.models.wire.file_parts import chat_part
from relaycli.models.wire.members import member, object_arguments

SAMPLING_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "stop_sequences": "stop",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}

_BAD_CALL_ID = r"(?i)tool[ _]?(call|use)[ _]?id|tool_calls\W+\d+\W+id|ids must be unique"
_BAD_ECHO = r"(?i)messages.*\breasoning\b|(property|field|key)\W+reasoning\b"
_REASONING_OFF = "UNSUPPORTED_OPTION: this model cannot reason beside tools, so reasoning was off"


@dataclass(frozen=True)
class Dialect(BaseDialect):
    """The ways in which "compatible" servers differ."""

    token_limit: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    stream_usage: bool = True
    reasons_beside_tools: bool = True
    may_turn_reasoning_off: bool = True
    """False while the Responses API, which allows both, is still to be tried."""
    demands_reasoning: bool = False
    takes_reasoning_back: bool = True
    short_call_ids: bool = False
    routes_by_session: bool = False
    """Whether calls stay with one upstream, and so with its cache, only if they share an id."""

    def after_rejection(
        self, request: ModelInvocationRequest, body: JsonObject, error: str
    ) -> Self:
        if "max_tokens" in body and "max_completion_tokens" in error:
            return replace(self, token_limit="max_completion_tokens")
        if "max_completion_tokens" in body and "max_completion_tokens" in error:
            return replace(self, token_limit="max_tokens")
        if "session_id" in body and "session_id" in error:
            return replace(self, routes_by_session=False)
        if "stream_options" in body and re.search("stream_options|include_usage", error):
            return replace(self, stream_usage=False)
        if "set reasoning_effort to 'none'" in error and "reasoning_effort" not in body:
            return replace(self, reasons_beside_tools=not self.may_turn_reasoning_off)
        if "reasoning_content" in error and "passed back" in error:
            return replace(self, demands_reasoning=True)
        if re.search(_BAD_ECHO, error) and any("reasoning" in each for each in body["messages"]):
            return replace(self, takes_reasoning_back=False)
        if re.search(_BAD_CALL_ID, error) and any(m.tool_calls for m in request.messages):
            return replace(self, short_call_ids=True)
        return super().after_rejection(request, body, error)


STANDARD = Dialect()


def encode_request(
    request: ModelInvocationRequest,
    *,
    provider: str,
    model: str,
    stream: bool = False,
    dialect: Dialect = STANDARD,
) -> tuple[JsonObject, list[str]]:
    """The body for a request, and a warning for each option that it leaves out."""
    sampling, warnings = dialect.sampling(request, SAMPLING_NAMES)
    # Ids stay as they are until a server objects: some keep a signature in theirs.
    ids = CallIds(lambda _: None) if dialect.short_call_ids else None
    messages: list[JsonObject] = []
    for each in dialect.messages(request):
        messages += _encode_message(each, provider, ids)
        mark_last(messages, each.cache_mark, dialect.cache_marks)
    if not dialect.takes_reasoning_back:
        messages = [{k: v for k, v in each.items() if k != "reasoning"} for each in messages]
    if dialect.demands_reasoning:
        # DeepSeek wants it even of turns that had none, such as another provider's.
        blank = {"reasoning_content": " "}
        messages = [blank | m if m["role"] == "assistant" else m for m in messages]
    body: JsonObject = {"model": model, "messages": messages, **sampling}
    body |= _encode_tools(request, dialect) | dialect.cache_options(request)
    if dialect.routes_by_session and has_marks(request):
        body["session_id"] = session_id(request)
    if "tools" in body and not dialect.reasons_beside_tools:
        body["reasoning_effort"] = "none"
        warnings.append(_REASONING_OFF)
    if request.max_output_tokens is not None:
        body[dialect.token_limit] = request.max_output_tokens
    if stream:
        body["stream"] = True
        if dialect.stream_usage:
            body["stream_options"] = {"include_usage": True}
    return body, warnings


def _encode_call(call: ToolCallPart, ids: CallIds | None) -> JsonObject:
    function = {"name": call.name, "arguments": json_text(object_arguments(call.input))}
    return {
        "id": ids.for_call(call.id) if ids else call.id,
        "type": "function",
        "function": function,
    }


def _encode_message(
    message: ModelMessage, provider: str, ids: CallIds | None
) -> Iterator[JsonObject]:
    texts, calls, has_results = [], [], False
    for part in message.parts:
        match part:
            case TextPart():
                texts.append(part.text)
            case FilePart():
                pass
            case ToolCallPart():
                calls.append(part)
            case ToolResultPart():
                has_results = True
                call_id = ids.for_result(part.id) if ids else part.id
                yield {"role": "tool", "tool_call_id": call_id, "content": result_text(part)}
            case _:
                assert_never(part)
    if message.files:
        yield {"role": "user", "content": content_parts(message, "text", chat_part)}
        return
    text = "\n".join(texts)
    if has_results and not text:
        return
    state = message.state_for(provider)
    wire: JsonObject = {"role": "user" if message.role == "tool" else message.role, "content": text}
    if calls:
        extras = state.get("calls", {})
        tool_calls = [_encode_call(call, ids) | extras.get(call.id, {}) for call in calls]
        wire |= {"content": text or None, "tool_calls": tool_calls}
    yield wire | member(state, "message", dict)


def content_parts(
    message: ModelMessage, text_type: str, encode_file: Callable[[FilePart], JsonObject]
) -> list[JsonObject]:
    """Return a message's texts and files in their order, for OpenAI's formats."""
    return [
        encode_file(part) if isinstance(part, FilePart) else {"type": text_type, "text": part.text}
        for part in message.parts
        if isinstance(part, FilePart) or (isinstance(part, TextPart) and part.text.strip())
    ]


def result_text(result: ToolResultPart) -> str:
    """Return a tool's result for OpenAI's formats, which have no flag for a failed call."""
    return ("Error: " if result.is_error else "") + as_text(result.output)


def _encode_tools(request: ModelInvocationRequest, dialect: Dialect) -> JsonObject:
    if native := dialect.native_schema(request):
        schema = schema_format(request, native)
        return {"response_format": {"type": "json_schema", "json_schema": schema}}
    if not request.tools:
        return {}
    functions = (tool_heading(t) | {"parameters": t.input_schema} for t in dialect.tools(request))
    body: JsonObject = {"tools": [{"type": "function", "function": f} for f in functions]}
    choice = request.tool_choice
    if choice and dialect.may_force_tools:
        named = {"type": "function", "function": {"name": choice.name}}
        body["tool_choice"] = named if choice.type == "tool" else choice.type
    return body
