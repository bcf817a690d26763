"""The runtime for chat completions."""

from dataclasses import replace

from relaycli.backends.http_runtime import HttpRuntime, bearer
from relaycli.backends.settings import ProviderSettings
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest
from relaycli.plumbing.jsontext import JsonObject
from relaycli.wire.chat import ROUTE
from relaycli.wire.chat.client import Dialect, encode_request
from relaycli.wire.chat.reader import ChatCompletionReader


class ChatRuntime(HttpRuntime[Dialect]):
    """Sends requests to `/chat/completions`."""

    def __init__(self, settings: ProviderSettings, dialect: Dialect) -> None:
        super().__init__(settings, dialect, ROUTE, bearer(settings.api_key))

    def allow_reasoning_off(self) -> None:
        """From now on, give up reasoning if that is the price of tools."""
        self._dialect = replace(self._dialect, may_turn_reasoning_off=True)

    def _encode(
        self, request: ModelInvocationRequest, dialect: Dialect
    ) -> tuple[JsonObject, list[str]]:
        return encode_request(
            request,
            provider=self._provider,
            model=self._model,
            stream=dialect.streams,
            dialect=dialect,
        )

    def _reader(self, options: ModelInvocationOptions) -> ChatCompletionReader:
        return ChatCompletionReader(self._provider, self._model, options)
