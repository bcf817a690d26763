"""The runtime for chat completions, and the choice between it and the Responses API."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.models.backends.http_runtime import HttpRuntime, bearer
from relaycli.models.backends.settings import Api, ProviderSettings
from relaycli.models.wire.chat import ROUTE
from relaycli.models.wire.chat.client import Dialect, encode_request
from relaycli.models.wire.chat.reader import ChatCompletionReader
from relaycli.models.wire.errors import server_words

if TYPE_CHECKING:
    from relaycli.models.backends.openai.responses import ResponsesRuntime

_USE_RESPONSES = r"(?i)v1/responses|responses (api|endpoint)|not a chat model"
# Azure's words, whatever address it is reached at.
_NO_FILES = r"(?i)(not support|invalid value)\W+file\b"
_NO_SUCH_ROUTE = (404, 405, 501)
_BLAMES_THE_ROUTE = (
    r"(?i)responses|this api|not implemented|(unknown|unsupported|invalid) .*(url|route|endpoint)"
)


def has_pdf(request: ModelInvocationRequest) -> bool:
    """Whether a request holds a PDF, which not every server takes in chat completions."""
    return any(part.kind == "pdf" for part in request.files)


def _calls_for_responses(error: ModelInvocationError, request: ModelInvocationRequest) -> bool:
    if error.code != "INVALID_REQUEST":
        return False
    words = server_words(error)
    refuses_pdf = has_pdf(request) and re.search(_NO_FILES, words)
    return bool(refuses_pdf or re.search(_USE_RESPONSES, words))


class ChatRuntime(HttpRuntime[Dialect]):
    """Sends requests to `/chat/completions`."""

    def __init__(self, settings: ProviderSettings, dialect: Dialect) -> None:
        super().__init__(settings, dialect, ROUTE, bearer(settings.api_key))

    def allow_reasoning_off(self) -> None:
        """From now on, turn reasoning off if the server allows no tools beside it."""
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


class OpenAIRuntime:
    """Speaks the format that the profile names, or else the one that model and server need.

    `needs_responses` declares that for known models. Other servers say so in a rejection.
    """

    def __init__(
        self,
        settings: ProviderSettings,
        dialect: Dialect,
        needs_responses: Callable[[ModelInvocationRequest], bool] = lambda _: False,
    ) -> None:
        self.id = f"{settings.provider}:{settings.model}"
        self._settings = settings
        self._dialect = dialect
        self._needs_responses = needs_responses
        self._api: Api | None = settings.api
        is_chat_only = settings.api == "chat"
        self._chat = ChatRuntime(settings, replace(dialect, may_turn_reasoning_off=is_chat_only))

    def capabilities(self) -> ModelRuntimeCapabilities:
        return self._chat.capabilities()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if api := self._api:
            return await (self._chat if api == "chat" else self._responses).invoke(request, options)
        if self._needs_responses(request):
            return await self._try_responses(request, options)
        try:
            return await self._chat.invoke(request, options)
        except ModelInvocationError as error:
            if not _calls_for_responses(error, request):
                raise
            _note_change_of_api(options, error)
        result = await self._try_responses(request, options)
        self._api = self._api or "responses"
        return result

    async def aclose(self) -> None:
        await self._chat.aclose()
        if "_responses" in vars(self):
            await self._responses.aclose()

    async def _try_responses(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        """Use the Responses API, and fall back to chat completions if the server lacks it."""
        has_begun = False

        def on_abandoned(attempt: ModelInvocationResult) -> None:
            nonlocal has_begun
            has_begun = True
            options.on_abandoned(attempt)

        try:
            return await self._responses.invoke(
                request, options._replace(on_abandoned=on_abandoned)
            )
        except ModelInvocationError as error:
            blames_route = error.status and re.search(_BLAMES_THE_ROUTE, server_words(error))
            if has_begun or not (error.status in _NO_SUCH_ROUTE or blames_route):
                raise
            rejection = error
        _note_change_of_api(options, rejection)
        self._chat.allow_reasoning_off()
        try:
            result = await self._chat.invoke(request, options)
        except ModelInvocationError as error:
            if error.code == "INVALID_REQUEST" and rejection.status not in _NO_SUCH_ROUTE:
                raise rejection from None
            raise error from None
        self._api = "chat"
        return result

    @cached_property
    def _responses(self) -> "ResponsesRuntime":
        from relaycli.models.backends.openai.responses import ResponsesRuntime

        return ResponsesRuntime(self._settings, self._dialect)


def _note_change_of_api(options: ModelInvocationOptions, rejection: ModelInvocationError) -> None:
    inspection = options._context.inspection
    if inspection:
        inspection.note_adaptation("api", server_words(rejection))
