"""Gemini, and some hundred other providers, through litellm."""

import logging
import os
import re
import ssl
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import anyio

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.events import Status
from relaycli.core.media import FileKind
from relaycli.core.plumbing.certificates import add_usual_trust
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.network import (
    NetworkSettingsError,
    is_exempt,
    is_this_machine,
    proxy_address,
)
from relaycli.core.redaction import Redactor, inherited_secrets, require_sendable
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Clock,
    KnowsItsModel,
    ModelInvocationOptions,
    SlowToStart,
)
from relaycli.core.system.threads import in_daemon_thread
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.adaptive import AdaptiveRuntime
from relaycli.models.backends.known_models import cache_marks_of, takes_forced_tools
from relaycli.models.backends.litellm.errors import typed_errors
from relaycli.models.backends.litellm.format import (
    LitellmDialect,
    LitellmReader,
    as_arguments,
    encode_arguments,
)
from relaycli.models.backends.registry import PROVIDERS
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.dialect import ToolSchemas
from relaycli.models.wire.members import WireError, count
from relaycli.models.wire.reading import ReplyReader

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
"""Vendors known to send only the given key. Some others find credentials by themselves."""
# For others litellm imitates structured output with a tool, which relay does better itself.
_NATIVE_SCHEMA_VENDORS = ("anthropic", "azure", "gemini", "openai", "vertex_ai")
_VENDORS_WITH_FILES = ("anthropic", "gemini")
_NO_STREAM = "Streaming is not supported by this server"
_TOOL_SCHEMAS: dict[str, ToolSchemas] = {
    "anthropic": "plain_roots",
    "bedrock": "plain_roots",
    "openai": "spelled_out",
    "azure": "spelled_out",
    "gemini": "typed",
    "vertex_ai": "typed",
}
_LOCAL_VENDORS = ("ollama", "ollama_chat", "lm_studio")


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


async def _import_in_thread() -> Any:
    try:
        return await in_daemon_thread(import_litellm)
    except Exception as error:
        message = f"litellm cannot be imported: {error}"
        raise ModelInvocationError("PROVIDER_UNAVAILABLE", message, False) from error


def _set_up_proxies(litellm: Any, base_url: str | None, vendor: str) -> None:
    """Apply relay's proxy rules through the environment, where litellm's clients read them."""
    for name, address in os.environ.items():
        if name.lower().endswith("_proxy") and address != proxy_address(address):
            os.environ[name] = proxy_address(address)
    proxies = getproxies()
    if any(address.startswith("socks") for address in proxies.values()):
        litellm.disable_aiohttp_transport = True  # aiohttp speaks no SOCKS.
    url = base_url or ("http://localhost" if vendor in _LOCAL_VENDORS else "")
    if proxies.keys() - {"no"} and url and (is_this_machine(url) or is_exempt(url, proxies)):
        direct = dict.fromkeys([*proxies.get("no", "").split(","), urlsplit(url).hostname])
        os.environ["no_proxy"] = ",".join(filter(None, direct))


def _set_up_certificates() -> None:
    """litellm's clients share one context, which by itself knows nothing of the system's store."""
    from litellm.llms.custom_httpx.http_handler import get_ssl_configuration

    context = get_ssl_configuration()
    if isinstance(context, ssl.SSLContext):
        with suppress(NetworkSettingsError):  # As litellm does, since the call may be plain HTTP.
            add_usual_trust(context)


