"""Where litellm's requests and replies depart from chat completions."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from relaycli.core.plumbing.jsontext import JsonObject, well_formed
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.stop_reasons import is_success
from relaycli.core.types import ModelInvocationRequest, ModelUsage
from relaycli.models.wire.chat.client import SAMPLING_NAMES, Dialect, encode_request
from relaycli.models.wire.chat.reader import ChatCompletionReader
from relaycli.models.wire.extras import gemini_sources
from relaycli.models.wire.members import count, member

_SIGNATURE_IN_ID = "__thought__"
_BAD_CAP = r"(?i)max_?tokens|maximum tokens|output tokens"
_UNKNOWN_TO_LITELLM = ("session_id", "prompt_cache_options")
_OLLAMA_VENDORS = ("ollama", "ollama_chat")
_COST_FIELDS = ("cost", "cost_details", "is_byok")
_VENDORS_WITH_TOP_K = ("anthropic", "gemini", "vertex_ai")
_GEMINI_METADATA = tuple(
    f"vertex_ai_{kind}_metadata" for kind in ("grounding", "url_context", "citation")
)
_SERVER_TOOLS, _SIGNATURES = "server_side_tool_invocations", "thought_signatures"
# Fields that are read here, or that repeat a member of the message.
_READ_FIELDS = (
    *(_SERVER_TOOLS, _SIGNATURES, "citation", "citations"),
    *("thinking_blocks", "reasoning", "reasoning_content", "reasoning_details", "refusal"),
    "web_search_calls",
)


@dataclass(frozen=True)
class LitellmDialect(Dialect):
    """Chat completions, as litellm takes them for one vendor."""

    default_cap: int | None = None
    """For requests that have no cap, where the vendor's default is a low one."""

    def after_rejection(
        self, request: ModelInvocationRequest, body: JsonObject, error: str
    ) -> Self:
        if self.default_cap and request.max_output_tokens is None and re.search(_BAD_CAP, error):
            return replace(self, default_cap=None)
        return super().after_rejection(request, body, error)


def encode_arguments(
    request: ModelInvocationRequest,
    owner: str,
    vendor: str,
    supported: Collection[str],
    dialect: LitellmDialect,
) -> tuple[JsonObject, list[str]]:
    """The arguments of `acompletion`, and a warning for each option that `vendor` lacks."""
    names = {ours: theirs for ours, theirs in SAMPLING_NAMES.items() if theirs in supported}
    if vendor in _VENDORS_WITH_TOP_K:
        names["top_k"] = "top_k"
    sampling, warnings = dialect.sampling(request, names)
    stream = dialect.streams and "stream" in supported
    cap = request.max_output_tokens or dialect.default_cap
    request = request.replace(sampling=None, max_output_tokens=cap)
    body, _ = encode_request(request, provider=owner, model="", stream=stream, dialect=dialect)
    for message in body["messages"]:
        for call in message.get("tool_calls", ()):
            if signed := call.get("extra_content", {}).get("google"):
                call["provider_specific_fields"] = signed
    return body | sampling | {"stream": stream}, warnings


def as_arguments(body: JsonObject, vendor: str) -> JsonObject:
    """Copy a body, since litellm edits schemas in place. Lone surrogates become U+FFFD."""
    arguments = dict(json.loads(well_formed(json.dumps(body, ensure_ascii=False))))
    # litellm passes on untouched only what is under `extra_body`.
    extra = {name: arguments.pop(name) for name in _UNKNOWN_TO_LITELLM if name in arguments}
    if vendor in _OLLAMA_VENDORS:
        extra |= {"truncate": False, "shift": False}
    if extra:
        arguments["extra_body"] = extra | arguments.get("extra_body", {})
    return arguments


