"""Which back ends this machine has. No model is called."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec

import anyio

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.providers import PROVIDERS
from relaycli.engine.credentials import Credentials
from relaycli.plumbing.process import OutputLimitError, run_process
from relaycli.plumbing.urls import url_for_display

_PROGRAMS = {"claude-code": "claude", "codex": "codex", "opencode": "opencode"}
_LOCAL_SERVERS = ("ollama", "lm-studio")
_PROGRAM_SECONDS = 20
_SERVER_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Finding:
    provider: str
    is_there: bool
    detail: str
    models: tuple[str, ...] = ()


async def survey(environment: Mapping[str, str]) -> list[Finding]:
    credentials = Credentials(environment)
    found: dict[str, Finding] = {}

    async def look_for(provider: str) -> None:
        profile = ModelProfile(provider=provider, model="any")
        if provider in _PROGRAMS:
            found[provider] = await _program(provider)
        elif provider in _LOCAL_SERVERS:
            found[provider] = await _server(profile, credentials)
        elif PROVIDERS[provider].key_variables:
            found[provider] = _key(profile, credentials)
        elif provider == "local":
            installed = find_spec("mistralrs") is not None
            found[provider] = Finding(
                provider, installed, f"mistralrs is {'' if installed else 'not '}installed"
            )

    async with anyio.create_task_group() as group:
        for provider in PROVIDERS:
            group.start_soon(look_for, provider)
    return [found[provider] for provider in PROVIDERS if provider in found]


async def _program(provider: str) -> Finding:
    name = _PROGRAMS[provider]
    if not (path := shutil.which(name)):
        return Finding(provider, False, f"{name} is not on PATH")
    with anyio.move_on_after(_PROGRAM_SECONDS), suppress(OSError, OutputLimitError):
        done = await run_process([path, "--version"])
        if not done.exit_code and (version := re.search(r"\d+\.\d+\S*", done.stdout)):
            return Finding(provider, True, f"{name} {version[0]}")
    return Finding(provider, False, f"{path} is there, but `{name} --version` fails")


async def _server(profile: ModelProfile, credentials: Credentials) -> Finding:
    from relaycli.backends.http import served_models

    try:
        url = credentials.base_url(profile) or ""
    except UsageError as error:
        return Finding(profile.provider, False, str(error))
    with anyio.move_on_after(_SERVER_SECONDS):
        if (models := await served_models(url)) is not None:
            listed = ", ".join(models[:3]) + ", …" * (len(models) > 3) or "no model yet"
            return Finding(
                profile.provider, True, f"{url_for_display(url)}: {listed}", tuple(models)
            )
    return Finding(profile.provider, False, f"nothing answers at {url_for_display(url)}")


def _key(profile: ModelProfile, credentials: Credentials) -> Finding:
    variables = " or ".join(PROVIDERS[profile.provider].key_variables)
    try:
        credentials.key(profile)
    except ModelInvocationError:
        return Finding(profile.provider, False, f"{variables} is not set")
    return Finding(profile.provider, True, f"{variables} is set")
