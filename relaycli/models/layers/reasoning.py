"""Setting apart the reasoning that a model writes into its text."""

from relaycli.core.reasoning import ReasoningSplitter, split_reasoning
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class InlineReasoning(Layer):
    """Moves reasoning out of a reply's text, and under `splits_reasoning` out of its stream.

    It is below the retries, so that streamed reasoning does not count as text that was shown.
    """

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        prompt, splitter = request.prompt_text, None
        if options.splits_reasoning and options.on_text:
            splitter = ReasoningSplitter(options.on_text, options.on_reasoning, prompt)
            options = options._replace(on_text=splitter.feed, splits_reasoning=False)
        result = await self.inner.invoke(request, options)
        if splitter:
            splitter.close()
        # A server that sets reasoning apart has used up the closing marker that was real.
        reasoning, text = split_reasoning(result.output_text, prompt, unopened=not result.reasoning)
        if text == result.output_text:
            return result
        return result.replace(output_text=text, reasoning=result.reasoning + reasoning)
