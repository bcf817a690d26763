"""Any server that speaks chat completions."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relaycli.backends.http import Endpoint
from relaycli.core.answers import parse_json_answer, split_reasoning
from relaycli.core.errors import ModelInvocationError
from relaycli.core.providers import PROVIDERS
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions, elapsed_ms
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
    ModelTool,
    ModelToolCall,
    new_call_id,
)
from relaycli.wire.chat.client import STANDARD, ChatCompletionReader, Dialect, encode_request

# Ollama and llama.cpp ignore a named tool choice, but enforce a response format.
_SELF_HOSTED = ("ollama", "lm-studio", "openai-compatible")
# With a 404, OpenRouter says that none of a model's providers takes a parameter.
_REFUSALS = (400, 404, 422)


class OpenAIRuntime:
    """Learns from a server's refusals, which are free, which dialect it speaks."""

    def __init__(
        self,
        *,
        model: str,
        base_url: str,
        provider: str = "openai-compatible",
        api_key: str | None = None,
        provider_options: Mapping[str, Any] | None = None,
        now: Clock = time.perf_counter,
    ) -> None:
        self.id = f"{provider}:{model}"
        self._provider = provider
        self._model = model
        self._provider_options = dict(provider_options or {})
        self._now = now
        self._dialect = _first_dialect(provider, base_url)
        headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
        self._endpoint = Endpoint(base_url, "/chat/completions", headers, api_key)

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=True)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        started = self._now()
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
                if error.status not in _REFUSALS or dialect in refused or reader.has_spoken:
                    raise
        # Another schema may yet be taken in the better way, so that is tried anew each time.
        self._dialect = replace(dialect, forced_tool=self._dialect.forced_tool)
        with self._endpoint.typed_errors():
            result = reader.result(elapsed_ms(started, self._now)).with_warnings(*warnings)
            if self._provider == "ollama":
                result = _checked_for_ollama(request, result)
        return _text_as_call(result, as_call) if as_call else result

    async def aclose(self) -> None:
        await self._endpoint.aclose()


def _first_dialect(provider: str, base_url: str) -> Dialect:
    if provider in _SELF_HOSTED:
        return Dialect(forced_tool="response_format")
    # Elsewhere the old name goes first: new servers refuse it, but old ones ignore the new one.
    if base_url == PROVIDERS["openai"].base_url:
        return Dialect(token_limit="max_completion_tokens")
    return STANDARD


def _checked_for_ollama(
    request: ModelInvocationRequest, result: ModelInvocationResult
) -> ModelInvocationResult:
    """Ollama answers 200 both when it gives up on a reply and when it cuts a long prompt."""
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
