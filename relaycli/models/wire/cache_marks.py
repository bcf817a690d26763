"""Marks that ask a provider to cache a prompt up to some point, as each format writes them."""

import hashlib
from typing import Literal

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import END_OF_MESSAGE, ModelInvocationRequest

CacheMarks = Literal["cache_control", "breakpoint"]
"""Anthropic's, also through routers; and OpenAI's, from GPT-5.6 on."""

_MARKS: dict[CacheMarks, JsonObject] = {
    "cache_control": {"cache_control": {"type": "ephemeral"}},
    "breakpoint": {"prompt_cache_breakpoint": {"mode": "explicit"}},
}
_OWN_OPTIONS = ("cache_control", "prompt_cache_options", "cache_control_injection_points")
_MARKABLE_BLOCKS = (
    *("text", "image", "document", "tool_use", "tool_result"),
    *("image_url", "file", "input_text", "input_image", "input_file"),
)


def has_marks(request: ModelInvocationRequest) -> bool:
    """Whether any of a request's messages asks to be cached."""
    return any(message.cache_mark is not None for message in request.messages)


def sets_own_caching(provider_options: JsonObject) -> bool:
    """Whether a user's options say what to cache, which relay's marks could contradict."""
    return not provider_options.keys().isdisjoint(_OWN_OPTIONS)


def mark_last(
    messages: list[JsonObject], at: int | None, style: CacheMarks | None, text_type: str = "text"
) -> bool:
    """Mark the last of the encoded `messages`, after `at` characters of its last text.

    If nothing there can carry a mark, it goes to the end of an earlier message. Return whether it
    was placed.
    """
    if at is None or style is None:
        return False
    for index in reversed(range(len(messages))):
        message = messages[index]
        content = message.get("content") or []
        blocks = [{"type": text_type, "text": content}] if isinstance(content, str) else content
        head, tail = _split(blocks, at)
        takes_marks = style == "cache_control" or message.get("role") in ("system", "user")
        if takes_marks and head and _is_markable(head[-1]):
            messages[index] = message | {"content": [*head[:-1], head[-1] | _MARKS[style], *tail]}
            return True
        at = END_OF_MESSAGE
    return False


def marked_tools(tools: list[JsonObject]) -> list[JsonObject]:
    """Return Anthropic's list of tools with a mark at its end."""
    return [*tools[:-1], tools[-1] | _MARKS["cache_control"]]


def cache_options(
    request: ModelInvocationRequest, style: CacheMarks | None, *, only_where_marked: bool
) -> JsonObject:
    """Return the options that stop OpenAI from also caching, and billing, the prompt's end."""
    if style != "breakpoint" or not (only_where_marked or has_marks(request)):
        return {}
    is_end_wanted = has_marks(request) and request.messages[-1].cache_mark == END_OF_MESSAGE
    return {} if is_end_wanted else {"prompt_cache_options": {"mode": "explicit"}}


def session_id(request: ModelInvocationRequest) -> str:
    """Return an id that all rows of a batch share, as do all turns of a chat."""
    first = request.messages[0]
    beginning = first.text[: first.cache_mark].encode(errors="replace")
    return hashlib.sha256(beginning).hexdigest()[:32]


def _split(blocks: list[JsonObject], at: int) -> tuple[list[JsonObject], list[JsonObject]]:
    """Split the last text at `at`, leaving no blank text, which providers reject."""
    text = blocks[-1].get("text") if blocks else None
    if not isinstance(text, str) or not text[at:].strip():
        return blocks, []
    if not text[:at].strip():
        return blocks[:-1], blocks[-1:]
    return [*blocks[:-1], blocks[-1] | {"text": text[:at]}], [blocks[-1] | {"text": text[at:]}]


def _is_markable(block: JsonObject) -> bool:
    return block.get("type") in _MARKABLE_BLOCKS and bool(block.get("text", "-").strip())
