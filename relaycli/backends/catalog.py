"""From `PROFILE:MODEL` to a runtime. Only the chosen back end is imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.providers import PROVIDERS, provider_name
from relaycli.core.runtime import ModelRuntime
from relaycli.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES

MODEL_RUNTIME_PROFILES = tuple(PROVIDERS)


class ModelRuntimeProfile(NamedTuple):
    profile: str
    model: str


def parse_model_runtime_profile(value: str) -> ModelRuntimeProfile:
    """Split `PROFILE:MODEL` at the first colon."""
    profile, _, model = (part.strip() for part in value.partition(":"))
    if not profile or not model:
        raise UsageError("runtime profile must use PROFILE:MODEL")
    return ModelRuntimeProfile(_known(profile), model)


def create_model_runtime_profile(
    profile: str,
    model: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    provider_options: Mapping[str, Any] | None = None,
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

    An empty `api_key` sends none. For `local`, a relative folder of weights is taken from `cwd`.
    """
    profile = _known(profile)
    provider = PROVIDERS[profile]
    if provider.key_variables and api_key is None:
        raise UsageError(f"{profile} runtime requires an API key")
    served: dict[str, Any] = {"model": model, "provider_options": provider_options}
    remote: dict[str, Any] = served | {"provider": profile, "api_key": api_key}
    base_url = base_url or provider.base_url
    match provider.kind:
        case "harness":
            settings = {
                "model": model,
                "cwd": cwd,
                "environment": environment,
                "max_output_bytes": max_output_bytes,
                "isolate": isolate,
            } | ({"executable": executable} if executable else {})
            return _create_harness(profile, settings, allow_prompted_structured_output)
        case "anthropic":
            from relaycli.backends.anthropic import AnthropicRuntime

            if timeout_ms is not None:
                remote["timeout_ms"] = timeout_ms
            return AnthropicRuntime(**remote, base_url=base_url, max_retries=max_retries)
        case "openai":
            from relaycli.backends.openai import OpenAIRuntime

            if not base_url:
                raise UsageError(f"{profile} runtime requires a base URL")
            return OpenAIRuntime(**remote, base_url=base_url)
        case "litellm":
            from relaycli.backends.litellm.client import create_litellm_runtime

            return create_litellm_runtime(**remote, base_url=base_url)
        case "local":
            from relaycli.backends.local.model import create_local_runtime

            return create_local_runtime(**served, folder=Path(cwd) if cwd else None)


def _known(profile: str) -> str:
    if name := provider_name(profile):
        return name
    raise UsageError(f"unknown runtime profile: {profile}")


def _create_harness(profile: str, settings: dict[str, Any], allow_prompted: bool) -> ModelRuntime:
    if profile == "claude-code":
        from relaycli.backends.harness.claude_code import create_claude_code_runtime

        return create_claude_code_runtime(**settings)
    if profile == "codex":
        from relaycli.backends.harness.codex import create_codex_runtime

        return create_codex_runtime(**settings)
    if not allow_prompted:
        raise UsageError("opencode structured tools require explicit prompted-output opt-in")
    from relaycli.backends.harness.opencode import create_opencode_runtime

    return create_opencode_runtime(**settings, structured_output="prompted")
