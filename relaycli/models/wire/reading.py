"""What the formats' readers share: assembling a reply from its pieces."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject, as_text, join_surrogates, parse_json
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.stop_reasons import NO_ENDING
from relaycli.core.tokens import likely_tokens
from relaycli.core.types import (
    ModelInvocationResult,
    ModelToolCall,
    ModelUsage,
    ProviderState,
    new_call_id,
)
from relaycli.models.wire.extras import Extras
from relaycli.models.wire.members import WireError

_STANDARD_TIERS = ("default", "standard", "auto", "on_demand", "batch")


@dataclass(slots=True)
class CallDraft:
    """A tool call whose arguments may still be arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: JsonObject = field(default_factory=dict)

    def parsed_arguments(self) -> Any:
        text = join_surrogates("".join(self.arguments))
        # Some servers send `{}` before or after the arguments, or send them all again at the end.
        readings = [text, text.lstrip().removeprefix("{}"), text.rstrip().removesuffix("{}")]
        half = text[: len(text) // 2]
        if half * 2 == text:
            readings.append(half)
        for reading in readings:
            with suppress(ValueError):
                value = parse_json(reading, lenient=True) if reading.strip() else {}
                # Others encode them twice.
                return parse_json(value, lenient=True) if isinstance(value, str) else value
        return text


def parse_arguments(arguments: object) -> Any:
    """Read a whole call's arguments, as leniently as those of a reply."""
    return CallDraft(arguments=[as_text(arguments or "")]).parsed_arguments()


class ReplyReader(ABC):
    """Assembles a result from a whole reply, or from the events of a stream."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        self.provider = provider
        self.configured_model = model
        self.state_owner = provider
        self.ended = False
        """Whether the reply is known to be whole."""
        self.is_closed = False
        """Whether the format's last event has come."""
        self._options = options
        self._reported_model = ""
        self._reported_usage: JsonObject = {}
        self._stop_reason = ""
        self._text_is_refusal = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[CallDraft] = []
        self._extras = Extras()
        self._service_tier: str | None = None

    @abstractmethod
    def read_reply(self, reply: object) -> None: ...

    @abstractmethod
    def read_event(self, event: object) -> None: ...

    @abstractmethod
    def _usage(self) -> ModelUsage: ...

    def _state(self) -> JsonObject:
        """What the provider wants echoed on the next step."""
        return {}

    @property
    def has_started(self) -> bool:
        """Whether the model is known to have begun work."""
        return bool(
            self._text or self._reasoning or self._calls or any(self._usage().to_json().values())
        )

    @property
    def others(self) -> list[str]:
        """The names of what the reply holds besides text, reasoning and calls."""
        return self._extras.dropped

    def read_end_marker(self) -> None:
        """Take `[DONE]`, which servers that imitate other formats also send."""
        self.ended = self.is_closed = True
        if not self._stop_reason and not self._has_final_usage():
            self._stop_reason = NO_ENDING

    def _has_final_usage(self) -> bool:
        """Whether the server has counted the reply. Some show in no other way that it is whole."""
        return bool(self._usage().output_tokens)

    def abandoned(self, sent_tokens: int) -> ModelInvocationResult:
        """Return a result with no content, and the usage so far: as reported, or estimated."""
        arguments = (piece for call in self._calls for piece in call.arguments)
        received = likely_tokens("".join([*self._text, *self._reasoning, *arguments]))
        usage = self._usage()
        usage = usage.replace(
            input_tokens=usage.input_tokens or sent_tokens,
            output_tokens=max(usage.output_tokens or 0, received),
            total_tokens=None,
        )
        model = self._reported_model or self.configured_model
        return ModelInvocationResult(
            provider=self.provider, model=model, output_text="", usage=usage
        )

    def result(self, latency_ms: float) -> ModelInvocationResult:
        if not self.ended:
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE",
                "The stream stopped before the reply had ended (connection closed)",
            )
        calls = self._finish_calls()
        state = self._state()
        result = ModelInvocationResult(
            provider=self.provider,
            model=self._reported_model or self.configured_model,
            model_source="provider-reported" if self._reported_model else "configured",
            output_text=join_surrogates("".join(self._text)),
            tool_calls=calls,
            usage=self._usage(),
            latency_ms=latency_ms,
            stop_reason=self._stop_reason or None,
            reasoning=join_surrogates("".join(self._reasoning)),
            text_is_refusal=self._text_is_refusal,
            provider_state=ProviderState(self.state_owner, state) if state else None,
            service_tier=self._service_tier,
        )
        return self._extras.added_to(result)

    def _finish_calls(self) -> list[ModelToolCall]:
        ids = {""}
        for draft in self._calls:
            if not draft.name:
                raise WireError("a tool call has no name")
            if draft.id in ids:
                draft.id = new_call_id()
            ids.add(draft.id)
        return [
            ModelToolCall(id=c.id, name=c.name, input=c.parsed_arguments()) for c in self._calls
        ]

    def _note_model(self, name: str) -> None:
        if name and name != self._reported_model:
            self._reported_model = name
            self._options.on_model(name)

    def _note_usage(self, usage: JsonObject) -> None:
        self._reported_usage |= {name: n for name, n in usage.items() if n is not None}

    def _note_tier(self, tier: object) -> None:
        if tier and isinstance(tier, str):
            self._service_tier = None if tier.lower() in _STANDARD_TIERS else tier

    def _note_refusal(self) -> None:
        self._stop_reason = "refusal"
        self._text_is_refusal |= not self._text

    def _add_text(self, piece: str) -> None:
        if piece:
            self._text.append(piece)
            self._options.on_activity()
            is_held = self._text_is_refusal and not self._options.streams_refusal
            if self._options.on_text and not is_held:
                self._options.on_text(piece)

    def _add_reasoning(self, piece: str) -> None:
        if piece:
            self._reasoning.append(piece)
            self._options.on_activity()
            self._options.on_reasoning(piece)

    def _add_arguments(self, call: CallDraft, piece: str) -> None:
        if piece:
            call.arguments.append(piece)
            self._options.on_activity()
