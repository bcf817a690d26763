"""What calls would cost, worked out without sending anything."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import UsageError
from relaycli.core.rates import discounted
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.engine.pricing import Bill
from relaycli.engine.windows import known_window
from relaycli.models.backends.registry import file_limits

# For a model none of whose answers is known.
_USUAL_OUTPUT_TOKENS = 200
_LEAST_LISTED_WINDOW = 4000
# The shortest prompt that a model caches. The first that fits its name counts.
_LEAST_CACHED = {r"haiku|opus-4[-.][56]|gemini": 4096, "": 1024}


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


class Estimate:
    """Counts one call for each row that has no first reply yet. Tools and repairs take more.

    Answers are taken to be as long as the cached ones.
    """

    def __init__(self, profile: ModelProfile, *, batched: bool = False) -> None:
        self.cached = 0
        self.too_long = 0
        """How many requests are past the model's window."""
        self.shared_tokens = 0
        """The size of the beginning that all rows share."""
        self._batched = batched
        self._profile = profile
        self._calls = self._input_tokens = self._cached_output_tokens = 0
        self._cap = profile.max_output_tokens

    def add(self, request: ModelInvocationRequest, kept: ModelInvocationResult | None) -> None:
        """Count a row, with its cached first reply if it has one."""
        if kept and not (kept.cut or kept.refused):
            self.cached += 1
            self._cached_output_tokens += kept.usage.output_tokens or 0
        else:
            self._calls += 1
            self._input_tokens += (tokens := request_tokens(self._as_sent(request)))
            if tokens > _LEAST_LISTED_WINDOW or self._profile.context_window_tokens:
                self.too_long += tokens > (self._window or tokens)
            self._cap = request.max_output_tokens or self._cap

    def bill(self) -> Bill:
        """Return the tokens and dollars that the rest will take."""
        if not self._calls:
            return Bill()
        known = self._cached_output_tokens // max(self.cached, 1)
        output = known or min(self._cap or _USUAL_OUTPUT_TOKENS, _USUAL_OUTPUT_TOKENS)
        # One average call is priced, since the sum would reach long-context rates.
        call = ModelUsage(input_tokens=self._input_tokens // self._calls, output_tokens=output)
        shared = min(self._cacheable_tokens(), call.input_tokens or 0)
        first, other = (
            bill_for(self._profile, usage, batched=self._batched)
            for usage in (
                call.replace(cache_write_tokens=shared),
                call.replace(cache_read_tokens=shared),
            )
        )
        others = self._calls - 1
        return replace(
            first,
            input_tokens=self._input_tokens,
            prompt_tokens=self._input_tokens,
            output_tokens=output * self._calls,
            replies_usd=first.replies_usd + other.replies_usd * others,
            is_estimate=True,
            cache_read_tokens=shared * others,
            cache_saving_usd=first.cache_saving_usd + other.cache_saving_usd * others,
        )

    @cached_property
    def _window(self) -> int | None:
        return known_window(self._profile)

    def _as_sent(self, request: ModelInvocationRequest) -> ModelInvocationRequest:
        """Convert a request's files as the stack would. A PDF as text takes far fewer tokens."""
        profile, provider = self._profile, self._profile.provider_record
        is_known = profile.accepts is not None or profile.provider not in ("google", "litellm")
        if not (request.files and is_known):  # Only litellm itself knows what its model takes.
            return request
        from relaycli.files.documents.fitting import fitted_request

        accepts = provider.accepts if profile.accepts is None else profile.accepts
        with suppress(UsageError):
            request, _ = fitted_request(request, accepts, file_limits(provider, profile.model))
        return request

    def _cacheable_tokens(self) -> int:
        least = next(n for name, n in _LEAST_CACHED.items() if re.search(name, self._profile.model))
        is_cached = self._profile.caches_prompts and self._calls > 1 and self.shared_tokens >= least
        return self.shared_tokens if is_cached else 0
