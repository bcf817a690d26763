"""Building a profile's stack: its back end, and the layers around it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import anyio

from relaycli.config.schema import AvailabilitySettings, ModelProfile, QueueSettings
from relaycli.core.digest import invocation_digest
from relaycli.core.media import FileKind
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    KnowsItsModel,
    ModelInvocationOptions,
    ModelRuntime,
    close_runtime,
)
from relaycli.core.system.programs import has_folder
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.engine.budgeted import Budgeted
from relaycli.engine.credentials import Credentials
from relaycli.engine.model_hints import ModelHints
from relaycli.models.backends.provider_options import unwrapped
from relaycli.models.backends.registry import PROVIDERS, file_limits
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.layers.availability import (
    Availability,
    AvailabilityCheck,
    with_availability_cache,
)
from relaycli.models.layers.defaults import Defaults
from relaycli.models.layers.file_fitting import FileFitting
from relaycli.models.layers.mending import Mending
from relaycli.models.layers.meter import Meter
from relaycli.models.layers.queue import ProviderQueue, Queued
from relaycli.models.layers.rate_limiter import RateLimited, RateLimiter
from relaycli.models.layers.reasoning import InlineReasoning
from relaycli.models.layers.retry import Retry
from relaycli.models.layers.timeout import Timeout
from relaycli.models.layers.trimming import Trimming

_CHECK_SECONDS = 5


def fingerprint(profile: ModelProfile) -> str:
    """A digest of what shapes a model's answers. Cassettes store it, so it must never change."""
    shaping: JsonObject = {
        "provider": profile.provider,
        "model": profile.model,
        "providerOptions": profile.provider_options,
        "maxOutputTokens": profile.max_output_tokens,
        "isolate": profile.isolate,
    }
    if profile.provider_record.needs_base_url:
        shaping["server"] = profile.identity or (profile.base_url or "").rstrip("/")
    return invocation_digest(shaping).removeprefix("sha256:")[:16]


def backend_settings(profile: ModelProfile, credentials: Credentials) -> ProviderSettings:
    """Look up a profile's key and address."""

    def absolute(path: str) -> Path:
        return (profile.folder / Path(path).expanduser()).absolute()

    executable, provider = profile.executable, profile.provider_record
    if executable and has_folder(executable):
        executable = str(absolute(executable))
    return ProviderSettings(
        provider=profile.provider,
        model=profile.model,
        base_url=credentials.base_url(profile),
        api_key=credentials.key(profile),
        provider_options=unwrapped(profile.provider_options, profile.provider),
        overriding_options=profile._overriding_options,
        headers=credentials.account_headers(profile) | credentials.headers(profile.headers),
        secret_headers=frozenset(n for n, v in profile.headers.items() if not isinstance(v, str)),
        api=profile.api,
        default_max_output_tokens=provider.default_max_output_tokens,
        caches_only_where_marked=True,
        folder=profile.folder,
        executable=executable,
        cwd=absolute(profile.cwd) if profile.cwd else None,
        environment=profile.environment,
        max_output_bytes=profile.max_output_bytes or MAX_PROCESS_OUTPUT_BYTES,
        isolate=profile.isolate,
    )


def create_backend(profile: ModelProfile, credentials: Credentials) -> ModelRuntime:
    """Build a profile's bare runtime, with no layer around it."""
    provider, settings = profile.provider_record, backend_settings(profile, credentials)
    if profile.provider in PROVIDERS:
        return provider.create(settings)
    from relaycli.engine.foreign import create_foreign

    return create_foreign(provider, settings)


async def accepted_files(
    backend: ModelRuntime, profile: ModelProfile, options: ModelInvocationOptions
) -> Sequence[FileKind]:
    """The kinds of file that a model takes: by its profile, its back end, or else its provider."""
    if profile.accepts is None and isinstance(backend, KnowsItsModel):
        return await backend.accepted_files(options)
    return profile.known_file_kinds


