"""Leaving out a chat's oldest messages below the cassette, so that recordings keep fitting."""

from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class Trimming(Layer):
    """Drops as many messages after the system prompt as the caller's `PromptReuse` says."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        reuse = options._context.reuse
        if reuse and reuse.skipped:
            messages = request.messages
            start = int(messages[0].role == "system")
            kept = [*messages[:start], *messages[start + reuse.skipped :]]
            request = request.replace(messages=kept)
        return await self.inner.invoke(request, options)
