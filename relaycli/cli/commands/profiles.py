"""`relay profiles`"""

import os
from dataclasses import dataclass

from relaycli.cli.render import output
from relaycli.cli.shared_options import AsJson, ProfilesOptions
from relaycli.config.discovery import default_target
from relaycli.config.schema import CompositeProfile, Profile
from relaycli.core.plumbing.jsontext import JsonObject, json_line
from relaycli.core.plumbing.urls import url_for_display
from relaycli.models.backends.registry import DEMO_TARGET, provider_names


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """A star marks the one that is used when none is named."""

    as_json: AsJson = False

    def run(self) -> None:
        default = default_target(self.loaded.config, os.environ) or DEMO_TARGET
        profiles = self.loaded.config.profiles
        self.warn_if_unapproved()
        if self.as_json:
            for name, profile in profiles.items():
                fields = {"name": name, "default": name == default, **_summary(profile)}
                output.write(json_line(fields))
            return
        if profiles:
            rows = [
                [f"{name} *" if name == default else name, *_cells(profile)]
                for name, profile in profiles.items()
            ]
            output.table([["PROFILE", "MODEL", "SERVER", "KEY"], *rows])
        else:
            output.line("No profiles yet; `relay init` writes some.")
        output.line()
        output.line(f"Default: {default}")
        output.line(f"Providers, for -m PROVIDER:MODEL: {', '.join(provider_names())}")
        for path in self.loaded.config.files:
            output.note(f"From {path}")


def _summary(profile: Profile) -> JsonObject:
    if isinstance(profile, CompositeProfile):
        return {"candidates": profile.candidates}
    own_keys = () if profile.base_url else profile.provider_record.key_variables
    return {
        "provider": profile.provider,
        "model": profile.model,
        "baseUrl": profile.base_url and url_for_display(profile.base_url),
        "apiKeyEnv": profile.api_key_env or next(iter(own_keys), None),
    }


def _cells(profile: Profile) -> list[str]:
    if isinstance(profile, CompositeProfile):
        return [" → ".join(profile.candidates), "", ""]
    summary = _summary(profile)
    return [
        f"{profile.provider}:{profile.model}",
        summary["baseUrl"] or "",
        summary["apiKeyEnv"] or "",
    ]
