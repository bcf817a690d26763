"""Layers that detect the failures which local servers answer with a 200."""

from relaycli.core.errors import ModelInvocationError, UnsendableFileError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.stop_reasons import NO_ENDING
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.cut_prompts import find_prompt_cut
from relaycli.models.backends.http import Endpoint
from relaycli.models.backends.http_runtime import bearer
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.backends.windows import without_v1


class FinishCheck(Layer):
    """Fails a reply with no finish reason, which is how Ollama gives up on one."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        result = await self.inner.invoke(request, options)
        if result.stop_reason in (None, NO_ENDING):
            options.on_abandoned(result)
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", f"{self.id} broke off its reply (no finish reason)"
            )
        return result


class PromptCheck(Layer):
    """Marks the reply to a cut prompt, for the caller of a bare runtime. A model step fails."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        result = await self.inner.invoke(request, options)
        if cut := find_prompt_cut(request, result):
            return result.with_warnings(f"PROMPT_TRUNCATED: {cut.message}")
        return result


class VisionCheck(Layer):
    """Rejects images for a model without vision, since Ollama would silently drop them."""

    def __init__(self, inner: ModelRuntime, settings: ProviderSettings) -> None:
        super().__init__(inner)
        self._show = Endpoint(without_v1(settings), "/api/show", bearer(settings.api_key))
        self._model = settings.model
        self._is_checked = False

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if request.files and not self._is_checked:
            with options.cancellable():
                match await self._show.look_up({"model": self._model}):
                    case {"capabilities": list(abilities)} if "vision" not in abilities:
                        return await self._invoke_without_pictures(request, options)
            self._is_checked = True
        return await self.inner.invoke(request, options)

    async def _invoke_without_pictures(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        if any(part.in_document != "optional" for part in request.files):
            raise UnsendableFileError(
                f"{self.id} takes no images, and so no scans. Use a vision model."
            )
        messages = [message.with_files(lambda _: []) for message in request.messages]
        result = await self.inner.invoke(request.replace(messages=messages), options)
        return result.with_warnings(
            "FILE_CONVERTED: this model takes no images, so a document's pictures were left out"
        )

    async def aclose(self) -> None:
        await self._show.aclose()
        await super().aclose()
