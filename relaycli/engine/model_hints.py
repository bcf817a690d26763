"""Suggesting the nearest model when a back end does not know the one that was named."""

from relaycli.core.advice import advised
from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.settings import ProviderSettings


class ModelHints(Layer):
    """Adds the suggestion to the error. The back end is asked for its models at most once."""

    def __init__(self, inner: ModelRuntime, settings: ProviderSettings) -> None:
        super().__init__(inner)
        self._settings = settings
        self._advice: str | None = None

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        try:
            return await self.inner.invoke(request, options)
        except ModelInvocationError as error:
            from relaycli.models.backends.model_lists import is_unknown_model, nearest_model_advice

            if is_unknown_model(error) and not options.has_fallback:
                if self._advice is None:
                    self._advice = await nearest_model_advice(self._settings)
                if self._advice:
                    error.message = advised(error.message, "\n", self._advice)
            raise
