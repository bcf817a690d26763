"""What calls cost: as reported, or else estimated from a price list."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from relaycli.config.schema import ModelProfile
from relaycli.core.events import Charge, Event
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.rates import Rates, discounted, prompt_tokens
from relaycli.core.types import ModelInvocationResult, ModelUsage
from relaycli.models.backends.registry import PROVIDERS, price_list_of


def _listed_rates(provider: str, model: str, tier: str | None = None) -> Rates | None:
    if price_list_of(provider) is None:
        return None
    from relaycli.models.backends.prices import listed_rates

    return listed_rates(provider, model, tier)


def _rates_of(reply: ModelInvocationResult) -> Rates | None:
    # litellm's names say which vendor is asked, and the name in a reply does not.
    names = (reply.model, reply.configured_model)
    models = filter(None, reversed(names) if reply.provider == "litellm" else names)
    listed = (_listed_rates(reply.provider, model, reply.service_tier) for model in models)
    return next(filter(None, listed), None)


def _excludes_cache(reply: ModelInvocationResult) -> bool:
    return reply.provider in PROVIDERS and PROVIDERS[reply.provider].input_excludes_cache


def _estimate(reply: ModelInvocationResult) -> float | None:
    rates = _rates_of(reply)
    if not rates:
        return None
    usd = rates.of(reply.usage, input_excludes_cache=_excludes_cache(reply))
    return discounted(usd, batched=reply.batched)


def _cache_saving(reply: ModelInvocationResult) -> float:
    saving, usage = reply.cache_saving_usd, reply.usage
    is_cached = usage.cache_read_tokens or usage.cache_write_tokens
    if saving is None and is_cached and (rates := _rates_of(reply)):
        saving = rates.cache_saving(usage, input_excludes_cache=_excludes_cache(reply))
    return discounted(saving, batched=reply.batched) or 0


def prompt_size(reply: ModelInvocationResult) -> int:
    """Return the tokens of a reply's whole prompt, those in the provider's cache included."""
    return prompt_tokens(reply.usage, input_excludes_cache=_excludes_cache(reply))


def has_price(profile: ModelProfile) -> bool:
    """Whether the cost of this profile's calls can be known or estimated."""
    reported = profile.provider_record.reports_cost
    return reported or bool(profile.costs or _listed_rates(profile.provider, profile.model))


@dataclass(slots=True)
class Bill:
    """A running total. Calls with no known price are counted, never taken as free."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_ms: float = 0
    replies_usd: float = 0
    unpriced_calls: int = 0
    is_estimate: bool = False
    abandoned_calls: int = 0
    abandoned_usd: float = 0
    """What the abandoned attempts are known to have cost by the time they were given up."""
    prompt_tokens: int = 0
    """`input_tokens`, and the cached ones that some providers leave out of that."""
    cache_read_tokens: int = 0
    cache_saving_usd: float = 0
    """What reading the provider's prompt cache saved, less what writing it cost."""

    @classmethod
    def of(cls, replies: Iterable[ModelInvocationResult]) -> "Bill":
        bill = cls()
        for reply in replies:
            bill.add(reply)
        return bill

    @property
    def usd(self) -> float:
        """The total. An abandoned attempt may have gone on to write a reply of average cost."""
        priced_calls = self.calls - self.unpriced_calls
        average = self.replies_usd / priced_calls if priced_calls else 0
        return self.replies_usd + max(self.abandoned_usd, average * self.abandoned_calls)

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
            cost = _estimate(reply)
            self.is_estimate |= cost is not None
        self.calls += 1
        self.input_tokens += usage.input_tokens or 0
        self.output_tokens += usage.output_tokens or 0
        self.prompt_tokens += prompt_size(reply)
        self.cache_read_tokens += usage.cache_read_tokens or 0
        self.cache_saving_usd += _cache_saving(reply)
        self.latency_ms += reply.latency_ms
        self.replies_usd += cost or 0
        self.unpriced_calls += cost is None

    def add_bill(self, other: "Bill") -> None:
        """Add another bill's calls to this one."""
        for total in fields(self):
            setattr(self, total.name, getattr(self, total.name) + getattr(other, total.name))
        self.is_estimate = bool(self.is_estimate)

    def add_abandoned(self, attempt: ModelInvocationResult) -> None:
        """Count an attempt that timed out or broke off."""
        self.abandoned_calls += 1
        self.abandoned_usd += attempt.usage.cost_usd or _estimate(attempt) or 0
        self.is_estimate = True

    def note(self, event: Event) -> None:
        """Listen to a run, and count its charges."""
        if isinstance(event, Charge):
            (self.add_abandoned if event.is_abandoned else self.add)(event.reply)


def bill_for(profile: ModelProfile, usage: ModelUsage, *, batched: bool) -> Bill:
    """Return the bill of one call. The input tokens of `usage` include the cached ones."""
    own = profile.costs.rates if profile.costs else None
    priced = usage.replace(cost_usd=discounted(own.of(usage) if own else None, batched=batched))
    if profile.provider_record.input_excludes_cache:
        cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
        priced = priced.replace(input_tokens=(usage.input_tokens or 0) - cached)
    reply = ModelInvocationResult(
        provider=profile.provider,
        model=profile.model,
        output_text="",
        usage=priced,
        batched=batched,
        cache_saving_usd=own.cache_saving(usage) if own else None,
    )
    return Bill.of([reply])
