"""What the formats' client sides share: reading replies and errors, and adapting to refusals."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelTool,
    ModelToolCall,
    ModelUsage,
    ProviderState,
    new_call_id,
)
from relaycli.plumbing.jsontext import JsonObject, as_text, join_surrogates, json_text, parse_json

_T = TypeVar("_T")

_MAX_MESSAGE_LENGTH = 2000
_STATUS_OF_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "conflict_error": 409,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "api_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# OpenAI's and Anthropic's codes for it, then Anthropic's words where its 400 has no code.
_OUT_OF_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|credit balance is too low|reached your specified API usage limits"
)
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated", re.IGNORECASE)
_QUOTED_OPTION = re.compile(r"[`'](temperature|top_[pk]|stop|seed|\w+_penalty)[`']")
_NOT_AT_A_ROOT = ("oneOf", "anyOf", "allOf", "enum", "const", "not")


class WireError(ValueError):
    """JSON that is not of the format's shape."""


def member(container: object, name: str, kind: type[_T]) -> _T:
    """A member of a JSON object. One that is absent or null reads as the empty `kind`."""
    if not isinstance(container, dict):
        raise WireError(f"expected an object that may hold '{name}'")
    value = container.get(name)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise WireError(f"'{name}' has the wrong type ({type(value).__name__})")
    return value


def amount(container: object, name: str) -> float | None:
    """Read a usage figure. Return `None` for a nonsensical one, which should not fail a good
    answer.
    """
    value = container.get(name) if isinstance(container, dict) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value < 2**53 else None


def count(container: object, name: str) -> int | None:
    """Like `amount`, for a whole number."""
    value = amount(container, name)
    return None if value is None else int(value)


def object_arguments(arguments: object) -> JsonObject:
    """Return a call's arguments, or `{}` if they are not an object: providers refuse any other."""
    return arguments if isinstance(arguments, dict) else {}


def provider_error(
    payload: object, status: int | None = None, retry_after: float | None = None
) -> ModelInvocationError:
    """Build the error for a response body. Inside a stream, the status comes from the body."""
    error = (payload.get("error") or payload) if isinstance(payload, dict) else payload
    details = error if isinstance(error, dict) else {}
    message = as_text(details.get("message") or details.get("detail") or error)
    # OpenRouter says only "Provider returned error", and keeps the cause apart.
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        message += f": {as_text(metadata['raw'])}"
    labels = [str(details.get("code")), str(details.get("type"))]
    if status is None:
        known = (_STATUS_OF_ERROR_TYPE.get(label) for label in labels)
        status = count(details, "code") or next(filter(None, known), None)
    is_unpaid = status == 402 and retry_after is None
    if is_unpaid or _OUT_OF_MONEY.search(f"{labels} {details.get('details')} {message}"):
        retry_after = math.inf
    return ModelInvocationError(
        code_for_status(status) if status else "RUNTIME_FAILURE",
        message.strip()[:_MAX_MESSAGE_LENGTH] or "no reason given",
        status=status,
        retry_after=retry_after,
    )


@dataclass(frozen=True)
class BaseDialect:
    """What a server has refused so far. Each format's `Dialect` adds its own fields."""

    refused_options: frozenset[str] = frozenset()
    plain_schema_roots: bool = False

    def after_refusal(self, body: JsonObject, error_text: str) -> Self:
        """Return the dialect to try after a server refused `body`: this one if none would help."""
        if "anyOf" in error_text and "at the top level" in error_text:
            return replace(self, plain_schema_roots=True)
        if not _UNSUPPORTED.search(error_text):
            return self
        blamed = body.keys() & _QUOTED_OPTION.findall(error_text)
        return replace(self, refused_options=self.refused_options | blamed)

    def sampling(
        self, request: ModelInvocationRequest, names: dict[str, str]
    ) -> tuple[JsonObject, list[str]]:
        taken = {ours: name for ours, name in names.items() if name not in self.refused_options}
        return request.sampling_as(taken)

    def adapt_tool(self, tool: ModelTool) -> ModelTool:
        """Move what the server refuses at a schema's root into the tool's description."""
        schema = tool.input_schema
        rules = {key: schema[key] for key in _NOT_AT_A_ROOT if key in schema}
        if not (rules and self.plain_schema_roots):
            return tool
        rest = {key: value for key, value in schema.items() if key not in rules}
        note = f"The arguments must also fit this JSON Schema: {json_text(rules)}"
        return _with_note(tool, note).replace(input_schema={"type": "object", **rest})


def with_must_call_note(tool: ModelTool) -> ModelTool:
    """Tell the model to call this tool, for servers that cannot force it."""
    return _with_note(tool, "Always reply by calling this tool, never with text alone.")


def _with_note(tool: ModelTool, note: str) -> ModelTool:
    return tool.replace(description=f"{tool.description or ''}\n\n{note}".lstrip())


@dataclass(slots=True)
class CallDraft:
    """A tool call whose arguments may still be arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: JsonObject = field(default_factory=dict)

    def parsed_arguments(self) -> Any:
        text = join_surrogates("".join(self.arguments))
        try:
            value = parse_json(text) if text.strip() else {}
            # Some servers encode the arguments twice.
            return parse_json(value) if isinstance(value, str) else value
        except ValueError:
            return text


class ReplyReader(ABC):
    """Assembles a result from a whole reply, or from the events of a stream."""

    LAST_EVENT: ClassVar[str | None] = None
    """The name of the event after which the format sends nothing more, if it has one."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        self.provider = provider
        self.configured_model = model
        self.ended = False
        """Whether the reply is known to be whole."""
        self._options = options
        self._reported_model = ""
        self._stop_reason = ""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[CallDraft] = []

    @abstractmethod
    def read_reply(self, reply: object) -> None: ...

    @abstractmethod
    def read_event(self, event: object) -> None: ...

    @abstractmethod
    def _usage(self) -> ModelUsage: ...

    @abstractmethod
    def _state(self) -> JsonObject: ...

    @property
    def has_sent_text(self) -> bool:
        """Whether text has reached the caller, which a second attempt would repeat."""
        return bool(self._text and self._options.on_text)

    def result(self, latency_ms: float) -> ModelInvocationResult:
        if not self.ended:
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", "The stream stopped before the reply had ended"
            )
        calls = self._finish_calls()
        state = self._state()
        return ModelInvocationResult(
            provider=self.provider,
            model=self._reported_model or self.configured_model,
            model_source="provider-reported" if self._reported_model else "configured",
            output_text=join_surrogates("".join(self._text)),
            tool_calls=calls,
            usage=self._usage(),
            latency_ms=latency_ms,
            stop_reason=self._stop_reason or None,
            reasoning=join_surrogates("".join(self._reasoning)),
            provider_state=ProviderState(self.provider, state) if state else None,
        )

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

    def _add_text(self, piece: str) -> None:
        if piece:
            self._text.append(piece)
            if self._options.on_text:
                self._options.on_text(piece)

    def _add_reasoning(self, piece: str) -> None:
        if piece:
            self._reasoning.append(piece)
            self._options.on_reasoning(piece)
