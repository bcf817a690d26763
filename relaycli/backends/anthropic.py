"""The back end for any server that speaks Anthropic's Messages API."""

import os
import time
from collections.abc import Mapping
from typing import Any, Protocol

from relaycli.backends.http import Endpoint
from relaycli.backends.registry import ANTHROPIC_SDK_TIMEOUT_MS, PROVIDERS
from relaycli.backends.settings import ProviderSettings
from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions, elapsed_ms
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.layers.retry import Retry, with_timeout_and_retries
from relaycli.layers.timeout import Timeout
from relaycli.plumbing.jsontext import JsonObject
from relaycli.wire.messages import ROUTE
from relaycli.wire.messages.client import STANDARD, MessageReader, encode_request

_API_VERSION = "2023-06-01"
_DEFAULT_MAX_OUTPUT_TOKENS = 2048
_ANTHROPIC = PROVIDERS["anthropic"]


class MessagesClient(Protocol):
    """A stand-in for relay's HTTP client, such as `anthropic.AsyncAnthropic().messages`."""

    async def create(self, *args: Any, **params: Any) -> Any: ...


class AnthropicRuntime:
    """Sends requests to a Messages endpoint, or through `client`, adapting to what it refuses."""

    def __init__(
        self,
        settings: ProviderSettings,
        *,
        client: MessagesClient | None = None,
        default_max_output_tokens: int = _DEFAULT_MAX_OUTPUT_TOKENS,
        now: Clock = time.perf_counter,
    ) -> None:
        self.id = f"{settings.provider}:{settings.model}"
        self._provider = settings.provider
        self._model = settings.model
        self._client = client
        self._now = now
        self._dialect = STANDARD
        self._defaults = {"max_tokens": default_max_output_tokens, **settings.provider_options}
        key = settings.api_key
        self._lacks_key = key is None and client is None
        headers = {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})
        base_url = (settings.base_url or _ANTHROPIC.base_url or "").rstrip("/")
        self._endpoint = Endpoint(base_url.removesuffix("/v1"), ROUTE, headers, key)

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=self._client is None)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if self._lacks_key:
            raise ModelInvocationError(
                "AUTHENTICATION_FAILED", "No Anthropic-compatible API key supplied"
            )
        dialect, refused = self._dialect, set()
        while True:
            body, warnings = encode_request(
                request, provider=self._provider, model=self._model, dialect=dialect
            )
            try:
                with options.cancellable():
                    result = await self._send(self._defaults | body, options)
                break
            except ModelInvocationError as error:
                refused.add(dialect)
                dialect = dialect.after_refusal(body, error.message)
                if error.status != 400 or dialect in refused:
                    raise
        self._dialect = dialect
        return result.with_warnings(*warnings)

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _send(
        self, body: JsonObject, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        started = self._now()
        reader = MessageReader(self._provider, self._model, options)
        if self._client:
            reply = await _create_message(self._client, body)
            with self._endpoint.typed_errors():
                reader.read_reply(reply)
        else:
            stream = {"stream": True} if options.on_text else {}
            await self._endpoint.post(body | stream, reader, options)
        with self._endpoint.typed_errors():
            return reader.result(elapsed_ms(started, self._now))


async def _create_message(client: MessagesClient, body: JsonObject) -> object:
    try:
        reply = await client.create(**body)
    except ModelInvocationError:
        raise
    except Exception as error:
        raise _client_error(error) from error
    return reply if isinstance(reply, dict) else reply.model_dump(exclude_none=True)


def _client_error(error: Exception) -> ModelInvocationError:
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return ModelInvocationError(code_for_status(status), str(error), status=status)
    # By name, so that the SDK's errors are known without importing it.
    lost = any(word in type(error).__name__ for word in ("Connect", "Timeout"))
    return ModelInvocationError("PROVIDER_UNAVAILABLE" if lost else "RUNTIME_FAILURE", str(error))


def create(settings: ProviderSettings) -> AnthropicRuntime:
    """Build the runtime for the registry."""
    return AnthropicRuntime(settings)


def create_anthropic_runtime(
    *,
    model: str,
    api_key: str | None = None,
    base_url: str | None = None,
    client: MessagesClient | None = None,
    provider: str = "anthropic-compatible",
    default_max_output_tokens: int = _DEFAULT_MAX_OUTPUT_TOKENS,
    max_retries: int = 0,
    timeout_ms: float = ANTHROPIC_SDK_TIMEOUT_MS,
    provider_options: Mapping[str, Any] | None = None,
    now: Clock = time.perf_counter,
) -> AnthropicRuntime | Timeout | Retry:
    """Build a runtime for any server that speaks Anthropic's Messages API.

    Without `api_key` or `client`, the key is `ANTHROPIC_API_KEY`; an empty key sends none. A
    `client` keeps its own timeout and retries, so `timeout_ms` and `max_retries` do not apply.
    """
    if api_key is None and client is None:
        api_key = os.environ.get(_ANTHROPIC.key_variables[0]) or None
    settings = ProviderSettings(
        provider=provider,
        model=model,
        base_url=base_url,
        api_key=api_key,
        provider_options=provider_options or {},
    )
    runtime = AnthropicRuntime(
        settings, client=client, default_max_output_tokens=default_max_output_tokens, now=now
    )
    return runtime if client else with_timeout_and_retries(runtime, timeout_ms, max_retries)
