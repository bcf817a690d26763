"""Turning usage into dollars."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relaycli.core.types import ModelUsage

Tiers = Sequence[tuple[int, float]]
"""Dollars for a million tokens, each with the prompt size above which it applies. Lowest first."""


# Each of these counts has its own price. For tokens, that replaces the price of text.
_TOKENS_OF_INPUT = ("input_audio_tokens",)
_TOKENS_OF_OUTPUT = ("output_audio_tokens", "output_image_tokens")
_PRICED_APART = (
    *_TOKENS_OF_INPUT,
    *_TOKENS_OF_OUTPUT,
    "web_searches",
    "file_searches",
    "other_charges",
)


class Rates(NamedTuple):
    """A model's prices. Cached tokens with no price of their own cost as much as other input."""

    input: Tiers
    output: Tiers
    cache_read: Tiers = ()
    cache_write: Tiers = ()
    cache_write_1h: Tiers = ()
    usd_a_request: float = 0
    apart: Mapping[str, Tiers] | None = None
    """For a million of a usage's other counts, by name. With `None`, all tokens are text."""

    def of(self, usage: ModelUsage, *, input_excludes_cache: bool = False) -> float | None:
        """Return what `usage` costs, or `None` if a count or a price is lacking."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour = min(usage.cache_write_1h_tokens or 0, written)
        prompt = prompt_tokens(usage, input_excludes_cache=input_excludes_cache)
        apart = self._counts_apart(usage)
        if apart is None:
            return None
        text_in = prompt - read - written - sum(apart.get(n, 0) for n in _TOKENS_OF_INPUT)
        text_out = _billed_output(usage, prompt) - sum(
            apart.get(name, 0) for name in (*_TOKENS_OF_OUTPUT, "reasoning_tokens")
        )
        counts = (
            (max(text_in, 0), self.input),
            (read, self.cache_read or self.input),
            (written - for_an_hour, self.cache_write or self.input),
            (for_an_hour, self.cache_write_1h or self.cache_write or self.input),
            (max(text_out, 0), self.output),
            *((n, self.apart[name]) for name, n in apart.items() if self.apart),
        )
        millionths = sum(tokens * _rate(tiers, prompt) for tokens, tiers in counts)
        return millionths / 1_000_000 + self.usd_a_request

    def cache_saving(self, usage: ModelUsage, *, input_excludes_cache: bool = False) -> float:
        """Return how much less `usage` costs than with no prompt cache. A write costs more."""
        if not (usage.cache_read_tokens or usage.cache_write_tokens):
            return 0
        plain = usage.replace(
            input_tokens=prompt_tokens(usage, input_excludes_cache=input_excludes_cache),
            cache_read_tokens=None,
            cache_write_tokens=None,
        )
        paid = self.of(usage, input_excludes_cache=input_excludes_cache)
        return 0 if paid is None else (self.of(plain) or 0) - paid

    def _counts_apart(self, usage: ModelUsage) -> dict[str, int] | None:
        if self.apart is None:
            return {}
        counts = {name: n for name in {*_PRICED_APART, *self.apart} if (n := getattr(usage, name))}
        return counts if counts.keys() <= self.apart.keys() else None


def prompt_tokens(usage: ModelUsage, *, input_excludes_cache: bool = False) -> int:
    """Return the size of the whole prompt, whether or not the provider's cache held some of it."""
    counted = usage.input_tokens or 0
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return counted + cached if input_excludes_cache or cached > counted else counted


def discounted(usd: float | None, *, batched: bool) -> float | None:
    """Return what is charged for a call. The vendors' batch services take half."""
    return usd / 2 if usd and batched else usd


def _billed_output(usage: ModelUsage, prompt: int) -> int:
    """Return the output tokens with reasoning, which Gemini and xAI count only in the total."""
    output, reasoning = usage.output_tokens or 0, usage.reasoning_tokens or 0
    return max(
        output + reasoning if reasoning > output else output, (usage.total_tokens or 0) - prompt
    )


def _rate(tiers: Tiers, prompt: int) -> float:
    return next((rate for above, rate in reversed(tiers) if prompt > above), tiers[0][1])
