"""Ending a reply that has run far past its token limit."""

from dataclasses import replace

from relaycli.core.errors import RequestCancelledError
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    CancelToken,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

MAX_CHARACTERS_PER_TOKEN = 16

# Room for a short answer to end by itself, so that the server's own count is the evidence.
_SPARE_CHARACTERS = 1000
_RUNAWAY = "runaway"


def has_run_away(reply: ModelInvocationResult) -> bool:
    """Whether the guard ended a reply, which then has no usage."""
    return reply.stop_reason == _RUNAWAY


class RunawayGuard(Layer):
    """Cuts the text where a server does not, or a model that loops would write for hours."""

    def __init__(self, inner: ModelRuntime, default_limit: int) -> None:
        super().__init__(inner)
        self._default_limit = default_limit

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if options.cancel:
            return await self.inner.invoke(request, options)
        limit = request.max_output_tokens or self._default_limit
        token, text = CancelToken(), ""

        def take(piece: str) -> None:
            nonlocal text
            text += piece
            if options.on_text:
                options.on_text(piece)
            if len(text) > limit * MAX_CHARACTERS_PER_TOKEN + _SPARE_CHARACTERS:
                token.cancel()

        try:
            return await self.inner.invoke(request, replace(options, cancel=token, on_text=take))
        except RequestCancelledError:
            provider, _, model = self.id.partition(":")
            return ModelInvocationResult(
                provider=provider, model=model, output_text=text, stop_reason=_RUNAWAY
            )
