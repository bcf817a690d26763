"""The Messages API, as a client: requests out, replies in."""

import re
from dataclasses import dataclass, replace
from typing import Self, assert_never

from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelMessage,
    ModelMessageContentPart,
    ModelTool,
    ModelUsage,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.wire.messages import LAST_EVENT
from relaycli.wire.reading import (
    BaseDialect,
    CallDraft,
    ReplyReader,
    WireError,
    count,
    member,
    object_arguments,
    provider_error,
    with_must_call_note,
)

SAMPLING_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stop_sequences": "stop_sequences",
}

_NOT_ALLOWED_IN_IDS = re.compile(r"[^a-zA-Z0-9_-]")
_THINKING = ("thinking", "redacted_thinking")


@dataclass(frozen=True)
class Dialect(BaseDialect):
    """The ways in which models differ. Some are never forced; others not while they think."""

    may_force_tools: bool = True

    def after_refusal(self, body: JsonObject, error_text: str) -> Self:
        if "tool_choice" in body and "tool_choice" in error_text:
            return replace(self, may_force_tools=False)
        return super().after_refusal(body, error_text)


STANDARD = Dialect()


def encode_request(
    request: ModelInvocationRequest, *, provider: str, model: str, dialect: Dialect = STANDARD
) -> tuple[JsonObject, list[str]]:
    """The body for a request, and a warning for each option that it leaves out."""
    sampling, warnings = dialect.sampling(request, SAMPLING_NAMES)
    turns = [_encode(m, provider) for m in request.messages if m.role != "system"]
    # The API refuses an empty turn, such as an earlier empty reply.
    body: JsonObject = {"model": model, "messages": [t for t in turns if t["content"]], **sampling}
    if system := "\n\n".join(m.text for m in request.messages if m.role == "system"):
        body["system"] = system
    if request.max_output_tokens is not None:
        body["max_tokens"] = request.max_output_tokens
    if request.tools:
        only = None if dialect.may_force_tools else request.forced_tool
        tools = [with_must_call_note(only)] if only else request.tools
        body["tools"] = [_encode_tool(dialect.adapt_tool(tool)) for tool in tools]
        if (choice := request.tool_choice) and dialect.may_force_tools:
            body["tool_choice"] = {"type": "any"} if choice.type == "required" else choice.to_json()
    return body, warnings


def _encode_part(part: ModelMessageContentPart) -> JsonObject:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case ToolCallPart():
            call = {"id": _safe_id(part.id), "name": part.name}
            return {"type": "tool_use", **call, "input": object_arguments(part.input)}
        case ToolResultPart():
            result = {"tool_use_id": _safe_id(part.id), "content": as_text(part.output)}
            return {"type": "tool_result", **result} | ({"is_error": True} if part.is_error else {})
        case _:
            assert_never(part)


def _safe_id(call_id: str) -> str:
    """After a fallback, the history holds ids that another provider made."""
    return _NOT_ALLOWED_IN_IDS.sub("_", call_id)


def _encode(message: ModelMessage, provider: str) -> JsonObject:
    role = "assistant" if message.role == "assistant" else "user"
    state = message.state_for(provider)
    if blocks := state.get("interleaved"):
        # The calls are the message's own, since the results that follow name their ids.
        calls = map(_encode_part, message.tool_calls)
        placed = [next(calls, None) if b["type"] == "tool_use" else b for b in blocks]
        return {"role": role, "content": [*filter(None, placed), *calls]}
    thinking = state.get("thinking", [])
    if isinstance(message.content, str) and not thinking:
        return {"role": role, "content": message.content}
    parts = [p for p in message.parts if not isinstance(p, TextPart) or p.text.strip()]
    return {"role": role, "content": [*thinking, *map(_encode_part, parts)]}


def _encode_tool(tool: ModelTool) -> JsonObject:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, "input_schema": tool.input_schema}


class MessageReader(ReplyReader):
    """Reads a Messages reply, whole or streamed."""

    LAST_EVENT = LAST_EVENT

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        super().__init__(provider, model, options)
        self._reported_usage: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._open_calls: dict[int, CallDraft] = {}

    def read_reply(self, reply: object) -> None:
        if isinstance(reply, dict) and reply.get("error"):
            raise provider_error(reply)
        if not isinstance(reply, dict) or not isinstance(reply.get("content"), list):
            raise WireError("it has no list of content blocks")
        self._read_message(reply)
        self.ended = True

    def read_event(self, event: object) -> None:
        index = member(event, "index", int)
        match member(event, "type", str):
            case "message_start":
                self._read_message(member(event, "message", dict))
            case "content_block_start":
                self._start_block(index, member(event, "content_block", dict))
            case "content_block_delta":
                self._extend_block(index, member(event, "delta", dict))
            case "message_delta":
                self._read_message(
                    {**member(event, "delta", dict), "usage": member(event, "usage", dict)}
                )
            case self.LAST_EVENT:
                self.ended = True
            case "error":
                raise provider_error(event)

    def _read_message(self, message: JsonObject) -> None:
        self._reported_model = member(message, "model", str) or self._reported_model
        self._stop_reason = member(message, "stop_reason", str) or self._stop_reason
        usage = member(message, "usage", dict)
        self._reported_usage |= {name: n for name, n in usage.items() if n is not None}
        for index, block in enumerate(member(message, "content", list)):
            self._start_block(index, block)

    def _start_block(self, index: int, block: JsonObject) -> None:
        match member(block, "type", str):
            case "text":
                self._blocks[index] = {"type": "text", "text": member(block, "text", str)}
                self._add_text(("\n" if self._text else "") + member(block, "text", str))
            case "thinking" | "redacted_thinking":
                self._blocks[index] = dict(block)
                self._add_reasoning(member(block, "thinking", str))
            case "tool_use":
                draft = CallDraft(member(block, "id", str), member(block, "name", str))
                if arguments := block.get("input"):
                    draft.arguments.append(json_text(arguments))
                self._blocks[index] = {"type": "tool_use"}
                self._open_calls[index] = draft
                self._calls.append(draft)

    def _extend_block(self, index: int, delta: JsonObject) -> None:
        match member(delta, "type", str):
            case "input_json_delta" if index in self._open_calls:
                self._open_calls[index].arguments.append(member(delta, "partial_json", str))
            case "text_delta" | "thinking_delta" | "signature_delta" as kind:
                name = kind.removesuffix("_delta")
                if block := self._blocks.get(index):
                    block[name] = member(block, name, str) + member(delta, name, str)
                self._add_text(member(delta, "text", str))
                self._add_reasoning(member(delta, "thinking", str))

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        sent, received = count(usage, "input_tokens"), count(usage, "output_tokens")
        return ModelUsage(
            input_tokens=sent,
            output_tokens=received,
            total_tokens=None if sent is None or received is None else sent + received,
            cache_read_tokens=count(usage, "cache_read_input_tokens"),
            cache_write_tokens=count(usage, "cache_creation_input_tokens"),
        )

    def _state(self) -> JsonObject:
        blocks = [b for b in self._blocks.values() if b["type"] != "text" or b["text"].strip()]
        thinking = [block for block in blocks if block["type"] in _THINKING]
        # The API refuses a turn whose thinking blocks have moved.
        if blocks[: len(thinking)] != thinking:
            return {"interleaved": blocks}
        return {"thinking": thinking} if thinking else {}
