"""Telling from a reply's usage that the server read only a part of the prompt."""

from typing import NamedTuple

from relaycli.core.tokens import fewest_tokens, likely_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.registry import PROVIDERS

_SMALLEST_WINDOW = 512
_SMALLEST_DEFAULT_WINDOW = 2048
_WINDOW_STEP = 1024
_REMEDY = "Shorten it, or give the server a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH)."


class PromptCut(NamedTuple):
    """How many tokens the server read, and its window if that number shows it."""

    tokens_read: int
    window: int | None = None

    @property
    def message(self) -> str:
        if self.window:
            return f"The server cut the prompt to its maximum of {self.window} tokens. {_REMEDY}"
        return f"The server cut the prompt, and read only {self.tokens_read} tokens. {_REMEDY}"


def find_prompt_cut(
    request: ModelInvocationRequest, reply: ModelInvocationResult
) -> PromptCut | None:
    """Return the cut, if the server read fewer tokens than the prompt must have.

    Any low count is evidence from a server that is known to cut. A gateway may count in its own
    way, so from other servers the count must also be one that a window would give.
    """
    read = reply.usage.input_tokens
    if not read:
        return None
    is_known_to_cut = _is_from_local_server(reply)
    window = window_that_gives(read)
    if not is_known_to_cut and not (window and window % _WINDOW_STEP == 0):
        return None

    text = request.prompt_text
    likely, fewest = likely_tokens(text), fewest_tokens(text)
    # Less than any window is left only where whole messages were dropped from a long prompt.
    if read < _SMALLEST_WINDOW // 2 and fewest < _SMALLEST_DEFAULT_WINDOW:
        return None
    # Some servers leave cached tokens out of the count.
    counted = read + (reply.usage.cache_read_tokens or 0) + (reply.usage.cache_write_tokens or 0)
    # Repeated phrases and contractions can take half the tokens of ordinary text.
    if counted < max(len(text.split()), fewest // 2):
        return PromptCut(read, window)
    if not is_known_to_cut or not window:
        return None
    # An honest count seldom matches a window, so a weaker sign of a longer prompt is enough.
    if counted < fewest or (window % _WINDOW_STEP == 0 and window < likely):
        return PromptCut(read, window)
    return None


def _is_from_local_server(reply: ModelInvocationResult) -> bool:
    if reply.provider == "litellm":
        return (reply.configured_model or reply.model).startswith(("ollama", "lm_studio/"))
    return reply.provider in PROVIDERS and PROVIDERS[reply.provider].is_local_server


def window_that_gives(read: int) -> int | None:
    """Windows are round numbers. A cut prompt fills one, or in Ollama half of one and 2 tokens."""
    if read > _SMALLEST_WINDOW and read % _SMALLEST_WINDOW == 2:
        return (read - 2) * 2
    for size in (read, read + 1):
        if size % 500 == 0 or size % _SMALLEST_WINDOW == 0:
            return size
    return None
