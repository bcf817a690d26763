"""The back end for any server that speaks chat completions."""

import time
from dataclasses import replace

from relaycli.backends.http import Endpoint
from relaycli.backends.registry import PROVIDERS
from relaycli.backends.settings import ProviderSettings
from relaycli.core.answers import parse_json_answer, split_reasoning
from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions, elapsed_ms
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
    ModelTool,
    ModelToolCall,
    new_call_id,
)
from relaycli.wire.chat import ROUTE
from relaycli.wire.chat.client import STANDARD, ChatCompletionReader, Dialect, encode_request

SELF_HOSTED = Dialect(forced_tool="response_format")
"""Ollama and llama.cpp ignore a named tool choice, but enforce a response format."""

# With a 404, OpenRouter says that none of a model's providers takes a parameter.
_REFUSALS = (400, 404, 422)


class OpenAIRuntime:
    """Sends requests to a chat-completions endpoint.

    When the server refuses a parameter, it adapts the request and sends it again. Refusals cost
    nothing.
    """

    def __init__(self, settings: ProviderSettings, dialect: Dialect) -> None:
        self.id = f"{settings.provider}:{settings.model}"
        self._provider = settings.provider
        self._model = settings.model
        self._provider_options = dict(settings.provider_options)
        self._dialect = dialect
        key = settings.api_key
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._endpoint = Endpoint(settings.base_url or "", ROUTE, headers, key)

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=True)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        started = time.perf_counter()
        dialect, refused = self._dialect, set()
        while True:
            body, warnings = encode_request(
                request,
                provider=self._provider,
                model=self._model,
                stream=options.on_text is not None,
                dialect=dialect,
            )
            # Under a response format the text is a call's arguments, not the answer.
            as_call = request.forced_tool if "response_format" in body else None
            listeners = replace(options, on_text=None) if as_call else options
            reader = ChatCompletionReader(self._provider, self._model, listeners)
            body = self._provider_options | body
            try:
                with options.cancellable():
                    await self._endpoint.post(body, reader, options)
                break
            except ModelInvocationError as error:
                refused.add(dialect)
                dialect = dialect.after_refusal(body, error.message)
                if error.status not in _REFUSALS or dialect in refused or reader.has_sent_text:
                    raise
        # Another schema may yet be taken in the better way, so that is tried anew each time.
        self._dialect = replace(dialect, forced_tool=self._dialect.forced_tool)
        with self._endpoint.typed_errors():
            result = reader.result(elapsed_ms(started, time.perf_counter)).with_warnings(*warnings)
            result = self._checked(request, result)
        return _text_as_call(result, as_call) if as_call else result

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _checked(
        self, request: ModelInvocationRequest, result: ModelInvocationResult
    ) -> ModelInvocationResult:
        """A hook for servers that report success after something went wrong."""
        return result


def create(settings: ProviderSettings) -> OpenAIRuntime:
    """Build the runtime for a hosted service."""
    # Elsewhere the old name goes first: new servers refuse it, but old ones ignore the new one.
    if settings.base_url == PROVIDERS["openai"].base_url:
        return OpenAIRuntime(settings, Dialect(token_limit="max_completion_tokens"))
    return OpenAIRuntime(settings, STANDARD)


def create_self_hosted(settings: ProviderSettings) -> OpenAIRuntime:
    """Build the runtime for a server such as llama.cpp, vLLM or LM Studio."""
    return OpenAIRuntime(settings, SELF_HOSTED)


def _text_as_call(result: ModelInvocationResult, tool: ModelTool) -> ModelInvocationResult:
    if result.tool_calls:
        return result
    try:
        arguments = parse_json_answer(result.output_text)
    except ValueError:
        return result
    return result.replace(
        output_text="",
        reasoning=result.reasoning or split_reasoning(result.output_text)[0],
        tool_calls=[ModelToolCall(id=new_call_id(), name=tool.name, input=arguments)],
    )