class LitellmReader(ChatCompletionReader):
    """Reads litellm's replies, dropping the values that it invents for missing fields."""

    def __init__(
        self, provider: str, model: str, options: ModelInvocationOptions, owner: str, name: str
    ) -> None:
        super().__init__(provider, model, options)
        self.state_owner = owner
        self._name = name
        self._vendor_fields: dict[str, list[object]] = {}

    def correct_from(self, stream: Any) -> None:
        """Undo the finish reason and usage that litellm adds to a stream that had none."""
        self.ended = bool(stream.received_finish_reason or stream.received_any_finish_reason)
        received = stream.received_finish_reason
        if isinstance(received, str) and not is_success(received):
            self._stop_for(received)
        reports = [c.usage for c in stream.chunks if _has_counts(getattr(c, "usage", None))]
        if reports:  # Its summary also leaves out OpenRouter's upstream charge.
            self._reported_usage |= {name: reports[-1].get(name) for name in _COST_FIELDS}
        else:
            self._reported_usage = {}
        is_end_marker = stream.uses_openai_chat_stream and not stream.received_any_finish_reason
        if self.ended and is_end_marker:  # litellm makes a "stop" of `[DONE]`.
            self._stop_reason = ""
            self.read_end_marker()

    def _read_envelope(self, envelope: object) -> JsonObject:
        choice = super()._read_envelope(envelope)
        # Where the provider names no model, litellm repeats the one that was asked for.
        if self._reported_model == self._name:
            self._reported_model = ""
        for name in _GEMINI_METADATA:
            for metadata in member(envelope, name, list):
                for each in metadata if isinstance(metadata, list) else [metadata]:
                    self._extras.add_sources("sources", gemini_sources(each))
        return choice

    def _read_message(self, message: object, *, whole: bool) -> None:
        fields = member(message, "provider_specific_fields", dict)
        assert isinstance(message, dict)
        for name in (_SERVER_TOOLS, _SIGNATURES):
            self._vendor_fields.setdefault(name, []).extend(member(fields, name, list))
        for run in member(fields, _SERVER_TOOLS, list):
            self._extras.drop(member(run, "tool_type", str).lower() or _SERVER_TOOLS)
        for name in ("citation", "citations"):
            self._extras.add_sources("citations", fields.get(name))
        self._extras.drop_unread(fields, _READ_FIELDS)
        super()._read_message(message | {"provider_specific_fields": None}, whole=whole)

    def _read_call(self, call: JsonObject, *, whole: bool) -> None:
        call_id, _, signature = member(call, "id", str).partition(_SIGNATURE_IN_ID)
        # Google's own place for it in this format, which the reader keeps as state.
        state = {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}
        super()._read_call(call | state | {"id": call_id}, whole=whole)

    def _usage(self) -> ModelUsage:
        if not _has_counts(self._reported_usage):
            return ModelUsage()
        usage = super()._usage()
        if self.state_owner.endswith(("/gemini", "/vertex_ai")):
            # Gemini's total also has what a search fetched, which is free.
            usage = usage.replace(
                total_tokens=(usage.input_tokens or 0) + (usage.output_tokens or 0)
            )
        if searches := count(self._reported_usage.get("server_tool_use"), "web_search_requests"):
            usage = usage.replace(web_searches=searches)
        # For other vendors, a cost here may be litellm's estimate, which is no report.
        return usage if self.state_owner.endswith("/openrouter") else usage.replace(cost_usd=None)

    def _state(self) -> JsonObject:
        state = super()._state()
        if blocks := _join_thinking(state.get("message", {}).pop("thinking_blocks", [])):
            state["message"]["thinking_blocks"] = blocks
        if self._vendor_fields.get(_SERVER_TOOLS):
            state.setdefault("message", {})["provider_specific_fields"] = self._vendor_fields
        return state


def _has_counts(usage: Any) -> bool:
    """Whether usage was really reported. litellm writes zeros where it was not."""
    return bool(usage and (usage.get("prompt_tokens") or usage.get("completion_tokens")))


def _join_thinking(pieces: list[JsonObject]) -> list[JsonObject]:
    """Join thinking blocks that streamed in pieces. The signature ends each."""
    blocks, thought = [], ""
    for piece in pieces:
        if piece.get("type") != "thinking":
            blocks.append(piece)
            continue
        thought += piece.get("thinking") or ""
        if signature := piece.get("signature"):
            blocks.append({"type": "thinking", "thinking": thought, "signature": signature})
            thought = ""
    return blocks
