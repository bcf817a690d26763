"""Every provider by name: the built-in ones, and those that other packages add."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.extras import require_extra
from relaycli.core.media import FileKind, FileLimits
from relaycli.models.backends.provider import PROGRAM_KEYS, SERVER_KEYS, Provider, Starter

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from relaycli.models.backends.settings import ProviderSettings

ENTRY_POINT_GROUP = "relaycli.providers"

_DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEMO_TARGET = f"local:{_DEMO_MODEL}"


class EmbeddedModel(NamedTuple):
    """A model that the `local` provider is known to run."""

    name: str
    quality: str
    download_bytes: int
    window: int


EMBEDDED_MODELS = (
    EmbeddedModel("HuggingFaceTB/SmolLM2-1.7B-Instruct", "runs here", 3_425_000_000, 8192),
    EmbeddedModel(_DEMO_MODEL, "only a demo", 271_000_000, 8192),
)

# For back ends that may be silent for minutes while they work.
_LONG_TIMEOUT_MS = 300_000
SDK_TIMEOUT_MS = 600_000
"""How long OpenAI's and Anthropic's own clients wait for a reply."""

# 10 MB an image and 32 MB a request, in base64. Routers get these, since they are the strictest.
_ANTHROPIC_FILES = FileLimits(
    image_size=7_400_000, pdf_pages=100, request_size=23_000_000, takes_encrypted_pdf=False
)
# The CLIs shrink a larger image themselves, and may send a line of text instead if that fails.
_HARNESS_FILES = _ANTHROPIC_FILES._replace(image_side=2000, image_size=3_700_000, takes_gif=False)
_CLAUDE_WITH_LONG_CONTEXT = r"claude-(?!haiku-4)[a-z]+-(4[-.][6-9]|[5-9])\b"
_BEDROCK_IMAGE_BYTES = 3_700_000
_DEEPSEEK_WITH_VISION = r"flash|vision"
# Providers that relay meets only in other programs' calls.
_OTHER_PRICE_LISTS = (
    *("aws", "azure", "cerebras", "cohere", "fireworks", "groq", "minimax", "mistral"),
    *("moonshotai", "novita", "perplexity", "together", "voyageai", "x-ai", "zai", "zhipuai"),
)
_LOCAL_FILES = FileLimits(takes_gif=False)


def _lazy(
    module: str, function: str = "create", extra: str = ""
) -> Callable[["ProviderSettings"], Any]:
    """A factory that imports its back end only when it is called."""

    def create(settings: "ProviderSettings") -> Any:
        if extra:
            require_extra(extra)
        return getattr(import_module(f"relaycli.models.backends.{module}"), function)(settings)

    return create


def _harness(module: str) -> Provider:
    return Provider(
        _lazy(f"harness.{module}"),
        profile_keys=PROGRAM_KEYS,
        forced_tool_only=True,
        request_timeout_ms=_LONG_TIMEOUT_MS,
        file_limits=_HARNESS_FILES,
    )


_OPENAI_STYLE = Provider(
    _lazy("openai.providers", "create_self_hosted"),
    profile_keys=SERVER_KEYS | {"api"},
    first_token_timeout_ms=SDK_TIMEOUT_MS,
    accepts=("image",),
    file_limits=_LOCAL_FILES,
)


def _openai_style(function: str) -> Provider:
    return replace(_OPENAI_STYLE, create=_lazy("openai.providers", function))


_THROUGH_LITELLM = Provider(
    _lazy("litellm.client", extra="litellm"),
    first_token_timeout_ms=SDK_TIMEOUT_MS,
    reads_nested_options=True,
    caches_prompts=True,
    # What any of its vendors takes: Vertex has 20 MB a request, and Gemini no GIF.
    file_limits=_ANTHROPIC_FILES._replace(request_size=14_500_000, takes_gif=False),
)

PROVIDERS = {
    "claude-code": replace(
        _harness("claude_code"),
        program="claude",
        profile_keys=PROGRAM_KEYS | {"api_key_env"},
        accepts=("image", "pdf"),
        input_excludes_cache=True,
        reports_cost=True,
        starter=Starter("claude", "sonnet"),
    ),
    "codex": replace(
        _harness("codex"),
        program="codex",
        accepts=("image",),
        strict_schemas=True,
        starter=Starter("codex-login", "gpt-5.5"),
    ),
    "opencode": replace(
        _harness("opencode"),
        program="opencode",
        input_excludes_cache=True,
        starter=Starter("opencode-login", "PROVIDER/MODEL", is_placeholder=True),
    ),
    "anthropic": Provider(
        _lazy("anthropic"),
        base_url="https://api.anthropic.com",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        bare_timeout_ms=SDK_TIMEOUT_MS,
        first_token_timeout_ms=SDK_TIMEOUT_MS,
        default_max_output_tokens=32_000,
        input_excludes_cache=True,
        caches_prompts=True,
        token_counting="as_used",
        accepts=("image", "pdf"),
        file_limits=_ANTHROPIC_FILES,
        price_list="anthropic",
        batch_service=_lazy("anthropic", "create_batch_service"),
        starter=Starter("sonnet", "claude-sonnet-4-6"),
    ),
    "openai": replace(
        _openai_style("create_openai"),
        base_url="https://api.openai.com/v1",
        base_url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        accepts=("image", "pdf"),
        file_limits=FileLimits(),
        header_variables=(
            ("OpenAI-Organization", "OPENAI_ORG_ID"),
            ("OpenAI-Project", "OPENAI_PROJECT_ID"),
        ),
        caches_prompts=True,
        token_counting="input_or_cap",
        price_list="openai",
        batch_service=_lazy("openai.providers", "create_batch_service"),
        starter=Starter("gpt", "gpt-5.4-mini"),
    ),
    "open-router": replace(
        _openai_style("create_open_router"),
        aliases=("openrouter",),
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        reports_cost=True,
        accepts=("image", "pdf"),
        file_limits=_ANTHROPIC_FILES,
        caches_prompts=True,
        price_list="openrouter",
        starter=Starter("router", "openrouter/auto"),
    ),
    "deepseek": replace(
        _openai_style("create_deepseek"),
        base_url="https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        accepts=(),
        caches_prompts=True,
        price_list="deepseek",
        starter=Starter("deepseek-api", "deepseek-flash"),
    ),
    "ollama": replace(
        _OPENAI_STYLE,
        create=_lazy("ollama"),
        base_url="http://127.0.0.1:11434/v1",
        base_url_variable="OLLAMA_HOST",
        runs_locally=True,
        is_local_server=True,
        starter=Starter("laptop", "qwen3:8b", is_placeholder=True),
    ),
    "lm-studio": replace(
        _openai_style("create_lm_studio"),
        base_url="http://localhost:1234/v1",
        base_url_variable="LM_STUDIO_BASE_URL",
        runs_locally=True,
        is_local_server=True,
        starter=Starter("studio", "MODEL", is_placeholder=True),
    ),
    "openai-compatible": replace(_OPENAI_STYLE, needs_base_url=True, runs_locally=True),
    "google": replace(
        _THROUGH_LITELLM,
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        file_limits=FileLimits(image_size=7_400_000, takes_gif=False, takes_encrypted_pdf=False),
        token_counting="as_used",
        price_list="google",
        starter=Starter("gemini", "gemini-flash-latest"),
    ),
    "litellm": replace(_THROUGH_LITELLM, price_list="litellm"),
    "local": Provider(
        _lazy("local.model", extra="local"),
        profile_keys=frozenset({"provider_options"}),
        forced_tool_only=True,
        request_timeout_ms=_LONG_TIMEOUT_MS,
        max_concurrent=1,
        runs_locally=True,
        is_embedded=True,
        file_limits=_LOCAL_FILES,
        package="mistralrs",
        starter=Starter("demo", _DEMO_MODEL),
    ),
}
"""The built-in providers."""

_BUILT_IN_NAMES = {
    spelling: name for name, provider in PROVIDERS.items() for spelling in (name, *provider.aliases)
}


def file_limits(provider: Provider, model: str) -> FileLimits:
    """Return what a model takes of files: its provider's limits, or its own."""
    limits = provider.file_limits
    if provider is PROVIDERS["anthropic"] and re.search(_CLAUDE_WITH_LONG_CONTEXT, model):
        return limits._replace(pdf_pages=600)
    if provider is PROVIDERS["litellm"] and model.startswith("bedrock"):
        return limits._replace(image_size=_BEDROCK_IMAGE_BYTES)
    return limits


