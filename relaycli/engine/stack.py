"""One profile, made into a back end and the layers around it."""

import math
from pathlib import Path

import anyio

from relaycli.config.schema import AvailabilitySettings, ModelProfile, QueueSettings
from relaycli.core.digest import invocation_digest
from relaycli.core.providers import PROVIDERS
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Closeable,
    ModelInvocationOptions,
    ModelRuntime,
)
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.engine.credentials import Credentials
from relaycli.layers.availability import Availability, AvailabilityCheck, with_availability_cache
from relaycli.layers.defaults import Defaults
from relaycli.layers.queue import ProviderQueue, Queued
from relaycli.layers.redaction import Redaction
from relaycli.layers.retry import Retry
from relaycli.layers.timeout import Timeout
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES

_CHECK_SECONDS = 5


def request_timeout_ms(profile: ModelProfile) -> int:
    return profile.request_timeout_ms or (
        300_000 if PROVIDERS[profile.provider].is_slow else 120_000
    )


def fingerprint(profile: ModelProfile) -> str:
    """A digest of what shapes a model's answers. Cassettes store it, so it must never change."""
    shaping: JsonObject = {
        "provider": profile.provider,
        "model": profile.model,
        "providerOptions": profile.provider_options,
        "maxOutputTokens": profile.max_output_tokens,
        "isolate": profile.isolate,
    }
    if profile.provider == "openai-compatible":
        shaping["server"] = profile.identity or (profile.base_url or "").rstrip("/")
    return invocation_digest(shaping).removeprefix("sha256:")[:16]


def bare_runtime(profile: ModelProfile, credentials: Credentials) -> ModelRuntime:
    from relaycli.backends.catalog import create_model_runtime_profile

    executable, options = profile.executable, profile.provider_options
    if executable and "/" in executable:
        executable = str(_path(profile, executable))
    cwd = _path(profile, profile.cwd) if profile.cwd else None
    if list(options) == [profile.provider] and isinstance(options[profile.provider], dict):
        options = options[profile.provider]
    return create_model_runtime_profile(
        profile.provider,
        profile.model,
        base_url=credentials.base_url(profile),
        api_key=credentials.key(profile),
        provider_options=options,
        timeout_ms=math.inf,  # The timeout layer keeps the clock.
        executable=executable,
        cwd=profile.folder if profile.provider == "local" else cwd,
        environment=profile.environment,
        max_output_bytes=profile.max_output_bytes or MAX_PROCESS_OUTPUT_BYTES,
        isolate=profile.isolate,
        allow_prompted_structured_output=True,
    )


def with_emulation(backend: ModelRuntime, profile: ModelProfile) -> ModelRuntime:
    """The back end itself, if it chooses among tools unaided."""
    if not PROVIDERS[profile.provider].is_slow:
        return backend
    from relaycli.layers.emulation import Emulation

    return Emulation(backend, strict_schemas=profile.provider == "codex")


def _path(profile: ModelProfile, text: str) -> Path:
    return (profile.folder / Path(text).expanduser()).absolute()


class Candidate:
    """A profile's stack, built at its first call, so that a missing key fails only that call."""

    def __init__(self, name: str, profile: ModelProfile, credentials: Credentials) -> None:
        self.id = f"{profile.provider}:{profile.model}"
        self._name = name
        self._profile = profile
        self._credentials = credentials
        self._backend: ModelRuntime | None = None
        self._stack: ModelRuntime | None = None

    def capabilities(self) -> ModelRuntimeCapabilities:
        return self._built().capabilities()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        with options.cancellable():
            return await self._built().invoke(request, options)

    async def aclose(self) -> None:
        if isinstance(self._backend, Closeable):
            await self._backend.aclose()

    def _built(self) -> ModelRuntime:
        if self._stack is None:
            self._backend = bare_runtime(self._profile, self._credentials)
            self._stack = self._wrap(self._backend, self._profile)
        return self._stack

    def _wrap(self, backend: ModelRuntime, profile: ModelProfile) -> ModelRuntime:
        limits = profile.queue or QueueSettings.model_construct()
        queue = ProviderQueue(
            profile.max_concurrent, limits.requests_per_minute, limits.affinity_mode
        )
        stack = with_emulation(backend, profile)
        if redactor := Redactor([self._credentials.key(profile)]):
            stack = Redaction(stack, redactor)
        stack = Timeout(stack, request_timeout_ms(profile))
        stack = Queued(stack, queue, warmup=limits.warmup)
        stack = Retry(stack, profile.max_retries)
        stack = Defaults(
            stack,
            profile=self._name,
            model=profile.model,
            max_output_tokens=profile.max_output_tokens,
            price=profile.costs.of if profile.costs else None,
        )
        if profile.available:
            stack = Availability(stack, _configured_check(profile.available))
        return Availability(stack, profile.is_available) if profile.is_available else stack


def _configured_check(settings: AvailabilitySettings) -> AvailabilityCheck:
    async def check() -> bool:
        from relaycli.backends.http import answers
        from relaycli.plumbing.process import run_process

        with anyio.move_on_after(_CHECK_SECONDS):
            if settings.url:
                return await answers(settings.url)
            try:
                return not (
                    await run_process(settings.command or (), cwd=settings.folder)
                ).exit_code
            except OSError:
                return False
        return False

    return with_availability_cache(check, settings.ttl_ms)
