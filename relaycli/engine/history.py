"""Reading a caller's history, which may be in relay's shape, OpenAI's or Anthropic's."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelMessage

MessageLike = str | ModelMessage | Mapping[str, Any]

# `ModelMessage` keeps unknown fields, but no back end would send these.
_OPENAI_TOOL_FIELDS = ("tool_calls", "tool_call_id")
_USE_TOOL_FIELDS = "use tool_calls and tool_call_id"
_UNREADABLE_FIELDS = {
    **dict.fromkeys(("function_call", "toolCalls", "toolCallId"), _USE_TOOL_FIELDS),
    **dict.fromkeys(("images", "audio"), "put an image among the content's parts"),
}


def as_messages(messages: Iterable[MessageLike]) -> list[ModelMessage]:
    """Convert a history to `ModelMessage`s. Strings become the user's messages.

    Raises `UsageError` for a message that cannot be sent whole, such as audio.
    """
    if isinstance(messages, str | Mapping | BaseModel):
        raise TypeError("messages is a list; put the message in one")
    given = [_as_own(message) or _as_json(message) for message in messages]
    own = [message for message in given if isinstance(message, ModelMessage)]
    return own if len(own) == len(given) else _convert(given)


def _as_own(message: MessageLike) -> ModelMessage | None:
    if isinstance(message, str):
        return ModelMessage(role="user", content=message)
    with suppress(ValidationError):
        own = ModelMessage.model_validate(message)
        extra = own.model_extra or {}
        if not any(map(extra.get, (*_OPENAI_TOOL_FIELDS, *_UNREADABLE_FIELDS))):
            return own
    return None


def _as_json(message: object) -> JsonObject:
    """Convert a mapping, or a pydantic object such as the vendors' SDKs return, to JSON."""
    if not isinstance(message, Mapping | BaseModel):
        raise UsageError(f"A message is a string or a mapping, not {type(message).__name__}")
    return dict(_plain(message))


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if isinstance(value, Mapping):
        return {name: _plain(member) for name, member in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _convert(messages: list[ModelMessage | JsonObject]) -> list[ModelMessage]:
    from relaycli.models.wire.chat import server as openai
    from relaycli.models.wire.members import WireError
    from relaycli.models.wire.messages import server as anthropic
    from relaycli.models.wire.serving import RequestReader

    reader = RequestReader()
    for index, message in enumerate(messages):
        try:
            if isinstance(message, ModelMessage):
                reader.add_message(message)
            elif name := next(filter(message.get, _UNREADABLE_FIELDS), None):
                raise WireError(f"relay does not read '{name}'; {_UNREADABLE_FIELDS[name]}")
            elif "content" not in message and not message.get("tool_calls"):
                raise WireError("'content' is missing")
            elif _is_anthropic(message):
                anthropic.read_message(message, reader)
            else:
                openai.read_message(message, reader)
        except WireError as error:
            raise UsageError(f"messages[{index}] cannot be sent: {error}") from None
    return reader.messages


def _is_anthropic(message: JsonObject) -> bool:
    has_blocks = isinstance(message.get("content"), list)
    is_openai = any(map(message.get, _OPENAI_TOOL_FIELDS))
    return has_blocks and not is_openai and message.get("role") in ("user", "assistant")