def file_kinds(provider: Provider, model: str) -> tuple[FileKind, ...]:
    """Return the kinds of file that a model is known to take."""
    if provider is PROVIDERS["deepseek"] and re.search(_DEEPSEEK_WITH_VISION, model):
        return ("image",)
    return provider.accepts


def price_list_of(provider: str) -> str | None:
    """Return a provider's id in the price library, if it has one."""
    if provider in PROVIDERS:
        return PROVIDERS[provider].price_list
    return provider if provider in _OTHER_PRICE_LISTS else None


def built_in_name(spelling: str) -> str | None:
    """Return the name of the built-in provider that `spelling` stands for, in any letter case."""
    return _BUILT_IN_NAMES.get(spelling.lower())


def provider_name(spelling: str) -> str | None:
    """Like `built_in_name`, but go on to the installed packages if no built-in one matches."""
    name = spelling.lower()
    return built_in_name(name) or (name if name in _entry_points() else None)


def provider_names() -> list[str]:
    """List all providers, the built-in ones first. No package is imported."""
    return [*PROVIDERS, *sorted(_entry_points())]


def get_provider(name: str) -> Provider:
    """Return the provider for a name that `provider_name` gave, importing its package if any."""
    return PROVIDERS.get(name) or _load(name)


@cache
def _entry_points() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name.lower(): entry for entry in found if not built_in_name(entry.name)}


@cache
def _load(name: str) -> Provider:
    entry = _entry_points()[name]
    origin = f"The provider '{name}' ({entry.value})"
    try:
        provider = entry.load()
    except Exception as error:
        raise UsageError(f"{origin} cannot be loaded: {type(error).__name__}: {error}") from error
    if not isinstance(provider, Provider):
        raise UsageError(f"{origin} is a {type(provider).__name__}, not a relaycli.Provider")
    return provider
