"""Chat completions, as a client: replies in."""

from typing import Any

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.stop_reasons import is_success, stop_kind
from relaycli.core.types import ModelUsage
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.extras import has_text
from relaycli.models.wire.members import WireError, count, member
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.usage import read_usage

# Finish reasons by which a server says that it gave up half way.
_BROKEN_OFF = ("error", "network_error", "abort", "aborted", "insufficient_system_resource")
_STREAMED_MEMBER_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}
_SOURCES = ("citations", "search_results", "annotations")
_READ_MEMBERS = frozenset(
    {
        *("content", "refusal", "tool_calls", "function_call", "extra_content", *_SOURCES),
        *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"),
        *("role", "name", "id", "channel", "thought_signature"),
    }
)


def _add_fragment(details: list[JsonObject], fragment: JsonObject) -> None:
    """Join a piece of OpenRouter's reasoning to its block, which a signature ends."""
    name = _STREAMED_MEMBER_OF_DETAIL.get(member(fragment, "type", str))
    last = details[-1] if details else {}
    is_same_block = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if name and is_same_block and not last.get("signature"):
        text = member(last, name, str) + member(fragment, name, str)
        details[-1] = last | {key: value for key, value in fragment.items() if value} | {name: text}
    else:
        details.append(fragment)


def _plain_text(event: Any, model: str) -> str | None:
    """Return the text of an event that brings nothing else, as nearly all of a stream's do."""
    try:
        [choice] = event["choices"]
        [(name, text)] = choice["delta"].items()
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    has_more = (
        event.get("model") != model
        or any(map(event.get, ("usage", "x_groq", "error", "citations")))
        or any(map(choice.get, ("index", "finish_reason", "usage", "error")))
    )
    return text if name == "content" and isinstance(text, str) and not has_more else None


class ChatCompletionReader(ReplyReader):
    """Reads a chat completion, whole or streamed."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        super().__init__(provider, model, options)
        self._open_calls: dict[int | None, CallDraft] = {}
        self._echoed: dict[str, list[JsonObject]] = {}
        self._reasoning_member = ""

    def read_reply(self, reply: object) -> None:
        choice = self._read_envelope(reply)
        if "message" not in choice:
            raise WireError("it has no choice with a message")
        self._read_message(choice["message"], whole=True)
        self._read_finish(choice)
        self.ended = True

    def read_event(self, event: object) -> None:
        if text := _plain_text(event, self._reported_model):
            self._add_text(text)
            return
        choice = self._read_envelope(event)
        delta = member(choice, "delta", dict)
        # A few servers stream whole messages; others repeat the message beside the last delta.
        if not delta and not self._text and not self._calls:
            delta = member(choice, "message", dict)
        self._read_message(delta, whole=False)
        self._read_finish(choice)

    def _read_envelope(self, envelope: object) -> JsonObject:
        self._note_model(member(envelope, "model", str))
        choices = member(envelope, "choices", list)
        choice: JsonObject = next((c for c in choices if not member(c, "index", int)), {})
        # Groq and Moonshot each have a place of their own.
        for holder in (member(envelope, "x_groq", dict), choice, envelope):
            self._note_usage(member(holder, "usage", dict))
        assert isinstance(envelope, dict)
        for holder in (envelope, choice):
            if holder.get("error"):
                raise provider_error(holder)
        self._note_tier(envelope.get("service_tier"))
        self._read_sources(envelope)
        if any(each is not choice for each in choices):
            self._extras.drop("other choices")
        return choice

    def _read_sources(self, holder: JsonObject) -> None:
        for name in _SOURCES:
            if sources := holder.get(name):
                self._extras.add_sources(name, sources)

    def _read_finish(self, choice: JsonObject) -> None:
        reason = member(choice, "finish_reason", str)
        if reason in _BROKEN_OFF:
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", f"The server broke off its reply ({reason})"
            )
        if stop_kind(reason) != "unstated":
            # Gateways report "stop" for whatever they do not know.
            fields = member(choice, "provider_specific_fields", dict)
            native = choice.get("native_finish_reason") or fields.get("native_finish_reason")
            self._stop_for(reason)
            self._stop_for(
                as_text(native) if native and not is_success(as_text(native)) else reason
            )
            self.ended = True

    def _stop_for(self, reason: str) -> None:
        """Set the stop reason, unless an earlier one has said that the reply fell short."""
        if is_success(self._stop_reason):
            self._stop_reason = reason

    def _read_message(self, message: object, *, whole: bool) -> None:
        reasoning = member(message, "reasoning_content", str)
        assert isinstance(message, dict)
        shown = reasoning or message.get("reasoning")
        if isinstance(shown, str) and shown:
            self._reasoning_member = "reasoning_content" if reasoning else "reasoning"
            self._add_reasoning(shown)
        for name in ("reasoning_details", "thinking_blocks"):
            for item in member(message, name, list):
                self._options.on_activity()
                if whole:
                    self._echoed.setdefault(name, []).append(item)
                else:
                    _add_fragment(self._echoed.setdefault(name, []), item)
        self._read_content(message)
        if refusal := member(message, "refusal", str):
            self._note_refusal()
            self._add_text(refusal)
        calls = message.get("tool_calls") or []
        if not calls and has_text(legacy := member(message, "function_call", dict)):
            calls = [{"function": legacy}]
        for call in calls if isinstance(calls, list) else [calls]:
            self._read_call(call, whole=whole)
        self._read_sources(message)
        self._extras.drop_unread(message, _READ_MEMBERS)

    def _read_content(self, message: JsonObject) -> None:
        parts = message.get("content")
        if not isinstance(parts, list):
            self._add_text(member(message, "content", str))
            return
        for part in parts:
            if member(part, "type", str) in ("text", "output_text"):
                self._add_text(member(part, "text", str))
                self._read_sources(part)
            elif isinstance(thoughts := part.get("thinking"), list):  # Mistral
                self._add_reasoning("".join(member(each, "text", str) for each in thoughts))
                self._reasoning_member = "content"
            else:
                self._extras.drop(part.get("type"))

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
        arguments = function.get("arguments")
        if arguments is not None:
            self._add_arguments(draft, as_text(arguments))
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
        return read_usage(self._reported_usage, "prompt_tokens", "completion_tokens")

    def _state(self) -> JsonObject:
        message: JsonObject = dict(self._echoed)
        reasoning = "".join(self._reasoning)
        # Most servers want it only between a call and its result, and in one form.
        is_awaited = self._calls and not message
        match self._reasoning_member:
            case "reasoning_content":
                message["reasoning_content"] = reasoning
            case "reasoning" if is_awaited:
                message["reasoning"] = reasoning
            case "content" if is_awaited:
                thought = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
                said = [{"type": "text", "text": "".join(self._text)}] if self._text else []
                message["content"] = [thought, *said]
        calls = {call.id: call.extras for call in self._calls if call.extras}
        return {name: part for name, part in (("message", message), ("calls", calls)) if part}
