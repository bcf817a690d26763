"""Building a provider's bare runtime from arguments, with no profiles file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.runtime import ModelRuntime
from relaycli.models.backends.batches.runtime import WithBatches
from relaycli.models.backends.provider_options import unwrapped
from relaycli.models.backends.registry import PROVIDERS, get_provider, provider_name
from relaycli.models.backends.settings import Api, ProviderSettings
from relaycli.models.layers.retry import with_timeout_and_retries

MODEL_RUNTIME_PROFILES = tuple(PROVIDERS)


class ModelRuntimeProfile(NamedTuple):
    """A provider's name and a model's."""

    profile: str
    model: str


def parse_model_runtime_profile(value: str) -> ModelRuntimeProfile:
    """Split `PROVIDER:MODEL` at the first colon, and check that the provider exists."""
    profile, _, model = (part.strip() for part in value.partition(":"))
    if not profile or not model:
        raise UsageError("runtime profile must use PROFILE:MODEL")
    return ModelRuntimeProfile(_canonical_name(profile), model)


def create_model_runtime_profile(
    profile: str,
    model: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    provider_options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    api: Api | None = None,
    max_retries: int = 0,
    timeout_ms: float | None = None,
    executable: str | None = None,
    cwd: str | Path | None = None,
    environment: Mapping[str, str | None] | None = None,
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES,
    isolate: bool = True,
    allow_prompted_structured_output: bool = False,
) -> ModelRuntime:
    """Build the bare runtime for a provider, from these arguments and never the environment.

    An empty `api_key` sends none. `timeout_ms` limits silence, and `max_retries` covers every
    retryable error. For `local`, a relative folder of weights is taken from `cwd`. The runtimes
    of `openai` and `anthropic` also have `invoke_batch`.
    """
    name = _canonical_name(profile)
    provider = get_provider(name)
    if provider.key_variables and api_key is None:
        raise UsageError(f"{name} runtime requires an API key")
    if provider.needs_base_url and not base_url:
        raise UsageError(f"{name} runtime requires a base URL")
    if api and ("api" not in provider.profile_keys or api not in get_args(Api)):
        raise UsageError(f"{name} runtime has no api {api!r}")
    settings = ProviderSettings(
        provider=name,
        model=model,
        base_url=base_url or provider.base_url,
        api_key=None if provider.program else api_key,  # A CLI has its own login.
        provider_options=unwrapped(provider_options or {}, name),
        headers=headers or {},
        api=api,
        folder=Path(cwd or ""),
        executable=executable,
        cwd=cwd,
        environment=environment or {},
        max_output_bytes=max_output_bytes,
        isolate=isolate,
        allow_prompted_structured_output=allow_prompted_structured_output,
    )
    if timeout_ms is None:
        timeout_ms = provider.bare_timeout_ms
    runtime = with_timeout_and_retries(provider.create(settings), timeout_ms, max_retries)
    if provider.batch_service:
        return WithBatches(runtime, settings, provider.create, provider.batch_service)
    return runtime


def _canonical_name(profile: str) -> str:
    if name := provider_name(profile):
        return name
    raise UsageError(f"unknown runtime profile: {profile}")
