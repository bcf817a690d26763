"""Resolving a target's name to the models that may answer."""

from collections.abc import Collection, Mapping

from relaycli.config.schema import CompositeProfile, ModelProfile, Profile
from relaycli.core.errors import UsageError, suggest
from relaycli.models.backends.registry import provider_name, provider_names


def target_fault(target: str, names: Collection[str]) -> str | None:
    """Return why `target` is invalid, given the profiles' names, or `None` if it is valid."""
    head, colon, model = target.partition(":")
    if target in names:
        return None
    if not colon and not provider_name(head):
        advice = f"{suggest(target, names)} " if names else ""
        return f"there is no profile '{target}'. {advice}A model is named as PROVIDER:MODEL."
    if not model.strip():
        return f"'{target}' needs a model, as in {head}:MODEL."
    if head not in names and not provider_name(head):
        advice = suggest(head, [*provider_names(), *names])
        return f"there is no provider or profile '{head}'. {advice}"
    return None


def candidates_of(target: str, profiles: Mapping[str, Profile]) -> dict[str, ModelProfile]:
    """Return the models behind a target, by name and in order of preference."""
    profile = profiles.get(target)
    names = profile.candidates if isinstance(profile, CompositeProfile) else [target]
    return {name: _model_profile(name, profiles) for name in names}


def _model_profile(target: str, profiles: Mapping[str, Profile]) -> ModelProfile:
    if fault := target_fault(target, profiles):
        raise UsageError(fault[0].upper() + fault[1:])
    head, model = (target, "") if target in profiles else target.split(":", 1)
    profile = profiles.get(head)
    if isinstance(profile, CompositeProfile):
        raise UsageError(f"'{head}' is a composite: it takes no model, and cannot be a candidate")
    if profile is None:
        # Both are checked above, and building pydantic's validator would delay every run.
        provider = provider_name(head) or head
        return ModelProfile.model_construct(provider=provider, model=model.strip())
    return profile.with_model(model.strip()) if model else profile
