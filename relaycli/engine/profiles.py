"""The forms in which a `Runner` takes a profile."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from relaycli.config.schema import CompositeProfile, ModelProfile, Profile, profile_kind
from relaycli.core.errors import UsageError
from relaycli.core.json_model import faults_of
from relaycli.core.runtime import ModelRuntime

ProfileLike = Profile | ModelRuntime | Mapping[str, Any]


def as_profile(name: str, given: ProfileLike) -> Profile:
    """Validate a profile that is given as a mapping or a runtime. `name` is for errors."""
    if isinstance(given, ModelProfile | CompositeProfile):
        return given
    if not isinstance(given, Mapping | ModelRuntime):
        raise UsageError(
            f"{name}: a profile is a mapping, or a runtime with id, capabilities() and invoke();"
            f" this is of type {type(given).__name__}"
        )
    fields = {"runtime": given} if isinstance(given, ModelRuntime) else dict(given)
    try:
        if "runtime" in fields:
            from relaycli.engine.runtime_profile import RuntimeProfile

            model = getattr(fields["runtime"], "id", "runtime")
            return RuntimeProfile.model_validate({"model": model, **fields})
        return profile_kind(fields).model_validate(fields)
    except ValidationError as error:
        raise UsageError("\n".join(faults_of(error, name))) from None