def build_stack(
    backend: ModelRuntime,
    name: str,
    profile: ModelProfile,
    credentials: Credentials,
    queue: ProviderQueue | None,
    *,
    emulate: bool = True,
    mend: bool = True,
) -> ModelRuntime:
    """Wrap a back end in its layers, from the inside out.

    With no `queue`, nothing waits: there is no rate limit, retry or availability check. Conformance
    checks want the back end as it is, so they also turn off tool emulation and mending.
    """
    stack, provider = backend, profile.provider_record
    if profile.provider not in PROVIDERS:
        from relaycli.engine.foreign import Foreign

        stack = Foreign(stack)
    if emulate and provider.forced_tool_only:
        from relaycli.models.layers.emulation import Emulation

        stack = Emulation(stack, strict_schemas=provider.strict_schemas)
    keys = [credentials.key(profile), *credentials.header_secrets(profile.headers)]
    if redactor := Redactor(keys):
        from relaycli.models.layers.redaction import Redaction

        stack = Redaction(stack, redactor)
    stack = Meter(
        stack,
        profile=name,
        provider=profile.provider,
        model=profile.model,
        rates=profile.costs.rates if profile.costs else None,
        input_excludes_cache=provider.input_excludes_cache,
    )
    first_token_ms = None if profile.request_timeout_ms else provider.first_token_timeout_ms
    stack = Timeout(stack, profile.timeout_ms, first_token_ms)
    if mend:
        stack = Mending(InlineReasoning(stack))
    if queue:
        stack = RateLimited(
            stack,
            queue.rate_limiter,
            provider.token_counting,
            input_excludes_cache=provider.input_excludes_cache,
        )
        stack = Queued(stack, queue, warmup=bool(profile.queue and profile.queue.warmup))
        stack = Budgeted(stack, profile)
        stack = Retry(stack, profile.max_retries)
    if mend:
        limits = file_limits(provider, profile.model)
        stack = FileFitting(stack, partial(accepted_files, backend, profile), limits)
    if queue and profile.caches_prompts:
        from relaycli.models.layers.prompt_caching import PromptCaching

        stack = PromptCaching(stack)
    stack = Defaults(Trimming(stack), profile.model, profile.max_output_tokens)
    if profile.available and queue:
        stack = Availability(stack, _configured_check(profile.available))
    if profile.is_available and queue:
        stack = Availability(stack, profile.is_available)
    return stack


class LazyStack:
    """A profile's stack, built at its first call, so that a missing key fails only that call."""

    def __init__(self, name: str, profile: ModelProfile, credentials: Credentials) -> None:
        self.id = f"{profile.provider}:{profile.model}"
        self.name = name
        self.profile = profile
        limits = profile.queue or QueueSettings.model_construct()
        self.queue = ProviderQueue(
            profile.max_concurrent, limits.requests_per_minute, limits.affinity_mode
        )
        self.queue.rate_limiter = RateLimiter(limits.tokens_per_minute)
        self._credentials = credentials
        self._stack: ModelRuntime | None = None

    def capabilities(self) -> ModelRuntimeCapabilities:
        return self._built().capabilities()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        with options.cancellable():
            return await self._built().invoke(request, options)

    async def aclose(self) -> None:
        """Close the back end. A later call builds a new stack."""
        stack, self._stack = self._stack, None
        await close_runtime(stack)

    def _built(self) -> ModelRuntime:
        if self._stack is None:
            backend = create_backend(self.profile, self._credentials)
            stack = build_stack(backend, self.name, self.profile, self._credentials, self.queue)
            if self.profile.provider in PROVIDERS:
                stack = ModelHints(stack, backend_settings(self.profile, self._credentials))
            self._stack = stack
        return self._stack


def _configured_check(settings: AvailabilitySettings) -> AvailabilityCheck:
    async def check() -> bool:
        from relaycli.core.plumbing.process import run_process
        from relaycli.models.backends.http import answers

        with anyio.move_on_after(_CHECK_SECONDS):
            if settings.url:
                return await answers(settings.url)
            try:
                finished = await run_process(settings.command or (), cwd=settings.folder)
            except OSError:
                return False
            return finished.exit_code == 0
        return False

    return with_availability_cache(check, settings.ttl_ms)
