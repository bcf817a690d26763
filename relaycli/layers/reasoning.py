"""Keeping inline reasoning out of streamed text, so that it does not stand in a retry's way."""

from dataclasses import replace

from relaycli.core.reasoning import ReasoningSplitter
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class StreamedReasoning(Layer):
    """Under `splits_reasoning`, sends a leading `<think>` block to `on_reasoning`.

    The result stays as the model wrote it, which is what a cassette keeps.
    """

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if not (options.splits_reasoning and options.on_text):
            return await self.inner.invoke(request, options)
        splitter = ReasoningSplitter(options.on_text, options.on_reasoning, request.prompt_text)
        options = replace(options, on_text=splitter.feed, splits_reasoning=False)
        result = await self.inner.invoke(request, options)
        splitter.close()
        return result
