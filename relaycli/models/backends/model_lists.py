"""The models that a back end offers, by its own account or else by the list of prices."""

import re
from contextlib import suppress
from difflib import get_close_matches

import anyio

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.provider import ListedModel
from relaycli.models.backends.registry import EMBEDDED_MODELS, PROVIDERS, price_list_of
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.backends.windows import ask_server, window_in

_SERVER_SECONDS = 5
_PROGRAM_SECONDS = 30
_NOT_FOR_CHAT = re.compile(
    r"(?i)embed|rerank|whisper|\btts\b|transcribe|moderation|dall-e|gpt-image"
)
_UNKNOWN_MODEL = re.compile(
    r"(?i)model_not_found|(unknown|invalid|unsupported|no such) model|not a valid model|^model: "
    r"|answered 404: model: |issue with the selected model"
    r"|\bmodel.{0,120}(not (be )?found|not exist|is not supported|ModelNotFound)|ModelNotFound"
)


async def offered_models(settings: ProviderSettings) -> list[ListedModel] | None:
    """Ask a server or a CLI for its chat models. Return `None` if it does not say."""
    provider = PROVIDERS.get(settings.provider)
    if provider is None:
        return None
    if provider.is_embedded:
        return [ListedModel(model.name, model.window) for model in EMBEDDED_MODELS]
    models = None
    with (
        anyio.move_on_after(_PROGRAM_SECONDS if provider.program else _SERVER_SECONDS),
        suppress(ModelInvocationError, UsageError, OSError, ValueError),
    ):
        if provider.program:
            from relaycli.models.backends.harness.inquiries import models_of_program

            models = await models_of_program(settings, provider.program)
        elif settings.base_url:
            models = await _models_of_server(settings)
    return models and [model for model in models if not _NOT_FOR_CHAT.search(model.name)]


def priced_models(provider: str) -> list[ListedModel]:
    """List a hosted provider's chat models as the price library knows them."""
    from genai_prices.data_snapshot import get_snapshot

    vendors = [each for each in get_snapshot().providers if each.id == price_list_of(provider)]
    return [
        ListedModel(model.id, model.context_window)
        for vendor in vendors
        for model in vendor.models
        if not (model.deprecated or _NOT_FOR_CHAT.search(model.id))
    ]


def is_unknown_model(error: ModelInvocationError) -> bool:
    """Whether a call failed because the back end has no such model."""
    said = f"{error.message} {error.provider_code}"
    return not error.retryable and _UNKNOWN_MODEL.search(said) is not None


async def nearest_model_advice(settings: ProviderSettings) -> str:
    """Name the model that is most like the unknown one. Empty if that one is listed after all."""
    models = await offered_models(settings)
    if models is None:
        models = priced_models(settings.provider)
    names = {model.name.lower(): model.name for model in models}
    if not names or settings.model in names.values():
        return ""
    wanted = settings.model.lower()
    containing = sorted((name for name in names if wanted in name), key=len)
    nearest = containing or get_close_matches(wanted, names, n=1, cutoff=0.5)
    listing = "`relay models` lists the available models."
    return f"Did you mean '{names[nearest[0]]}'? {listing}" if nearest else listing


async def _models_of_server(settings: ProviderSettings) -> list[ListedModel] | None:
    route = "/v1/models" if settings.provider == "anthropic" else "/models"
    answer = await ask_server(settings, route)
    if isinstance(answer, dict) and answer.get("has_more"):
        answer = await ask_server(settings, f"{route}?limit=1000") or answer
    match answer:
        case {"data": list(entries)} | list(entries):
            objects = (each for each in entries if isinstance(each, dict))
            return [_described(each) for each in objects if isinstance(each.get("id"), str)]
        case {"data": None}:  # Ollama, before any model has been pulled.
            return []
    return None


def _described(entry: JsonObject) -> ListedModel:
    model = ListedModel(entry["id"], window_in(entry) or window_in(entry.get("meta")))
    # OpenRouter gives the price of one token, or -1 where that varies.
    with suppress(KeyError, TypeError, ValueError):
        prompt = float(entry["pricing"]["prompt"]) * 1e6
        completion = float(entry["pricing"]["completion"]) * 1e6
        if 0 <= prompt < 1e6 and 0 <= completion < 1e6:
            return model._replace(prices=(round(prompt, 6), round(completion, 6)))
    return model
