"""The back end for Ollama: its own API, where nothing is cut, or else its `/v1` routes."""

import re
from contextlib import suppress
from dataclasses import replace

from relaycli.core.codes import PROMPT_TOO_LONG
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    close_runtime,
)
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelToolCall
from relaycli.models.backends.http_runtime import HttpRuntime, bearer
from relaycli.models.backends.openai.local_servers import (
    FinishCheck,
    PromptCheck,
    VisionCheck,
)
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.backends.windows import ollama_windows, without_v1
from relaycli.models.wire.dialect import BaseDialect
from relaycli.models.wire.errors import server_words
from relaycli.models.wire.ollama import ROUTE, OllamaReader, encode_request, from_chat_options

# A system message for the schema would replace the one in the model's Modelfile.
_DIALECT = BaseDialect(native_output="forced_tools", schema_shown="as_user")
_DEFAULT_WINDOW = 4096
_USUAL_ANSWER_TOKENS = 2048
# A model that has written this much with no cap is taken to be looping.
_LONGEST_ANSWER_TOKENS = 8192
# Ollama's counts come within a few tokens of a window that is full.
_SLACK_TOKENS = 8
_OUT_OF_MEMORY = r"(?i)more system memory|out of memory|(unable|failed) to allocate"
# What a gateway answers for a route that it does not pass on.
_NO_SUCH_ROUTE = (401, 403, 404, 405, 501)
_NO_SUCH_MODEL = r"(?i)^model \S+ not found"


class OllamaRuntime(HttpRuntime[BaseDialect]):
    """Sends requests to `/api/chat`, and enlarges the window for those that need it.

    The window is the server's own until then, and never shrinks: each change reloads the model.
    """

    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        fields, self._model_options = from_chat_options(settings.provider_options)
        run_options = {n: settings.provider_options.get(n) for n in settings.overriding_options}
        self._run_options = from_chat_options(run_options)[1]
        self._window: int | None = None
        self._largest_window: int | None = None
        native = replace(without_v1(settings), provider_options=fields)
        super().__init__(native, _DIALECT, ROUTE, bearer(settings.api_key))

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if "num_ctx" in self._model_options:
            return await super().invoke(request, options)
        answer_tokens = min(request.max_output_tokens or _USUAL_ANSWER_TOKENS, _DEFAULT_WINDOW)
        wanted = request_tokens(request) + answer_tokens
        if wanted > (self._window or _DEFAULT_WINDOW):
            await self._enlarge_to(wanted, options)
        while True:
            window = self._window
            try:
                result = await super().invoke(request, options)
            except ModelInvocationError as error:
                await self._make_room_or_raise(error, request, window, options)
                continue
            if not await self._make_room_for_answer(request, result, window, options):
                return result
            options.on_abandoned(result)

    async def _make_room_or_raise(
        self,
        error: ModelInvocationError,
        request: ModelInvocationRequest,
        window: int | None,
        options: ModelInvocationOptions,
    ) -> None:
        """Enlarge the window after a call that failed with `window`, if that can help."""
        if window and re.search(_OUT_OF_MEMORY, error.message):
            self._window, self._largest_window = None, window // 2
            message = f"The prompt needs more than the machine has memory for. {error.message}"
            failure = ModelInvocationError("INVALID_REQUEST", message)
            failure.provider_code = PROMPT_TOO_LONG
            raise failure from None
        if error.provider_code != PROMPT_TOO_LONG:
            raise error
        if self._window == window:
            # No prompt has as many as four times its likely tokens, so this ends.
            may_fit = (window or 0) < 4 * request_tokens(request) + _DEFAULT_WINDOW
            if not (may_fit and await self._enlarge_to(None, options)):
                if self._largest_window:
                    error.message += f" (a context window of {self._largest_window:,} tokens)"
                raise error

    async def _make_room_for_answer(
        self,
        request: ModelInvocationRequest,
        result: ModelInvocationResult,
        window: int | None,
        options: ModelInvocationOptions,
    ) -> bool:
        """Enlarge a window that cut the answer. Return whether to ask again."""
        written = result.usage.output_tokens or 0
        cap = request.max_output_tokens or _LONGEST_ANSWER_TOKENS
        if result.stop_reason != "length" or written >= cap:
            return False
        used = (result.usage.input_tokens or 0) + written
        if self._window == window and not await self._enlarge_to(used + _SLACK_TOKENS, options):
            return False
        is_shown = options.on_text and result.output_text and not request.forced_tool
        return not is_shown

    async def _enlarge_to(self, tokens: int | None, options: ModelInvocationOptions) -> bool:
        """Double the window until it holds `tokens`, or else once. Return whether it grew."""
        loaded = largest = None
        with options.cancellable(), suppress(ModelInvocationError):  # The call itself will say why.
            loaded, largest = await ollama_windows(self._settings)
        self._largest_window = self._largest_window or largest
        current = self._window or loaded or _DEFAULT_WINDOW
        window = current
        while window < (tokens or current + 1):
            window *= 2
        window = min(window, self._largest_window or window)
        # A loaded window that is enough is named too, or Ollama would go back to its default.
        self._window = window
        return window > current

    def _encode(
        self, request: ModelInvocationRequest, dialect: BaseDialect
    ) -> tuple[JsonObject, list[str]]:
        body, warnings = encode_request(request, model=self._model, dialect=dialect)
        window = {"num_ctx": self._window} if self._window else {}
        body["options"] = window | self._model_options | body["options"] | self._run_options
        return body, warnings

    def _reader(self, options: ModelInvocationOptions) -> OllamaReader:
        return OllamaReader(self._provider, self._model, options)

    def _checked(self, body: JsonObject, result: ModelInvocationResult) -> ModelInvocationResult:
        # The reader numbers the calls of one reply, and a history needs ids that never repeat.
        calls = [ModelToolCall.new(call.name, call.input) for call in result.tool_calls]
        return result.replace(tool_calls=calls)


class _OwnApiFirst(Layer):
    """Goes over to `/v1` for good if that answers and Ollama's own route is not served."""

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(OllamaRuntime(settings))
        self._settings = settings
        self._at_v1: ModelRuntime | None = None
        self._chosen: ModelRuntime | None = None

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if options._context.inspection:  # Conformance is to the formats that other clients speak.
            return await self._compatible().invoke(request, options)
        if self._chosen:
            return await self._chosen.invoke(request, options)
        runtime = self.inner
        try:
            result = await runtime.invoke(request, options)
        except ModelInvocationError as error:
            if error.status not in _NO_SUCH_ROUTE or re.search(_NO_SUCH_MODEL, server_words(error)):
                raise
            runtime = self._compatible()
            result = await runtime.invoke(request, options)
        self._chosen = runtime
        return result

    async def aclose(self) -> None:
        await close_runtime(self._at_v1)
        await super().aclose()

    def _compatible(self) -> ModelRuntime:
        self._at_v1 = self._at_v1 or _compatible_runtime(self._settings)
        return self._at_v1


def _compatible_runtime(settings: ProviderSettings) -> ModelRuntime:
    from relaycli.models.backends.openai.runtime import OpenAIRuntime
    from relaycli.models.wire.chat.client import Dialect

    return OpenAIRuntime(settings, Dialect(**vars(_DIALECT)))


def create(settings: ProviderSettings) -> ModelRuntime:
    """Build the runtime for the registry. A profile that names an `api` gets only that."""
    runtime = _compatible_runtime(settings) if settings.api else _OwnApiFirst(settings)
    return PromptCheck(FinishCheck(VisionCheck(runtime, settings)))
