"""Keeping a long conversation inside a context window."""

from collections.abc import Sequence

from relaycli.config.schema import ModelProfile
from relaycli.core.json_model import JsonModel
from relaycli.core.plumbing.jsontext import json_bytes
from relaycli.core.runtime import PromptReuse
from relaycli.core.tokens import file_tokens
from relaycli.core.types import ModelMessage

# The rest is for the reply.
_PROMPT_SHARE = 0.8
# English has about four bytes to a token, code and CJK about three.
_BYTES_PER_TOKEN = 3
# How much is tried next, of a prompt that was too long by an unknown amount.
_SHARE_TO_TRY = 0.7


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


def characters_within(window: int) -> int:
    """Return a length of text that leaves half of a prompt's room free."""
    return int(window * _PROMPT_SHARE * _BYTES_PER_TOKEN / 2)


class Trimmer:
    """Fits one turn's requests into the window that the profile states or the server has shown.

    A recording has the cut for the stated window. Any further cut is made below the cassette, since
    a replay meets neither the server's refusals nor its prompt cache.
    """

    def __init__(
        self, profile: ModelProfile, fixed: Sequence[JsonModel], learned_window: int | None
    ) -> None:
        self.learned_window = learned_window
        self.reuse = PromptReuse(is_conversation=True)
        self.dropped_turns = 0
        self._stated_window = profile.context_window_tokens
        self._has_cache = profile.caches_prompts or bool(profile.provider_record.program)
        self._fixed = fixed
        self._sent: Sequence[ModelMessage] = ()

    @property
    def window(self) -> int | None:
        return self.learned_window or self._stated_window

    def trim(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """Return the messages of the next request, and set the further cut in `reuse`."""
        recorded = sent = 0
        if self._stated_window:
            recorded = first_kept(messages, self._fixed, self._stated_window)
        if self.window:
            find_start = cache_friendly_start if self._has_cache else first_kept
            sent = max(find_start(messages, self._fixed, self.window), recorded)
        self.reuse.skipped = sent - recorded
        self.dropped_turns = sum(message.role == "user" for message in messages[:sent])
        self._sent = messages[sent:]
        return messages[recorded:]

    def narrow(self, named_window: int | None) -> bool:
        """Learn that the last request was too long. Return whether a shorter one can be made."""
        if sum(message.role == "user" for message in self._sent) < 2:
            return False
        needed = sum(map(_estimated_tokens, [*self._fixed, *self._sent])) / _PROMPT_SHARE
        if named_window and named_window < needed:
            self.learned_window = named_window
        else:
            self.learned_window = int(needed * _SHARE_TO_TRY)
        return True
