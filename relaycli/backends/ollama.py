"""Ollama, which speaks chat completions but hides two kinds of failure."""

from relaycli.backends.openai import SELF_HOSTED, OpenAIRuntime
from relaycli.backends.settings import ProviderSettings
from relaycli.core.errors import ModelInvocationError
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class OllamaRuntime(OpenAIRuntime):
    """Ollama answers 200 both when it gives up on a reply and when it cuts a long prompt."""

    def _checked(
        self, request: ModelInvocationRequest, result: ModelInvocationResult
    ) -> ModelInvocationResult:
        if result.stop_reason is None:
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", "The server broke off its reply (no finish reason)"
            )
        # A cut prompt shows when there are fewer tokens than words.
        words = sum(len(message.text.split()) for message in request.messages)
        read = result.usage.input_tokens
        if not read or read >= words:
            return result
        return result.with_warnings(
            f"PROMPT_TRUNCATED: the server read {read} tokens of a prompt of {words} words. "
            "Shorten it, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
        )


def create(settings: ProviderSettings) -> OllamaRuntime:
    """Build the runtime for the registry."""
    return OllamaRuntime(settings, SELF_HOSTED)
