"""Gemini, and some hundred other providers, through litellm."""

import logging
import os
import re
import time
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import anyio

from relaycli.backends.litellm.errors import typed_errors
from relaycli.backends.litellm.format import LitellmReader, encode_arguments, safe_copy
from relaycli.backends.registry import PROVIDERS
from relaycli.backends.settings import ProviderSettings
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.redaction import Redactor, require_sendable
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Clock,
    ModelInvocationOptions,
    SlowToStart,
    Status,
    elapsed_ms,
)
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.threads import in_daemon_thread
from relaycli.wire.reading import WireError

_QUIET_AND_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "True",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads any .env nearby.
}
# Spelled out, or GEMINI_API_BASE in the environment would move the host, key included.
_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta"
# Given an empty key, litellm takes one from the environment.
_NO_KEY = "none"
_REROUTING_OPTION = re.compile(
    r"api_base|base_url|endpoint|api_key|fallback|model_list|custom_llm_provider"
)
KEY_ONLY_VENDORS = (
    *("anthropic", "azure", "azure_ai", "bedrock", "cerebras", "deepinfra", "deepseek"),
    *("fireworks_ai", "gemini", "groq", "hosted_vllm", "litellm_proxy", "lm_studio", "mistral"),
    *("nvidia_nim", "ollama", "ollama_chat", "openai", "openrouter", "together_ai", "xai"),
)
"""Those known to send the given key and no other. Some of the rest sign in by themselves."""
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")


def import_litellm() -> Any:
    """The litellm module, set to print nothing and to fetch nothing of its own. Takes seconds."""
    for name, value in _QUIET_AND_OFFLINE.items():
        os.environ.setdefault(name, value)
    warnings.filterwarnings("ignore", message="Items? .* on TypedDict class .* `ReadOnly`")
    import litellm

    litellm.suppress_debug_info = True
    if "LITELLM_LOG" not in os.environ:
        logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    return litellm


async def _imported() -> Any:
    try:
        return await in_daemon_thread(import_litellm)
    except Exception as error:
        message = f"litellm cannot be imported: {error}"
        raise ModelInvocationError("PROVIDER_UNAVAILABLE", message, False) from error


def create_litellm_runtime(
    *,
    model: str,
    provider: str = "litellm",
    api_key: str | None = None,
    base_url: str | None = None,
    provider_options: Mapping[str, Any] | None = None,
    now: Clock = time.perf_counter,
) -> "LitellmRuntime":
    """Build a runtime for `google`, with a bare Gemini name, or `litellm`, with any of its names.

    Only `litellm` with no `base_url` finds credentials by itself.
    """
    require_sendable(api_key)
    return LitellmRuntime(provider, model, api_key, base_url, provider_options or {}, now)


