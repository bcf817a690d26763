"""What a profile adds to a request."""

from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class Defaults(Layer):
    """Applies a profile's token cap to requests that have none, and announces its model."""

    def __init__(self, inner: ModelRuntime, model: str, max_output_tokens: int | None) -> None:
        super().__init__(inner)
        self._model = model
        self._max_output_tokens = max_output_tokens

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if request.max_output_tokens is None and self._max_output_tokens:
            request = request.replace(max_output_tokens=self._max_output_tokens)
        options.on_model(self._model)
        return await self.inner.invoke(request, options)
