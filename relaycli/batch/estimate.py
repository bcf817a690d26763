"""What a batch would take, worked out without sending anything."""

from relaycli.config.schema import ModelProfile
from relaycli.core.rates import discounted
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.engine.pricing import Bill

# For a model none of whose answers is known.
_USUAL_OUTPUT_TOKENS = 200


class Estimate:
    """Counts one call for each row that has no first reply yet. Tools and repairs take more.

    Answers are taken to be as long as the cached ones, or as those that were `seen`.
    """

    def __init__(
        self, profile: ModelProfile, *, batched: bool = False, seen: Bill | None = None
    ) -> None:
        self._batched = batched
        self._seen_output = seen.output_tokens // seen.calls if seen and seen.calls else 0
        self.rows = 0
        self.cached = 0
        self._profile = profile
        self._calls = self._input_tokens = self._cached_output_tokens = 0
        self._cap = profile.max_output_tokens

    def add(
        self, request: ModelInvocationRequest | None, kept: ModelInvocationResult | None
    ) -> None:
        """Count a row. One with no request fails with no call."""
        self.rows += 1
        if kept and not (kept.cut or kept.refused):
            self.cached += 1
            self._cached_output_tokens += kept.usage.output_tokens or 0
        elif request:
            self._calls += 1
            self._input_tokens += request_tokens(request)
            self._cap = request.max_output_tokens or self._cap

    def bill(self) -> Bill:
        """Return the tokens and dollars that the rest will take."""
        bill, profile = Bill(), self._profile
        if not self._calls:
            return bill
        known = self._cached_output_tokens // max(self.cached, 1) or self._seen_output
        output = known or min(self._cap or _USUAL_OUTPUT_TOKENS, _USUAL_OUTPUT_TOKENS)
        # One average call is priced, since the sum would reach long-context rates.
        usage = ModelUsage(input_tokens=self._input_tokens // self._calls, output_tokens=output)
        own_price = profile.costs.of(usage) if profile.costs else None
        bill.add(
            ModelInvocationResult(
                provider=profile.provider,
                model=profile.model,
                output_text="",
                usage=usage.replace(cost_usd=discounted(own_price, batched=self._batched)),
                batched=self._batched,
            )
        )
        bill.input_tokens, bill.output_tokens = self._input_tokens, output * self._calls
        bill.usd, bill.is_estimate = bill.usd * self._calls, True
        return bill
