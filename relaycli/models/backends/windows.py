"""Context windows, from lists of models or from the model's own server."""

from contextlib import aclosing, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.extras import require_extra
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.plumbing.threads import in_daemon_thread
from relaycli.models.backends.registry import price_list_of
from relaycli.models.backends.settings import ProviderSettings

_LITELLM_PREFIXES = {
    "openai": "",
    "codex": "",
    "anthropic": "",
    "litellm": "",
    "google": "gemini/",
    "deepseek": "deepseek/",
    "open-router": "openrouter/",
}
# As Anthropic, OpenRouter, llama.cpp, vLLM and Groq name it.
_FIELDS = ("max_input_tokens", "context_length", "n_ctx", "max_model_len", "context_window")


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
        if settings.base_url:
            route = "/v1/models" if settings.provider == "anthropic" else "/models"
            return _window_among(await ask_server(settings, route), settings.model)
    return None


async def _ollama_window(settings: ProviderSettings) -> int | None:
    from relaycli.models.backends.openai.local_servers import for_ollama_api

    native = for_ollama_api(settings)
    if window := _window_among(await ask_server(native, "/api/ps"), settings.model):
        return window
    # Only a loaded model has a window. A request without a prompt loads it.
    await ask_server(native, "/api/generate", {"model": settings.model})
    return _window_among(await ask_server(native, "/api/ps"), settings.model)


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
    from relaycli.models.backends.local.model_files import find_model

    folder = find_model(settings.model, settings.folder, ignore)
    config = parse_json((folder / "config.json").read_bytes())
    window: int | None = config.get("text_config", config).get("max_position_embeddings")
    return window


@cache
def _litellm_models() -> JsonObject:
    """Read litellm's list of models as a file, since importing litellm takes seconds."""
    with suppress(OSError, ValueError):
        package = find_spec("litellm")
        if package and package.origin:
            name = "model_prices_and_context_window_backup.json"
            return dict(parse_json(Path(package.origin).with_name(name).read_bytes()))
    return {}