class LitellmRuntime(AdaptiveRuntime[LitellmDialect], SlowToStart, KnowsItsModel):
    """Sends requests through `litellm.acompletion`, which it imports at first use.

    `google` takes a bare Gemini name, and `litellm` any of its names. Only `litellm` with no base
    URL finds credentials by itself.
    """

    def __init__(self, settings: ProviderSettings, now: Clock = time.perf_counter) -> None:
        require_sendable(settings.api_key)
        provider, model = settings.provider, settings.model
        self._route = f"gemini/{model.removeprefix('gemini/')}" if provider == "google" else model
        options = _flattened(settings.provider_options, provider, self._route.partition("/")[0])
        if settings.headers:
            options["extra_headers"] = {**options.get("extra_headers", {}), **settings.headers}
        dialect = LitellmDialect(
            cache_marks=cache_marks_of(model),
            may_force_tools=takes_forced_tools(model, options.get("thinking")),
        )
        super().__init__(replace(settings, provider_options=options), dialect, now)
        self._api_key = settings.api_key
        self._base_url = settings.base_url
        # litellm may find a key by itself, and a server may echo it.
        self._redactor = Redactor([*settings.secrets, *inherited_secrets()])
        self._litellm: Any = None
        self._vendor = self._name = ""

    async def start(self, options: ModelInvocationOptions = DEFAULT_OPTIONS) -> None:
        if self._provider == "google" and not (self._api_key or self._base_url):
            raise ModelInvocationError("AUTHENTICATION_FAILED", "google needs an API key")
        if self._vendor:
            return
        options.on_status(Status("Loading litellm"))
        with options.cancellable():
            self._litellm = await _import_in_thread()
        self._vendor, self._name = self._resolve()
        _set_up_proxies(self._litellm, self._base_url, self._vendor)
        _set_up_certificates()
        if self._vendor in _NATIVE_SCHEMA_VENDORS and self._litellm.supports_response_schema(
            self._name, self._vendor
        ):
            self._dialect = replace(self._dialect, native_output="answers")
        self._dialect = replace(
            self._dialect,
            default_cap=self._default_cap(),
            tool_schemas=_TOOL_SCHEMAS.get(self._vendor, "as_written"),
            routes_by_session=self._vendor == "openrouter",
        )

    async def accepted_files(self, options: ModelInvocationOptions) -> Sequence[FileKind]:
        await self.start(options)
        if self._vendor in _VENDORS_WITH_FILES:
            return "image", "pdf"
        # For some vendors litellm drops what it cannot translate, so only its own word counts.
        flags: dict[FileKind, str] = {"image": "supports_vision", "pdf": "supports_pdf_input"}
        return [kind for kind, flag in flags.items() if self._listed.get(flag)]

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        await self.start(options)
        return await super().invoke(request, options)

    @property
    def _listed(self) -> JsonObject:
        """What litellm's list of models says of this one."""
        models = self._litellm.model_cost
        return dict(models.get(f"{self._vendor}/{self._name}") or models.get(self._name, {}))

    def _default_cap(self) -> int | None:
        """Give Claude the cap that it has at Anthropic. Bedrock's own would cut long answers."""
        cap, options = PROVIDERS["anthropic"].default_max_output_tokens, self._provider_options
        has_own_cap = "max_tokens" in options or "max_completion_tokens" in options
        if not cap or has_own_cap or "claude" not in self._name.lower():
            return None
        cap += count(options.get("thinking"), "budget_tokens") or 0
        return min(cap, count(self._listed, "max_output_tokens") or cap)

    @property
    def _owner(self) -> str:
        """The name that provider state is kept under. One vendor's is useless to another."""
        return f"{self._provider}/{self._vendor}"

    def _encode(
        self, request: ModelInvocationRequest, dialect: LitellmDialect
    ) -> tuple[JsonObject, list[str]]:
        with self._typed_errors():
            supported = self._litellm.get_supported_openai_params(self._name, self._vendor) or ()
        return encode_arguments(request, self._owner, self._vendor, supported, dialect)

    def _reader(self, options: ModelInvocationOptions) -> LitellmReader:
        return LitellmReader(self._provider, self._model, options, self._owner, self._name)

    def _resolve(self) -> tuple[str, str]:
        try:
            name, vendor, *_ = self._litellm.get_llm_provider(self._route)
        except self._litellm.BadRequestError:
            message = f"litellm knows no provider for '{self._model}'. Write it as PROVIDER/MODEL."
            raise ModelInvocationError("INVALID_REQUEST", message) from None
        return vendor, name

    def _connection(self, vendor: str, name: str) -> JsonObject:
        base_url = self._base_url or (_GEMINI_URL if self._provider == "google" else None)
        no_retries = {"num_retries": 0, "max_retries": 0}
        if base_url is None:
            return {"model": self._route, "api_key": self._api_key or None, **no_retries}
        if vendor not in KEY_ONLY_VENDORS:
            raise ModelInvocationError(
                "INVALID_REQUEST",
                f"With a base URL, litellm's {vendor} might send it this machine's credentials. "
                f"Leave the base URL out, or use one of: {', '.join(KEY_ONLY_VENDORS)}.",
            )
        key = self._api_key or _NO_KEY
        return {"model": f"{vendor}/{name}", "api_base": base_url, "api_key": key, **no_retries}

    async def _send(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        assert isinstance(reader, LitellmReader)
        arguments = as_arguments(body, self._vendor) | self._connection(self._vendor, self._name)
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
                (options.on_keep_alive or options.on_activity)()
                with self._typed_errors(ours_only=True):
                    reader.read_event(chunk.model_dump(warnings=False))
        finally:
            with anyio.CancelScope(shield=True):
                await reply.aclose()
        reader.correct_from(reply)
        # litellm reads nothing from a server that answers a request for a stream with plain JSON.
        if not (reader.ended or reader.has_started or options.on_text):
            raise ModelInvocationError("RUNTIME_FAILURE", _NO_STREAM, status=501)

    def _typed_errors(self, *, ours_only: bool = False) -> AbstractContextManager[None]:
        """Map errors to typed ones. `ours_only` lets those of the caller's callbacks through."""
        kinds = (ModelInvocationError, WireError) if ours_only else (Exception,)
        return typed_errors(self.id, self._redactor, kinds)


def _flattened(provider_options: Mapping[str, Any], provider: str, vendor: str) -> JsonObject:
    """The options, with those nested under this provider's name and without other providers'."""
    own = (provider, vendor, "google" if vendor in ("gemini", "vertex_ai") else vendor)
    settings = {
        name: value for name, value in provider_options.items() if name not in (*PROVIDERS, *own)
    }
    for name in own:
        nested = provider_options.get(name, {})
        if not isinstance(nested, Mapping):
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
    return LitellmRuntime(settings)
