"""Layers that detect the failures which local servers answer with a 200."""

import re
from dataclasses import replace

from relaycli.backends.http import Endpoint
from relaycli.backends.http_runtime import bearer
from relaycli.backends.settings import ProviderSettings
from relaycli.core.errors import ModelInvocationError, UnsendableFileError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.tokens import fewest_tokens, likely_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

# Context windows are multiples of this, and a prompt that was cut fills one.
_WINDOW_STEP = 1024


def for_ollama_api(settings: ProviderSettings) -> ProviderSettings:
    """Return the settings with the base URL of Ollama's own API, which has no `/v1`."""
    root = re.sub(r"/v1(/chat/completions)?/?(?=\?|$)", "", settings.base_url or "")
    return replace(settings, base_url=root)


class FinishCheck(Layer):
    """Fails a reply with no finish reason, which is how Ollama gives up on one."""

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

    def __init__(self, inner: ModelRuntime, remedy: str) -> None:
        super().__init__(inner)
        self._remedy = remedy

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        result = await self.inner.invoke(request, options)
        if not (read := result.usage.input_tokens):
            return result
        likely, fewest = likely_tokens(request.prompt_text), fewest_tokens(request.prompt_text)
        fills_a_window = read % _WINDOW_STEP in (0, _WINDOW_STEP - 1)
        if read >= fewest and not (fills_a_window and read < likely):
            return result
        return result.with_warnings(
            f"PROMPT_TRUNCATED: the server read {read:,} tokens of a prompt of about "
            f"{max(likely, fewest):,}. Shorten it, or {self._remedy}."
        )


class VisionCheck(Layer):
    """Rejects images for a model without vision, since Ollama would silently drop them."""

    def __init__(self, inner: ModelRuntime, settings: ProviderSettings) -> None:
        super().__init__(inner)
        self._show = Endpoint(for_ollama_api(settings), "/api/show", bearer(settings.api_key))
        self._model = settings.model
        self._is_checked = False

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if request.files and not self._is_checked:
            with options.cancellable():
                match await self._show.look_up({"model": self._model}):
                    case {"capabilities": list(abilities)} if "vision" not in abilities:
                        raise UnsendableFileError(
                            f"{self.id} takes no images, and so no scans. Use a vision model."
                        )
            self._is_checked = True
        return await self.inner.invoke(request, options)

    async def aclose(self) -> None:
        await self._show.aclose()
        await super().aclose()
