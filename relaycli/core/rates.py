"""Turning usage into dollars."""

from collections.abc import Sequence
from typing import NamedTuple

from relaycli.core.types import ModelUsage

Tiers = Sequence[tuple[int, float]]
"""Dollars for a million tokens, each with the prompt size above which it applies. Lowest first."""


class Rates(NamedTuple):
    """A model's prices. Cached tokens with no price of their own cost as much as other input."""

    input: Tiers
    output: Tiers
    cache_read: Tiers = ()
    cache_write: Tiers = ()
    cache_write_1h: Tiers = ()
    usd_a_request: float = 0

    def of(self, usage: ModelUsage, *, input_excludes_cache: bool = False) -> float | None:
        """Return what `usage` costs, or `None` if it lacks a count."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour = min(usage.cache_write_1h_tokens or 0, written)
        prompt = usage.input_tokens
        if input_excludes_cache or read + written > prompt:
            prompt += read + written
        counts = (
            (prompt - read - written, self.input),
            (read, self.cache_read or self.input),
            (written - for_an_hour, self.cache_write or self.input),
            (for_an_hour, self.cache_write_1h or self.cache_write or self.input),
            (_billed_output(usage, prompt), self.output),
        )
        millionths = sum(tokens * _rate(tiers, prompt) for tokens, tiers in counts)
        return millionths / 1_000_000 + self.usd_a_request


def discounted(usd: float | None, *, batched: bool) -> float | None:
    """Return what is charged for a call. The vendors' batch services take half."""
    return usd / 2 if usd and batched else usd


def _billed_output(usage: ModelUsage, prompt: int) -> int:
    """Gemini and xAI leave reasoning out of the output count, but not out of the total."""
    output, reasoning = usage.output_tokens or 0, usage.reasoning_tokens or 0
    return max(
        output + reasoning if reasoning > output else output, (usage.total_tokens or 0) - prompt
    )


def _rate(tiers: Tiers, prompt: int) -> float:
    return next((rate for above, rate in reversed(tiers) if prompt > above), tiers[0][1])
