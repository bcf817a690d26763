"""Failures that local servers answer with a 200."""

from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.tokens import fewest_tokens, likely_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

# Context windows are multiples of this, and a prompt that was cut fills one.
_WINDOW_STEP = 1024


class FinishCheck(Layer):
    """Ollama gives no finish reason when it gives up on a reply."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        result = await self.inner.invoke(request, options)
        if result.stop_reason is None:
            options.on_abandoned(result)
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", f"{self.id} broke off its reply (no finish reason)"
            )
        return result


class PromptCheck(Layer):
    """Warns when the server has read fewer tokens than the prompt must have."""

    def __init__(self, inner: ModelRuntime, cure: str) -> None:
        super().__init__(inner)
        self._cure = cure

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        result = await self.inner.invoke(request, options)
        if not (read := result.usage.input_tokens):
            return result
        prompt = request.prompt_text
        fills_a_window = read % _WINDOW_STEP in (0, _WINDOW_STEP - 1)
        if read >= (likely_tokens(prompt) if fills_a_window else 0) and read >= fewest_tokens(
            prompt
        ):
            return result
        return result.with_warnings(
            f"PROMPT_TRUNCATED: the server read {read:,} tokens of a prompt of about "
            f"{max(likely_tokens(prompt), fewest_tokens(prompt)):,}. Shorten it, or {self._cure}."
        )
