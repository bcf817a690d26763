"""What calls cost: as reported, or else estimated from a price list."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from relaycli.backends.registry import PROVIDERS
from relaycli.config.schema import Costs, ModelProfile
from relaycli.core.types import ModelInvocationResult
from relaycli.plumbing.jsontext import JsonObject


@lru_cache(maxsize=128)
def _listed_costs(provider: str, model: str) -> Costs | None:
    if provider not in PROVIDERS or PROVIDERS[provider].price_prefix is None:
        return None
    from relaycli.backends.prices import estimated_prices

    prices = estimated_prices(provider, model)
    return Costs(input_per_1m=prices[0], output_per_1m=prices[1]) if prices else None


def has_price(profile: ModelProfile) -> bool:
    """Whether the cost of this profile's calls can be known or estimated."""
    reported = profile.provider_record.reports_cost
    return reported or bool(profile.costs or _listed_costs(profile.provider, profile.model))


@dataclass(slots=True)
class Bill:
    """A running total. Calls with no known price are counted, never taken as free."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_ms: float = 0
    usd: float = 0
    unpriced_calls: int = 0
    is_estimate: bool = False

    @classmethod
    def of(cls, replies: Iterable[ModelInvocationResult]) -> "Bill":
        bill = cls()
        for reply in replies:
            bill.add(reply)
        return bill

    def to_json(self) -> JsonObject:
        priced = self.unpriced_calls < self.calls
        return {
            "calls": self.calls,
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "latencyMs": round(self.latency_ms, 1),
            **({"costUsd": self.usd, "costIsEstimate": self.is_estimate} if priced else {}),
            "unpricedCalls": self.unpriced_calls,
        }

    def add(self, reply: ModelInvocationResult) -> None:
        usage, cost = reply.usage, reply.usage.cost_usd
        if cost is None:
            listed = _listed_costs(reply.provider, reply.model) or _listed_costs(
                reply.provider, reply.configured_model
            )
            cost = listed.of(usage) if listed else None
            self.is_estimate |= cost is not None
        self.calls += 1
        self.input_tokens += usage.input_tokens or 0
        self.output_tokens += usage.output_tokens or 0
        self.latency_ms += reply.latency_ms
        self.usd += cost or 0
        self.unpriced_calls += cost is None
