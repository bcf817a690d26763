"""Masking a key that a server echoes in its reply, before anything can print or record it."""

from collections.abc import Callable

from relaycli.core.errors import ModelInvocationError
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ProviderState


class _RedactedStream:
    """Holds back the end of a piece for as long as it may turn out to be a key."""

    def __init__(self, redactor: Redactor, sink: Callable[[str], object] | None) -> None:
        self._redactor = redactor
        self._sink = sink
        self._held = ""

    def feed(self, piece: str) -> None:
        text = self._redactor.text(self._held + piece)
        safe = len(text) - self._redactor.unfinished(text)
        self._held = text[safe:]
        self._send(text[:safe])

    def close(self) -> None:
        self._send(self._held)

    def _send(self, text: str) -> None:
        if text and self._sink:
            self._sink(text)


_HOLDING_NO_TEXT = ("batched", "batch_result_id", "text_is_refusal")


class Redaction(Layer):
    """Masks the API key in a reply, streamed or whole, and in an error."""

    def __init__(self, inner: ModelRuntime, redactor: Redactor) -> None:
        super().__init__(inner)
        self._redactor = redactor

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        text = _RedactedStream(self._redactor, options.on_text)
        reasoning = _RedactedStream(self._redactor, options.on_reasoning)
        on_text = text.feed if options.on_text else None
        try:
            result = await self.inner.invoke(
                request, options._replace(on_text=on_text, on_reasoning=reasoning.feed)
            )
        except ModelInvocationError as error:
            masked = self._redactor.text(error.message)
            if masked == error.message:
                raise
            error.message = masked
            raise error from None  # Its cause has the key too.
        reasoning.close()
        text.close()
        return self._redact(result)

    def _redact(self, result: ModelInvocationResult) -> ModelInvocationResult:
        state = result.provider_state
        whole = [result.to_json(), result.reasoning, state.data if state else None]
        masked = self._redactor.json(whole)
        if masked == whole:
            return result
        fields, reasoning, data = masked
        state = state and ProviderState(state.provider, data)
        kept = {name: getattr(result, name) for name in _HOLDING_NO_TEXT}
        clean = ModelInvocationResult(**fields | kept, reasoning=reasoning, provider_state=state)
        return clean.with_warnings("KEY_REDACTED: the reply held the API key, which was masked")
