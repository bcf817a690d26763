"""Factories for the providers that speak OpenAI's formats, each with its dialect."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from relaycli.core.runtime import ModelRuntime
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.http_runtime import bearer
from relaycli.models.backends.known_models import cache_marks_of, gpt_version
from relaycli.models.backends.openai.runtime import OpenAIRuntime, has_pdf
from relaycli.models.backends.registry import PROVIDERS
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.chat.client import STANDARD, Dialect
from relaycli.models.wire.hosts import model_host
from relaycli.models.wire.responses.chat_options import RESPONSES_ONLY

if TYPE_CHECKING:
    from relaycli.models.backends.batches.service import BatchService

# llama.cpp ignores a named tool choice. It enforces a format, but does not show it.
_SELF_HOSTED = Dialect(native_output="forced_tools", schema_shown="as_system")
# Which model is behind a gateway, and what it is shown, cannot be known.
_GATEWAY = Dialect(native_output="answers", schema_shown="as_system")

_NOT_ON_CHAT = (
    r"(o\d|gpt-\d|codex|computer-use).*(-pro\b|codex|deep-research|healthcare)|codex-|computer-use"
)
# From these versions on, chat completions rejects tools beside reasoning, and reasoning is on.
_NO_REASONING_BESIDE_TOOLS = (5, 4)
_REASONS_BY_DEFAULT = (5, 6)
_ALWAYS_REASONS = (6, 0)


def create_openai(settings: ProviderSettings) -> ModelRuntime:
    """Build the runtime for OpenAI, or for a gateway to it."""
    dialect = replace(
        _GATEWAY, tool_schemas="spelled_out", cache_marks=cache_marks_of(settings.model)
    )
    # Elsewhere the old name goes first: new servers reject it, but old ones ignore the new one.
    if settings.base_url == PROVIDERS["openai"].base_url:
        dialect = replace(dialect, token_limit="max_completion_tokens", schema_shown="no")
    return OpenAIRuntime(settings, dialect, lambda request: _needs_responses(settings, request))


def create_batch_service(settings: ProviderSettings) -> "BatchService":
    """Build the client of OpenAI's Batch API."""
    from relaycli.models.backends.batches.api import BatchApi
    from relaycli.models.backends.batches.openai import OpenAIBatches

    return OpenAIBatches(BatchApi(settings, "", bearer(settings.api_key)))


def _needs_responses(settings: ProviderSettings, request: ModelInvocationRequest) -> bool:
    model, options = settings.model.lower(), settings.provider_options
    if re.match(_NOT_ON_CHAT, model):
        return True
    if has_pdf(request) and _is_azure(settings):
        return True
    version = gpt_version(model)
    if version >= _REASONS_BY_DEFAULT and options.keys() & RESPONSES_ONLY:
        return True
    effort = options.get("reasoning_effort", "on" if version >= _REASONS_BY_DEFAULT else "none")
    reasons = version >= _ALWAYS_REASONS or effort != "none"
    return bool(request.tools) and reasons and version >= _NO_REASONING_BESIDE_TOOLS


def _is_azure(settings: ProviderSettings) -> bool:
    host = model_host(urlsplit(settings.base_url or "").hostname or "")
    return host is not None and host.name == "azure"


def create_open_router(settings: ProviderSettings) -> ModelRuntime:
    """Build the runtime for OpenRouter."""
    marks = cache_marks_of(settings.model)
    return OpenAIRuntime(settings, replace(_GATEWAY, cache_marks=marks, routes_by_session=True))


def create_deepseek(settings: ProviderSettings) -> ModelRuntime:
    """Build the runtime for DeepSeek, which takes a schema only as a tool."""
    return OpenAIRuntime(settings, STANDARD)


def create_self_hosted(settings: ProviderSettings) -> ModelRuntime:
    """Build the runtime for a server such as llama.cpp or vLLM."""
    return OpenAIRuntime(settings, _SELF_HOSTED)


def create_lm_studio(settings: ProviderSettings) -> ModelRuntime:
    """Build the runtime for LM Studio."""
    from relaycli.models.backends.openai.local_servers import PromptCheck

    return PromptCheck(create_self_hosted(settings))
