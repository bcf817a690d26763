"""Any server that speaks Anthropic's Messages API."""

import math
import os
import time
from collections.abc import Mapping
from typing import Any, Protocol

import anyio

from relaycli.backends.http import Endpoint
from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.providers import PROVIDERS
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions, elapsed_ms
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.limits import LONGEST_WAIT_SECONDS
from relaycli.wire.messages.client import STANDARD, MessageReader, encode_request

_API_VERSION = "2023-06-01"
_SDK_TIMEOUT_MS = 600_000


class MessagesClient(Protocol):
    """What can stand in for our own HTTP client, such as `anthropic.AsyncAnthropic().messages`."""

    async def create(self, *args: Any, **params: Any) -> Any: ...


class AnthropicRuntime:
    """With no `api_key` or `client`, the key is `ANTHROPIC_API_KEY`. An empty one sends none."""

    def __init__(
        self,
        *,
        model: str,
        api_key: str | None = None,
        base_url: str | None = None,
        client: MessagesClient | None = None,
        provider: str = "anthropic-compatible",
        default_max_output_tokens: int = 2048,
        max_retries: int = 0,
        timeout_ms: float = _SDK_TIMEOUT_MS,
        provider_options: Mapping[str, Any] | None = None,
        now: Clock = time.perf_counter,
    ) -> None:
        self.id = f"{provider}:{model}"
        self._provider = provider
        self._model = model
        self._client = client
        self._max_retries = 0 if client else max_retries
        self._timeout_ms = math.inf if client else timeout_ms
        self._now = now
        self._dialect = STANDARD
        self._defaults = {"max_tokens": default_max_output_tokens, **(provider_options or {})}
        if api_key is None and client is None:
            api_key = os.environ.get("ANTHROPIC_API_KEY") or None
        self._lacks_key = api_key is None and client is None
        headers = {"anthropic-version": _API_VERSION} | ({"x-api-key": api_key} if api_key else {})
        base_url = (base_url or PROVIDERS["anthropic"].base_url or "").rstrip("/")
        self._endpoint = Endpoint(base_url.removesuffix("/v1"), "/v1/messages", headers, api_key)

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
                    result = await self._invoke(body, options)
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

    async def _invoke(
        self, body: JsonObject, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        started = self._now()
        retries = 0
        while True:
            reader = MessageReader(self._provider, self._model, options)
            try:
                await self._attempt(self._defaults | body, reader, options)
                break
            except ModelInvocationError as error:
                wait = 0.5 * 2**retries if error.retry_after is None else error.retry_after
                spent = retries == self._max_retries or wait > LONGEST_WAIT_SECONDS
                if spent or not error.retryable or reader.has_spoken:
                    raise
            retries += 1
            await anyio.sleep(wait)
        with self._endpoint.typed_errors():
            return reader.result(elapsed_ms(started, self._now))

    async def _attempt(
        self, body: JsonObject, reader: MessageReader, options: ModelInvocationOptions
    ) -> None:
        if self._client:
            reply = await _create(self._client, body)
            with self._endpoint.typed_errors():
                reader.read_reply(reply)
            return None
        with anyio.move_on_after(self._timeout_ms / 1000):
            stream = {"stream": True} if options.on_text else {}
            return await self._endpoint.post(body | stream, reader, options)
        raise RequestTimeoutError(f"Request timed out after {self._timeout_ms:g} ms")


async def _create(client: MessagesClient, body: JsonObject) -> object:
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


create_anthropic_runtime = AnthropicRuntime