class LitellmRuntime(SlowToStart):
    """Sends requests through `litellm.acompletion`, which it imports at first use."""

    def __init__(
        self,
        provider: str,
        model: str,
        api_key: str | None,
        base_url: str | None,
        provider_options: Mapping[str, Any],
        now: Clock,
    ) -> None:
        self.id = f"{provider}:{model}"
        self._provider = provider
        self._model = model
        self._route = f"gemini/{model.removeprefix('gemini/')}" if provider == "google" else model
        self._api_key = api_key
        self._base_url = base_url
        # litellm may find a key by itself, and a server may echo it.
        found = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
        self._redactor = Redactor([api_key, *found])
        self._settings = _flattened(provider_options, provider, self._route.partition("/")[0])
        self._now = now
        self._litellm: Any = None

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=True)

    async def start(self, options: ModelInvocationOptions = DEFAULT_OPTIONS) -> None:
        if self._provider == "google" and not (self._api_key or self._base_url):
            raise ModelInvocationError("AUTHENTICATION_FAILED", "google needs an API key")
        if self._litellm is None:
            options.on_status(Status("Loading litellm"))
            with options.cancellable():
                self._litellm = await _imported()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        await self.start(options)
        started = self._now()
        with options.cancellable():
            vendor, name = self._resolve()
            # One vendor's signatures mean nothing to another.
            owner = f"{self._provider}/{vendor}"
            with self._typed_errors():
                supported = self._litellm.get_supported_openai_params(name, vendor) or ()
            body, left_out = encode_arguments(
                request, owner, vendor, supported, stream=options.on_text is not None
            )
            arguments = safe_copy(self._settings | body) | self._connection(vendor, name)
            reader = LitellmReader(owner, name, options)
            await self._complete(arguments, reader, options)
        with self._typed_errors():
            result = reader.result(elapsed_ms(started, self._now))
        return result.replace(
            provider=self._provider,
            model=self._model if result.model_source == "configured" else result.model,
        ).with_warnings(*left_out)

    def _resolve(self) -> tuple[str, str]:
        try:
            name, vendor, *_ = self._litellm.get_llm_provider(self._route)
        except self._litellm.BadRequestError:
            message = f"litellm knows no provider for '{self._model}'. Write it as PROVIDER/MODEL."
            raise ModelInvocationError("INVALID_REQUEST", message) from None
        return vendor, name

    def _connection(self, vendor: str, name: str) -> JsonObject:
        base_url = self._base_url or (_GEMINI_URL if self._provider == "google" else None)
        once = {"num_retries": 0, "max_retries": 0}
        if base_url is None:
            return {"model": self._route, "api_key": self._api_key or None, **once}
        if vendor not in KEY_ONLY_VENDORS:
            raise ModelInvocationError(
                "INVALID_REQUEST",
                f"With a base URL, litellm's {vendor} might send it this machine's credentials. "
                f"Leave the base URL out, or use one of: {', '.join(KEY_ONLY_VENDORS)}.",
            )
        key = self._api_key or _NO_KEY
        return {"model": f"{vendor}/{name}", "api_base": base_url, "api_key": key, **once}

    async def _complete(
        self, arguments: JsonObject, reader: LitellmReader, options: ModelInvocationOptions
    ) -> None:
        with self._typed_errors():
            reply = await self._litellm.acompletion(**arguments)
            if not arguments["stream"]:
                reader.read_reply(reply.model_dump(warnings=False))
                return
        try:
            while True:
                with self._typed_errors():
                    chunk = await anext(reply, None)
                if chunk is None:
                    break
                options.on_activity()
                with self._typed_errors(ours_only=True):
                    reader.read_event(chunk.model_dump(warnings=False))
        finally:
            with anyio.CancelScope(shield=True):
                await reply.aclose()
        reader.check_against(reply)

    def _typed_errors(self, *, ours_only: bool = False) -> AbstractContextManager[None]:
        """`ours_only` lets through what the caller's callbacks raise, such as a broken pipe."""
        kinds = (ModelInvocationError, WireError) if ours_only else (Exception,)
        return typed_errors(self.id, self._redactor, kinds)


def _flattened(provider_options: Mapping[str, Any], provider: str, vendor: str) -> JsonObject:
    """The options, with those nested under this provider's name and without other providers'."""
    own = (provider, vendor, "google" if vendor in ("gemini", "vertex_ai") else vendor)
    settings = {
        name: value for name, value in provider_options.items() if name not in (*PROVIDERS, *own)
    }
    for name in own:
        if not isinstance(nested := provider_options.get(name, {}), Mapping):
            raise UsageError(f"provider_options.{name} must hold options by name")
        settings |= nested
    if name := next(filter(_REROUTING_OPTION.search, settings), ""):
        raise UsageError(
            f"provider_options cannot hold '{name}', which could send a key to another host. "
            "Use the profile's base_url and api_key_env, or a composite."
        )
    return settings


def create(settings: ProviderSettings) -> LitellmRuntime:
    """Build the runtime for the registry."""
    return create_litellm_runtime(
        model=settings.model,
        provider=settings.provider,
        api_key=settings.api_key,
        base_url=settings.base_url,
        provider_options=settings.provider_options,
    )
