"""Keeping a long conversation inside a context window."""

from collections.abc import Sequence

from relaycli.core.json_model import JsonModel
from relaycli.core.plumbing.jsontext import json_bytes
from relaycli.core.tokens import file_tokens
from relaycli.core.types import ModelMessage

# The rest is for the reply.
_PROMPT_SHARE = 0.8
# English has about four bytes to a token, code and CJK about three.
_BYTES_PER_TOKEN = 3


def _estimated_tokens(item: JsonModel) -> float:
    files = item.files if isinstance(item, ModelMessage) else []
    return len(json_bytes(item.to_json())) / _BYTES_PER_TOKEN + file_tokens(files)


def _history_budget(fixed: Sequence[JsonModel], window: int) -> float:
    return window * _PROMPT_SHARE - sum(map(_estimated_tokens, fixed))


def first_kept(messages: Sequence[ModelMessage], fixed: Sequence[JsonModel], window: int) -> int:
    """Return the index of the first message to send, so that the rest fit in `window` with `fixed`.

    The cut falls before a user's message, so no tool call is parted from its result, and the last
    turn always stays. Sizes are estimated, never reported, so that a replay cuts in the same place.
    """
    room = _history_budget(fixed, window)
    start = None
    for at in reversed(range(len(messages))):
        room -= _estimated_tokens(messages[at])
        if room < 0 and start is not None:
            return start
        if messages[at].role == "user":
            start = at
    return 0


def cache_friendly_start(
    messages: Sequence[ModelMessage], fixed: Sequence[JsonModel], window: int
) -> int:
    """Return a cut at or after `first_kept` that stays where it is for many turns.

    A provider's cache is read only while a prompt begins as before. So the history is divided into
    stretches, each half of the room for it, and a whole stretch goes at a time.
    """
    earliest = first_kept(messages, fixed, window)
    if not earliest:
        return 0
    stretch = max(_history_budget(fixed, window) / 2, 1)
    before = last_stretch = 0.0
    for at, message in enumerate(messages):
        if message.role == "user":
            if at >= earliest and before // stretch > last_stretch:
                return at
            last_stretch = before // stretch
        before += _estimated_tokens(message)
    return earliest
