"""The back end for any server that speaks Anthropic's Messages API."""

import inspect
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import Clock, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.http_runtime import HttpRuntime
from relaycli.models.backends.known_models import claude_version, takes_forced_tools
from relaycli.models.backends.provider_options import unwrapped
from relaycli.models.backends.registry import PROVIDERS, SDK_TIMEOUT_MS
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.layers.retry import with_timeout_and_retries
from relaycli.models.wire.members import count
from relaycli.models.wire.messages import ROUTE
from relaycli.models.wire.messages.client import Dialect, encode_request
from relaycli.models.wire.messages.reader import MessageReader
from relaycli.models.wire.reading import ReplyReader

if TYPE_CHECKING:
    from relaycli.models.backends.batches.service import BatchService

_API_VERSION = "2023-06-01"
_DEFAULT_MAX_OUTPUT_TOKENS = 2048
_ANTHROPIC = PROVIDERS["anthropic"]
_STRUCTURED_OUTPUT_FROM = (4, 5)


class MessagesClient(Protocol):
    """A stand-in for relay's HTTP client, such as `anthropic.AsyncAnthropic().messages`."""

    async def create(self, *args: Any, **params: Any) -> Any: ...


class AnthropicRuntime(HttpRuntime[Dialect]):
    """Sends requests to a Messages endpoint, or through `client`."""

    def __init__(
        self,
        settings: ProviderSettings,
        *,
        client: MessagesClient | None = None,
        now: Clock = time.perf_counter,
    ) -> None:
        self._client = client
        self._lacks_key = settings.api_key is None and client is None
        settings = _with_base_url(settings)
        dialect = replace(_known_dialect(settings), streams=client is None)
        super().__init__(settings, dialect, ROUTE, _headers(settings.api_key), now)

    def _encode(
        self, request: ModelInvocationRequest, dialect: Dialect
    ) -> tuple[JsonObject, list[str]]:
        body, warnings = encode_request(
            request, provider=self._provider, model=self._model, dialect=dialect
        )
        return body | ({"stream": True} if dialect.streams else {}), warnings

    def _reader(self, options: ModelInvocationOptions) -> MessageReader:
        return MessageReader(self._provider, self._model, options)

    async def _send(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        if self._lacks_key:
            raise ModelInvocationError(
                "AUTHENTICATION_FAILED", "No Anthropic-compatible API key supplied"
            )
        if self._client is None:
            await super()._send(body, reader, options)
            return
        reply = await _create_message(self._client, body)
        with self._typed_errors():
            reader.read_reply(reply)


def _with_base_url(settings: ProviderSettings) -> ProviderSettings:
    base_url = (settings.base_url or _ANTHROPIC.base_url or "").rstrip("/").removesuffix("/v1")
    return replace(settings, base_url=base_url)


def _headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})


def _known_dialect(settings: ProviderSettings) -> Dialect:
    """Return the dialect that the model is known to speak, going by its name."""
    options, cap = settings.provider_options, settings.default_max_output_tokens
    thinking = options.get("thinking")
    dialect = Dialect(
        tool_schemas="plain_roots",
        cache_marks="cache_control",
        thinking_budget=count(thinking, "budget_tokens") or 0,
        default_cap=None if "max_tokens" in options else cap or _DEFAULT_MAX_OUTPUT_TOKENS,
    )
    version = claude_version(settings.model)
    if version == (0, 0):
        return dialect
    return replace(
        dialect,
        may_force_tools=takes_forced_tools(settings.model, thinking),
        native_output="answers" if version >= _STRUCTURED_OUTPUT_FROM else "never",
        # A gateway may drop what it does not know.
        schema_shown="no" if settings.base_url == _ANTHROPIC.base_url else "as_system",
    )


async def _create_message(client: MessagesClient, body: JsonObject) -> object:
    try:
        reply = await client.create(**_sdk_arguments(client, body))
    except ModelInvocationError:
        raise
    except Exception as error:
        raise _client_error(error) from error
    return reply if isinstance(reply, dict) else reply.model_dump(exclude_none=True)


def _sdk_arguments(client: MessagesClient, body: JsonObject) -> JsonObject:
    """Move the members that the SDK has no parameter for into its `extra_body`."""
    named = inspect.signature(client.create).parameters
    if "extra_body" not in named or body.keys() <= named.keys():
        return body
    extra = {name: value for name, value in body.items() if name not in named}
    return {name: value for name, value in body.items() if name in named} | {"extra_body": extra}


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


def create_batch_service(settings: ProviderSettings) -> "BatchService":
    """Build the client of the Message Batches API."""
    from relaycli.models.backends.batches.anthropic import AnthropicBatches
    from relaycli.models.backends.batches.api import BatchApi

    return AnthropicBatches(BatchApi(_with_base_url(settings), ROUTE, _headers(settings.api_key)))


def create_anthropic_runtime(
    *,
    model: str,
    api_key: str | None = None,
    base_url: str | None = None,
    client: MessagesClient | None = None,
    provider: str = "anthropic-compatible",
    default_max_output_tokens: int = _DEFAULT_MAX_OUTPUT_TOKENS,
    max_retries: int = 0,
    timeout_ms: float = SDK_TIMEOUT_MS,
    provider_options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    now: Clock = time.perf_counter,
) -> ModelRuntime:
    """Build a runtime for any server that speaks Anthropic's Messages API.

    Without `api_key` or `client`, the key is `ANTHROPIC_API_KEY`; an empty key sends none. A
    `client` keeps its own timeout and retries, so `timeout_ms` and `max_retries` do not apply.
    With no `client`, the runtime also has `invoke_batch`.
    """
    if api_key is None and client is None:
        api_key = os.environ.get(_ANTHROPIC.key_variables[0]) or None
    settings = ProviderSettings(
        provider=provider,
        model=model,
        base_url=base_url,
        api_key=api_key,
        provider_options=unwrapped(provider_options or {}, "anthropic"),
        headers=headers or {},
        default_max_output_tokens=default_max_output_tokens,
    )
    runtime = AnthropicRuntime(settings, client=client, now=now)
    if client:
        return runtime
    from relaycli.models.backends.batches.runtime import WithBatches

    layered = with_timeout_and_retries(runtime, timeout_ms, max_retries)
    return WithBatches(layered, settings, create, create_batch_service)
