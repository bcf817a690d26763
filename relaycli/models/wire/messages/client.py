"""The Messages API, as a client: requests out."""

import re
from dataclasses import dataclass, replace
from typing import Self, assert_never

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.core.schemas.native import NativeSchema, closed_form
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelMessage,
    ModelMessageContentPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.models.wire.cache_marks import has_marks, mark_last, marked_tools
from relaycli.models.wire.call_ids import CallIds
from relaycli.models.wire.dialect import BaseDialect, tool_heading
from relaycli.models.wire.file_parts import messages_block
from relaycli.models.wire.members import object_arguments
from relaycli.models.wire.messages import THINKING_BLOCKS

SAMPLING_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stop_sequences": "stop_sequences",
}

_NOT_ALLOWED_IN_IDS = re.compile(r"[^a-zA-Z0-9_-]")
_STALE_THINKING = r"(?i)bound to a different|invalid .?(signature|data)|cannot be modified"
_CAP_TOO_HIGH = r"(?i)max_?(output_?)?tokens|output tokens|context length.* requested"
_LOWER_CAPS = (16_384, 8192, 4096, 2048)
_ROOM_FOR_THE_ANSWER = 4096


@dataclass(frozen=True)
class Dialect(BaseDialect):
    """The ways in which models of the Messages API differ."""

    default_cap: int | None = None
    """The API demands a cap. This one is for requests that have none."""
    cap_to_fit: int | None = None
    """A lower one, for a prompt that leaves too little of the context window."""
    thinking_budget: int = 0
    """The cap has to be above it."""
    stale_thinking: frozenset[str] = frozenset()
    """The signatures that were rejected: a block is bound to all that came before it."""

    def after_rejection(
        self, request: ModelInvocationRequest, body: JsonObject, error: str
    ) -> Self:
        if re.search(_STALE_THINKING, error) and (signatures := _signatures(body)):
            return replace(self, stale_thinking=self.stale_thinking | signatures)
        cap = self.cap_to_fit or self.default_cap
        if cap and re.search(_CAP_TOO_HIGH, error) and request.max_output_tokens is None:
            lower = next((each for each in _LOWER_CAPS if each < cap), cap)
            if "context" in error:
                return replace(self, cap_to_fit=lower)
            return replace(self, default_cap=lower)
        return super().after_rejection(request, body, error)

    def lasting(self, earlier: Self) -> Self:
        return replace(super().lasting(earlier), cap_to_fit=None)

    def _native_form(self, schema: JsonSchema) -> NativeSchema | None:
        return closed_form(json_text(schema))


STANDARD = Dialect()


def encode_request(
    request: ModelInvocationRequest, *, provider: str, model: str, dialect: Dialect = STANDARD
) -> tuple[JsonObject, list[str]]:
    """The body for a request, and a warning for each option that it leaves out."""
    sampling, warnings = dialect.sampling(request, SAMPLING_NAMES)
    messages = dialect.messages(request)
    ids = CallIds(lambda call_id: _NOT_ALLOWED_IN_IDS.sub("_", call_id))
    system = [message for message in messages if message.role == "system"]
    system_text = "\n\n".join(message.text for message in system)
    # The system prompt stands first for now, so that a mark can fall back to it.
    turns: list[JsonObject] = [{"content": system_text}]
    is_marked = mark_last(turns, system[0].cache_mark if system else None, dialect.cache_marks)
    for message in (each for each in messages if each.role != "system"):
        # The API rejects an empty turn, such as an earlier empty reply.
        turn = _encode_message(message, provider, ids, dialect)
        if turn["content"]:
            turns.append(turn)
        is_marked |= mark_last(turns, message.cache_mark, dialect.cache_marks)
    body: JsonObject = {"model": model, "messages": turns[1:], **sampling}
    if system_text:
        body["system"] = turns[0]["content"]
    if container := _open_container(messages, provider):
        body["container"] = container
    if cap := request.max_output_tokens or dialect.cap_to_fit or dialect.default_cap:
        if request.max_output_tokens is None and cap <= dialect.thinking_budget:
            cap = dialect.thinking_budget + _ROOM_FOR_THE_ANSWER
            warnings.append(f"UNSUPPORTED_OPTION: the cap is {cap:,}, above the thinking budget")
        body["max_tokens"] = cap
    if native := dialect.native_schema(request):
        body["output_config"] = {"format": {"type": "json_schema", "schema": native.schema}}
    elif request.tools:
        body["tools"] = [
            tool_heading(tool) | {"input_schema": tool.input_schema}
            for tool in dialect.tools(request)
        ]
        if dialect.cache_marks and has_marks(request) and not is_marked:
            body["tools"] = marked_tools(body["tools"])
        choice = request.tool_choice
        if choice and dialect.may_force_tools:
            body["tool_choice"] = {"type": "any"} if choice.type == "required" else choice.to_json()
    return body, warnings


def _open_container(messages: list[ModelMessage], provider: str) -> str | None:
    """The provider's sandbox, if code in it may be waiting for a result. Older ones may be gone."""
    last = next((m for m in reversed(messages) if m.role == "assistant"), None)
    return last.state_for(provider).get("container") if last and last.tool_calls else None


def _encode_part(part: ModelMessageContentPart, ids: CallIds) -> JsonObject:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case FilePart():
            return messages_block(part)
        case ToolCallPart():
            call = {"id": ids.for_call(part.id), "name": part.name}
            return {"type": "tool_use", **call, "input": object_arguments(part.input)}
        case ToolResultPart():
            result = {"tool_use_id": ids.for_result(part.id), "content": as_text(part.output)}
            return {"type": "tool_result", **result} | ({"is_error": True} if part.is_error else {})
        case _:
            assert_never(part)


def _encode_message(
    message: ModelMessage, provider: str, ids: CallIds, dialect: Dialect
) -> JsonObject:
    role = "assistant" if message.role == "assistant" else "user"
    state = message.state_for(provider)
    blocks = state.get("interleaved") or state.get("thinking", [])
    blocks = [block for block in blocks if _signature(block) not in dialect.stale_thinking]
    if "interleaved" in state:
        # The calls are the message's own, since the results that follow name their ids.
        calls = (_encode_part(call, ids) for call in message.tool_calls)
        placed = [b | next(calls, {}) if b["type"] == "tool_use" else b for b in blocks]
        # A block that got no id held a call that has since been taken out of the message.
        placed = [block for block in placed if block["type"] != "tool_use" or "id" in block]
        return {"role": role, "content": [*placed, *calls]}
    if isinstance(message.content, str) and not blocks:
        return {"role": role, "content": message.content}
    parts = [p for p in message.parts if not isinstance(p, TextPart) or p.text.strip()]
    parts.sort(key=lambda part: not isinstance(part, ToolResultPart))  # The API wants those first.
    return {"role": role, "content": [*blocks, *(_encode_part(part, ids) for part in parts)]}


def _signature(block: JsonObject) -> str | None:
    is_thinking = block["type"] in THINKING_BLOCKS
    return as_text(block.get("signature") or block.get("data")) if is_thinking else None


def _signatures(body: JsonObject) -> set[str]:
    contents = (turn["content"] for turn in body["messages"] if isinstance(turn["content"], list))
    return {signature for blocks in contents for signature in map(_signature, blocks) if signature}
