"""The layer that holds each attempt to the budget of its run."""

from relaycli.config.schema import ModelProfile
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.engine.pricing import bill_for

LONGEST_ANSWER_TOKENS = 128_000
# Input tokens are only estimated before a call.
INPUT_MARGIN = 2


class Budgeted(Layer):
    """Sends an attempt only once the budget has room for the most that it can cost."""

    def __init__(self, inner: ModelRuntime, profile: ModelProfile) -> None:
        super().__init__(inner)
        self._profile = profile

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        room_for = options._context.room_for
        if room_for is None:
            return await self.inner.invoke(request, options)

        cap = request.max_output_tokens or longest_answer(self._profile)
        most = self._cost(INPUT_MARGIN * request_tokens(request, self._profile.model), cap)
        # A shared prefix may be read from the provider's cache, and files may go as text.
        is_priced_in_full = not (options._context.reuse or request.files)
        least = self._cost(request_tokens(request), 0) if is_priced_in_full else 0
        async with room_for(least, most, options):
            return await self.inner.invoke(request, options)

    def _cost(self, input_tokens: int, output_tokens: int) -> float:
        usage = ModelUsage(input_tokens=input_tokens, output_tokens=output_tokens)
        return bill_for(self._profile, usage, batched=False).usd


def longest_answer(profile: ModelProfile) -> int:
    """Return the most tokens that can come for a request with no cap."""
    return profile.provider_record.default_max_output_tokens or LONGEST_ANSWER_TOKENS
