"""The models within reach: the profiles', and all that this machine's back ends offer."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio

from relaycli.config.schema import ModelProfile, Profile
from relaycli.core.errors import RelayError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.credentials import Credentials
from relaycli.engine.stack import backend_settings
from relaycli.models.backends.model_lists import offered_models, priced_models
from relaycli.models.backends.prices import listed_prices
from relaycli.models.backends.provider import ListedModel
from relaycli.models.backends.registry import PROVIDERS
from relaycli.models.backends.windows import listed_window
from relaycli.project.survey import survey


class ReachableModel(NamedTuple):
    """A model, and the target that names it. Prices are dollars for a million tokens."""

    target: str
    provider: str
    model: str
    window: int | None
    prices: tuple[float, float] | None

    def to_json(self) -> JsonObject:
        input_price, output_price = self.prices or (None, None)
        return {
            "target": self.target,
            "provider": self.provider,
            "model": self.model,
            "contextWindowTokens": self.window,
            "inputPer1m": input_price,
            "outputPer1m": output_price,
        }


async def reachable_models(
    profiles: Mapping[str, Profile], environment: Mapping[str, str], word: str = ""
) -> list[ReachableModel]:
    """List those whose target or name holds `word`, the profiles first. No model is called."""
    own = {name: each for name, each in profiles.items() if isinstance(each, ModelProfile)}
    # A profile on a server of its own reaches models that its provider's name does not.
    sources: dict[str, ModelProfile] = {}
    for name, profile in own.items():
        is_apart = profile.base_url or profile.api_key_env or profile.executable
        if is_apart and not any(_server(each) == _server(profile) for each in sources.values()):
            sources[name] = profile
    for detection in await survey(environment):
        if detection.found and detection.provider in PROVIDERS:
            profile = ModelProfile(provider=detection.provider, model="any")
            sources.setdefault(detection.provider, profile)
    listings = await _listings(sources, Credentials(environment))

    served = {
        (_server(sources[name]), model.name): model
        for name, models in listings.items()
        for model in models
    }
    found = [
        (name, profile, served.get((_server(profile), profile.model), ListedModel(profile.model)))
        for name, profile in own.items()
    ]
    for name, models in listings.items():
        # A profile's window and costs are those of its own model.
        bare = sources[name].model_copy(update={"context_window_tokens": None, "costs": None})
        found += [(f"{name}:{model.name}", bare, model) for model in models]
    return [
        _described(target, profile, model)
        for target, profile, model in found
        if word.lower() in f"{target} {profile.provider}:{model.name}".lower()
    ]


def _server(profile: ModelProfile) -> tuple[str | None, ...]:
    return profile.provider, profile.base_url, profile.api_key_env, profile.executable


async def _listings(
    sources: Mapping[str, ModelProfile], credentials: Credentials
) -> dict[str, list[ListedModel]]:
    listings: dict[str, list[ListedModel]] = {name: [] for name in sources}

    async def ask(name: str, profile: ModelProfile) -> None:
        with suppress(RelayError):  # As when its key is not set.
            models = await offered_models(backend_settings(profile, credentials))
            if models is None and not profile.base_url:
                models = priced_models(profile.provider)
            listings[name] = models or []

    async with anyio.create_task_group() as group:
        for name, profile in sources.items():
            group.start_soon(ask, name, profile)
    return listings


def _described(target: str, profile: ModelProfile, model: ListedModel) -> ReachableModel:
    provider = profile.provider
    window = profile.context_window_tokens or model.window or listed_window(provider, model.name)
    prices = model.prices or listed_prices(provider, model.name)
    if profile.costs:
        prices = profile.costs.input_per_1m, profile.costs.output_per_1m
    elif provider in ("local", "ollama", "lm-studio") and not model.name.endswith("cloud"):
        prices = 0.0, 0.0
    return ReachableModel(target, provider, model.name, window, prices)
