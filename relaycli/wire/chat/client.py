"""Chat completions, as a client: requests out, replies in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, assert_never

from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelMessage,
    ModelTool,
    ModelUsage,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.wire.reading import (
    BaseDialect,
    CallDraft,
    ReplyReader,
    WireError,
    amount,
    count,
    member,
    object_arguments,
    provider_error,
    with_must_call_note,
)

SAMPLING_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "stop_sequences": "stop",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}

# Finish reasons by which a server says that it gave up half way.
_BROKEN_OFF = ("error", "network_error", "abort", "aborted", "insufficient_system_resource")
_STREAMED_MEMBER_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}
_REASONING_OFF = "UNSUPPORTED_OPTION: this model cannot reason beside tools, so reasoning was off"


@dataclass(frozen=True)
class Dialect(BaseDialect):
    """The ways in which "compatible" servers differ."""

    token_limit: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    forced_tool: Literal["tool_choice", "response_format", "unforced"] = "tool_choice"
    stream_usage: bool = True
    reasons_beside_tools: bool = True
    demands_reasoning: bool = False

    def after_refusal(self, body: JsonObject, error_text: str) -> Self:
        def blames(name: str, *synonyms: str) -> bool:
            return name in body and any(word in error_text for word in (name, *synonyms))

        if "max_tokens" in body and "max_completion_tokens" in error_text:
            return replace(self, token_limit="max_completion_tokens")
        if blames("max_completion_tokens"):
            return replace(self, token_limit="max_tokens")
        if blames("stream_options"):
            return replace(self, stream_usage=False)
        if blames("response_format", "json_schema") and self.forced_tool == "response_format":
            return replace(self, forced_tool="tool_choice")
        if blames("tool_choice") and self.forced_tool == "tool_choice":
            return replace(self, forced_tool="unforced")
        if "set reasoning_effort to 'none'" in error_text and "reasoning_effort" not in body:
            return replace(self, reasons_beside_tools=False)
        if "reasoning_content" in error_text and "passed back" in error_text:
            return replace(self, demands_reasoning=True)
        return super().after_refusal(body, error_text)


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
    messages = [wire for message in request.messages for wire in _encode(message, provider)]
    if dialect.demands_reasoning:
        # DeepSeek wants it even of turns that had none, such as another provider's.
        blank = {"reasoning_content": " "}
        messages = [blank | m if m["role"] == "assistant" else m for m in messages]
    body: JsonObject = {"model": model, "messages": messages, **sampling}
    if request.tools:
        body |= _encode_tools(request, request.tools, dialect)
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


def _encode_call(call: ToolCallPart) -> JsonObject:
    function = {"name": call.name, "arguments": json_text(object_arguments(call.input))}
    return {"id": call.id, "type": "function", "function": function}


def _encode(message: ModelMessage, provider: str) -> Iterator[JsonObject]:
    texts, calls, has_results = [], [], False
    for part in message.parts:
        match part:
            case TextPart():
                texts.append(part.text)
            case ToolCallPart():
                calls.append(part)
            case ToolResultPart():
                has_results = True
                # The format has no flag for a failed call.
                content = ("Error: " if part.is_error else "") + as_text(part.output)
                yield {"role": "tool", "tool_call_id": part.id, "content": content}
            case _:
                assert_never(part)
    text = "\n".join(texts)
    if has_results and not text:
        return
    state = message.state_for(provider)
    wire = {"role": "user" if message.role == "tool" else message.role, "content": text}
    if calls:
        extras = state.get("calls", {})
        tool_calls = [_encode_call(call) | extras.get(call.id, {}) for call in calls]
        yield wire | {"content": text or None, "tool_calls": tool_calls, **_echo(state)}
    else:
        yield wire | _echo(state)


def _echo(state: JsonObject) -> JsonObject:
    return member(state, "message", dict)


def _encode_tools(
    request: ModelInvocationRequest, tools: list[ModelTool], dialect: Dialect
) -> JsonObject:
    forced, choice = request.forced_tool, request.tool_choice
    if forced and dialect.forced_tool == "response_format":
        schema = {"name": forced.name, "schema": forced.input_schema, **_described(forced)}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}
    if forced and dialect.forced_tool == "unforced":
        tools = [with_must_call_note(forced)]
    tools = [dialect.adapt_tool(tool) for tool in tools]
    functions = ({"name": t.name, **_described(t), "parameters": t.input_schema} for t in tools)
    body: JsonObject = {"tools": [{"type": "function", "function": f} for f in functions]}
    if choice and dialect.forced_tool != "unforced":
        named = {"type": "function", "function": {"name": choice.name}}
        body["tool_choice"] = named if choice.type == "tool" else choice.type
    return body


def _described(tool: ModelTool) -> JsonObject:
    return {"description": tool.description} if tool.description else {}


def _add_fragment(details: list[JsonObject], fragment: JsonObject) -> None:
    """OpenRouter streams a reasoning block in pieces. The signature ends it and covers all."""
    name = _STREAMED_MEMBER_OF_DETAIL.get(member(fragment, "type", str))
    last = details[-1] if details else {}
    is_same_block = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if name and is_same_block and not last.get("signature"):
        text = member(last, name, str) + member(fragment, name, str)
        details[-1] = last | {key: value for key, value in fragment.items() if value} | {name: text}
    else:
        details.append(fragment)


class ChatCompletionReader(ReplyReader):
    """Reads a chat completion, whole or streamed."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        super().__init__(provider, model, options)
        self._reported_usage: JsonObject = {}
        self._open_calls: dict[int | None, CallDraft] = {}
        self._echoed: dict[str, list[JsonObject]] = {}
        self._echoes_reasoning = False

    def read_reply(self, reply: object) -> None:
        choice = self._read_envelope(reply)
        if "message" not in choice:
            raise WireError("it has no choice with a message")
        self._read_message(choice["message"], whole=True)
        self._read_finish(choice)
        self.ended = True

    def read_event(self, event: object) -> None:
        choice = self._read_envelope(event)
        delta = member(choice, "delta", dict)
        # A few servers stream whole messages; others repeat the message beside the last delta.
        if not delta and not self._text and not self._calls:
            delta = member(choice, "message", dict)
        self._read_message(delta, whole=False)
        self._read_finish(choice)

    def _read_envelope(self, envelope: object) -> JsonObject:
        if isinstance(envelope, dict) and envelope.get("error"):
            raise provider_error(envelope)
        self._reported_model = member(envelope, "model", str) or self._reported_model
        self._reported_usage = member(envelope, "usage", dict) or self._reported_usage
        choices = member(envelope, "choices", list)
        choice: JsonObject = next((c for c in choices if not member(c, "index", int)), {})
        if choice.get("error"):
            raise provider_error(choice)
        return choice

    def _read_finish(self, choice: JsonObject) -> None:
        reason = member(choice, "finish_reason", str)
        if reason in _BROKEN_OFF:
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", f"The server broke off its reply ({reason})"
            )
        if reason:
            self._stop_reason = "refusal" if self._stop_reason == "refusal" else reason
            self.ended = True

    def _read_message(self, message: object, *, whole: bool) -> None:
        reasoning = member(message, "reasoning_content", str)
        assert isinstance(message, dict)
        self._echoes_reasoning |= bool(reasoning)
        if isinstance(shown := reasoning or message.get("reasoning"), str):
            self._add_reasoning(shown)
        for name in ("reasoning_details", "thinking_blocks"):
            for item in member(message, name, list):
                if whole:
                    self._echoed.setdefault(name, []).append(item)
                else:
                    _add_fragment(self._echoed.setdefault(name, []), item)
        self._read_content(message)
        if refusal := member(message, "refusal", str):
            self._stop_reason = "refusal"
            self._add_text(refusal)
        calls = message.get("tool_calls") or []
        if not calls and (legacy := member(message, "function_call", dict)):
            calls = [{"function": legacy}]
        for call in calls if isinstance(calls, list) else [calls]:
            self._read_call(call, whole=whole)

    def _read_content(self, message: JsonObject) -> None:
        if not isinstance(parts := message.get("content"), list):
            self._add_text(member(message, "content", str))
            return
        for part in parts:
            if member(part, "type", str) in ("text", "output_text"):
                self._add_text(member(part, "text", str))

    def _read_call(self, call: JsonObject, *, whole: bool) -> None:
        function = member(call, "function", dict) or call
        call_id, name = as_text(call.get("id") or ""), member(function, "name", str)
        index = count(call, "index")
        draft = None if whole else self._continued_call(index, call_id, name)
        if draft is None:
            draft = CallDraft()
            self._calls.append(draft)
        self._open_calls[index] = self._open_calls[None] = draft
        draft.id = draft.id or call_id
        draft.name = draft.name or name
        if (arguments := function.get("arguments")) is not None:
            draft.arguments.append(as_text(arguments))
        if extra := call.get("extra_content"):
            draft.extras["extra_content"] = extra

    def _continued_call(self, index: int | None, call_id: str, name: str) -> CallDraft | None:
        """The call that a delta adds to. Servers leave out, repeat and reuse ids and indexes."""
        draft = self._open_calls.get(index)
        if draft is None:
            return None
        if call_id and draft.id not in ("", call_id):
            earlier = next((call for call in self._calls if call.id == call_id), None)
            return earlier or (None if name else draft)
        if name and draft.name and not call_id:
            complete = any(draft.arguments) and isinstance(draft.parsed_arguments(), dict)
            return None if complete or name != draft.name else draft
        return draft

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        details = usage.get("prompt_tokens_details")
        cached = count(details, "cached_tokens")
        return ModelUsage(
            input_tokens=count(usage, "prompt_tokens"),
            output_tokens=count(usage, "completion_tokens"),
            total_tokens=count(usage, "total_tokens"),
            cache_read_tokens=count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
            cache_write_tokens=count(details, "cache_write_tokens"),
            cost_usd=amount(usage, "cost"),
        )

    def _state(self) -> JsonObject:
        message: JsonObject = dict(self._echoed)
        if self._echoes_reasoning:
            message["reasoning_content"] = "".join(self._reasoning)
        calls = {call.id: call.extras for call in self._calls if call.extras}
        return {name: part for name, part in (("message", message), ("calls", calls)) if part}
