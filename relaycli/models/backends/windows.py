"""Context windows, from lists of models or from the model's own server."""

import re
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.extras import require_extra
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.system.threads import in_daemon_thread
from relaycli.models.backends.registry import price_list_of
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.members import count

_LITELLM_PREFIXES = {
    "openai": "",
    "codex": "",
    "anthropic": "",
    "litellm": "",
    "google": "gemini/",
    "deepseek": "deepseek/",
    "open-router": "openrouter/",
}
# As LM Studio, Anthropic, OpenRouter, llama.cpp, vLLM and Groq name it.
_FIELDS = (
    *("loaded_context_length", "max_input_tokens", "context_length"),
    *("n_ctx", "max_model_len", "context_window"),
)


def listed_window(provider: str, model: str) -> int | None:
    """Look a hosted model up in litellm's list, or else in the price library's."""
    if provider not in _LITELLM_PREFIXES:
        return None
    if window := window_in(_litellm_models().get(_LITELLM_PREFIXES[provider] + model)):
        return window
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        return calc_price(Usage(), model, provider_id=price_list_of(provider)).model.context_window
    return None


async def served_window(settings: ProviderSettings) -> int | None:
    """Ask the model's server for its window. Errors are left for the first call to report."""
    with suppress(ModelInvocationError, UsageError, OSError, ValueError):
        if settings.provider == "local":
            return await in_daemon_thread(lambda: _window_of_weights(settings))
        if settings.provider == "ollama":
            return await _ollama_window(settings)
        if settings.provider == "lm-studio":
            listed = await ask_server(without_v1(settings), "/api/v0/models")
            if window := _window_among(listed, settings.model):
                return window
        if settings.base_url:
            route = "/v1/models" if settings.provider == "anthropic" else "/models"
            return _window_among(await ask_server(settings, route), settings.model)
    return None


async def _ollama_window(settings: ProviderSettings) -> int | None:
    from relaycli.models.wire.ollama import from_chat_options

    loaded, largest = await ollama_windows(settings)
    if settings.api is None:  # Through its own API, the window grows as far as it may.
        fixed = count(from_chat_options(settings.provider_options)[1], "num_ctx")
        if fixed or largest:
            return min(filter(None, [fixed, largest]))
    if loaded is None:  # A request without a prompt loads the model.
        await ask_server(without_v1(settings), "/api/generate", {"model": settings.model})
        loaded, _ = await ollama_windows(settings)
    return loaded


async def ollama_windows(settings: ProviderSettings) -> tuple[int | None, int | None]:
    """Ask Ollama for the window that a model is loaded with, and for the largest it can have."""
    native = without_v1(settings)
    loaded = _window_among(await ask_server(native, "/api/ps"), settings.model)
    match await ask_server(native, "/api/show", {"model": settings.model}):
        case {"model_info": {"general.architecture": str(architecture)} as facts}:
            return loaded, count(facts, f"{architecture}.context_length")
    return loaded, None


def without_v1(settings: ProviderSettings) -> ProviderSettings:
    """Return the settings with the base URL of a local server's own API."""
    root = re.sub(r"/v1(/chat/completions)?/?(?=\?|$)", "", settings.base_url or "")
    return replace(settings, base_url=root)


async def ask_server(settings: ProviderSettings, route: str, body: JsonObject | None = None) -> Any:
    """Get a route of a back end's server, or post `body`. Return its JSON, or else `None`."""
    from relaycli.models.backends.http import Endpoint
    from relaycli.models.backends.http_runtime import bearer

    headers = bearer(settings.api_key)
    if settings.provider == "anthropic":
        headers = {"x-api-key": settings.api_key or "", "anthropic-version": "2023-06-01"}
    async with aclosing(Endpoint(settings, route, headers)) as endpoint:
        return await endpoint.look_up(body)


def _window_among(answer: Any, model: str) -> int | None:
    match answer:
        case {"data": list(listed)} | {"models": list(listed)}:
            names = (model, f"{model}:latest")
            models = [each for each in listed if isinstance(each, dict)]
            named = [each for each in models if (each.get("id") or each.get("name")) in names]
            # llama.cpp serves its one model under any name.
            found = named or [each for each in models if "meta" in each and len(models) == 1]
            return (window_in(found[0]) or window_in(found[0].get("meta"))) if found else None
    return None


def window_in(facts: object) -> int | None:
    """Return the window among a model's facts, whatever its server calls that."""
    given = (facts.get(name) for name in _FIELDS) if isinstance(facts, dict) else ()
    return next((each for each in given if isinstance(each, int) and each > 0), None)


def _window_of_weights(settings: ProviderSettings) -> int | None:
    require_extra("local")
    from relaycli.models.backends.local.model_files import find_model, window_of

    return window_of(find_model(settings.model, settings.folder, ignore))


@cache
def _litellm_models() -> JsonObject:
    """Read litellm's list of models as a file, since importing litellm takes seconds."""
    with suppress(OSError, ValueError):
        package = find_spec("litellm")
        if package and package.origin:
            name = "model_prices_and_context_window_backup.json"
            return dict(parse_json(Path(package.origin).with_name(name).read_bytes()))
    return {}
