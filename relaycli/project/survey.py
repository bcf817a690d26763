"""Detecting which back ends this machine has. No model is called."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec

import anyio

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.plumbing.process import OutputLimitError, run_process
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.system.programs import find_program
from relaycli.engine.credentials import Credentials
from relaycli.models.backends.registry import PROVIDERS, get_provider, provider_names

_PROGRAM_SECONDS = 20
_SERVER_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Detection:
    """Whether a provider can be used here, and the evidence."""

    provider: str
    found: bool
    detail: str
    models: tuple[str, ...] = ()


async def survey(environment: Mapping[str, str]) -> list[Detection]:
    """Look for every provider at once. Those with nothing to look for are left out."""
    credentials = Credentials(environment)
    detections: dict[str, Detection | None] = dict.fromkeys(provider_names())

    async def detect(name: str) -> None:
        try:
            detections[name] = await _detect(name, credentials)
        except UsageError as error:
            detections[name] = Detection(name, False, str(error))

    async with anyio.create_task_group() as group:
        for name in detections:
            group.start_soon(detect, name)
    return [detection for detection in detections.values() if detection]


async def _detect(name: str, credentials: Credentials) -> Detection | None:
    provider, profile = get_provider(name), ModelProfile(provider=name, model="any")
    if provider.program:
        return await _detect_program(name, provider.program)
    if provider.is_local_server:
        return await _detect_server(name, credentials.base_url(profile) or "")
    if provider.key_variables:
        variables = " or ".join(provider.key_variables)
        try:
            credentials.key(profile)
        except ModelInvocationError:
            return Detection(name, False, f"{variables} is not set")
        return Detection(name, True, f"{variables} is set")
    if provider.package:
        found = find_spec(provider.package) is not None
        return Detection(name, found, f"{provider.package} is {'' if found else 'not '}installed")
    return None if name in PROVIDERS else Detection(name, True, "its package is installed")


async def _detect_program(name: str, program: str) -> Detection:
    path = find_program(program)
    if not path:
        return Detection(name, False, f"{program} is not on PATH")
    with anyio.move_on_after(_PROGRAM_SECONDS), suppress(OSError, OutputLimitError):
        done = await run_process([path, "--version"])
        if not done.exit_code and (version := re.search(r"\d+\.\d+\S*", done.stdout)):
            return Detection(name, True, f"{program} {version[0]}")
    return Detection(name, False, f"{path} is there, but `{program} --version` fails")


async def _detect_server(name: str, url: str) -> Detection:
    from relaycli.models.backends.http import served_models

    with anyio.move_on_after(_SERVER_SECONDS):
        models = await served_models(url)
        if models is not None:
            shown = [*models[:3], "…"] if len(models) > 3 else models
            listed = ", ".join(shown) or "no model yet"
            return Detection(name, True, f"{url_for_display(url)}: {listed}", tuple(models))
    return Detection(name, False, f"nothing answers at {url_for_display(url)}")
