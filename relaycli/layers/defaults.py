"""What a profile adds to a call: its token cap going in, its name and prices coming out."""

from collections.abc import Callable
from dataclasses import replace

from relaycli.core.rates import discounted
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage


class Defaults(Layer):
    """Applies a profile's token cap to requests, and its name and prices to results."""

    def __init__(
        self,
        inner: ModelRuntime,
        *,
        profile: str,
        model: str,
        max_output_tokens: int | None,
        price: Callable[[ModelUsage], float | None] | None,
    ) -> None:
        super().__init__(inner)
        self._profile = profile
        self._model = model
        self._max_output_tokens = max_output_tokens
        self._price = price

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if request.max_output_tokens is None and self._max_output_tokens:
            request = request.replace(max_output_tokens=self._max_output_tokens)
        options.on_model(self._model)
        report = options.on_abandoned
        options = replace(options, on_abandoned=lambda attempt: report(self._completed(attempt)))
        return self._completed(await self.inner.invoke(request, options))

    def _completed(self, result: ModelInvocationResult) -> ModelInvocationResult:
        usage = result.usage
        if usage.cost_usd is None and self._price:
            usage = usage.replace(cost_usd=discounted(self._price(usage), batched=result.batched))
        return result.replace(profile=self._profile, configured_model=self._model, usage=usage)
