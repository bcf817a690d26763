"""The layer that sends calls through a `Pacer`, and tells it what became of them."""

from dataclasses import replace
from functools import partial

from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.layers.pacing import Pacer


class Paced(Layer):
    """Waits for the pacer before each attempt."""

    def __init__(self, inner: ModelRuntime, pacer: Pacer) -> None:
        super().__init__(inner)
        self._pacer = pacer

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        paced = options.paced and not options.has_fallback
        tokens = request_tokens(request) + (request.max_output_tokens or 0)
        with options.waiting():
            ticket = await self._pacer.admit(tokens, paced=paced)
        if paced:
            options = replace(options, on_allowances=partial(self._pacer.report, ticket))
        try:
            result = await self.inner.invoke(request, options)
        except ModelInvocationError as error:
            if paced and error.code == "RATE_LIMITED" and error.retryable:
                self._pacer.refuse(ticket, error)
            raise
        ticket.used = result.usage.total_tokens
        return result
