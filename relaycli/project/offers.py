"""What a user who has named no model could use on this machine."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import anyio

from relaycli.config.schema import CompositeProfile, Profile
from relaycli.core.plumbing.text import file_size
from relaycli.models.backends.harness.inquiries import is_logged_out
from relaycli.models.backends.provider import Provider
from relaycli.models.backends.registry import EMBEDDED_MODELS, PROVIDERS
from relaycli.project.survey import Detection, survey

_MODELS_OF_A_SERVER = 4


class Offer(NamedTuple):
    """A target, and what it costs or needs."""

    target: str
    remark: str
    is_complete: bool = True
    """False where the user has yet to name the model."""


def find_offers(profiles: Mapping[str, Profile]) -> list[Offer]:
    """List the profiles, logins, keys and servers, and then the embedded models."""
    offers = [Offer(name, _about(profile)) for name, profile in profiles.items()]
    # On a thread, since the caller's own may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return offers + thread.submit(anyio.run, _offers_of_machine).result()


def _about(profile: Profile) -> str:
    if isinstance(profile, CompositeProfile):
        return f"your profile for {', '.join(profile.candidates)}"
    return f"your profile for {profile.provider}:{profile.model}"


async def _offers_of_machine() -> list[Offer]:
    offers: list[Offer] = []
    for detection in await survey(os.environ):
        provider = PROVIDERS.get(detection.provider)
        if detection.found and provider:
            needs_login = await is_logged_out(provider.program or "")
            offers += _offers(detection, provider, needs_login=needs_login)
    return offers


def _offers(detection: Detection, provider: Provider, *, needs_login: bool) -> Iterator[Offer]:
    name = detection.provider
    if provider.is_embedded:
        for model in EMBEDDED_MODELS:
            remark = f"free, {model.quality}, {file_size(model.download_bytes)} to download"
            yield Offer(f"{name}:{model.name}", remark)
    elif provider.is_local_server:
        models = [model for model in detection.models if "embed" not in model]
        for served in models[:_MODELS_OF_A_SERVER]:
            where = "in its cloud" if served.endswith("cloud") else "free"
            yield Offer(f"{name}:{served}", f"on your {name} server, {where}")
        if not models or len(models) > _MODELS_OF_A_SERVER:
            yield Offer(f"{name}:MODEL", f"`relay models {name}` lists what it has", False)
    elif provider.starter:
        target = f"{name}:{provider.starter.model}"
        if provider.starter.is_placeholder:
            yield Offer(target, f"`relay models {name}` lists what it has", False)
        elif needs_login:
            yield Offer(target, f"{provider.program} is installed, but log in to it first")
        elif provider.program:
            yield Offer(target, f"your {provider.program} login, billed to its plan")
        else:
            key = next(filter(os.environ.get, provider.key_variables), "your key")
            yield Offer(target, f"paid for each call, with {key}")


def offer_lines(offers: list[Offer]) -> list[str]:
    """Write each offer on a line, with the remarks aligned."""
    width = max((len(offer.target) for offer in offers), default=0)
    return [f"{offer.target:<{width}}  {offer.remark}" for offer in offers]
