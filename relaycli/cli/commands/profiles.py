"""`relay profiles`"""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from relaycli.cli.render import output
from relaycli.cli.shared_options import AsJson, ProfilesOptions
from relaycli.config.discovery import default_target
from relaycli.config.schema import CompositeProfile, Profile
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject, json_line
from relaycli.core.plumbing.urls import url_for_display
from relaycli.models.backends.registry import DEMO_TARGET, provider_names


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """A star marks the one that is used when none is named."""

    default: Annotated[
        str | None,
        Option("--default", metavar="TARGET", help="Make this the default in your own file."),
    ] = None
    as_json: AsJson = False

    def run(self) -> None:
        if self.default is None:
            self._list()
        else:
            self._set_default(self.default.strip())

    def _set_default(self, target: str) -> None:
        from relaycli.config.user_default import own_file, save_default

        if self.profiles or self.as_json:
            raise UsageError("--default changes your own file, and takes no other option")
        save_default(target, own_file())
        output.note(f"The default in {own_file()} is now {target}.", None)
        with suppress(UsageError):  # Another file's mistakes are for `relay doctor` to report.
            here = default_target(self.loaded.config, os.environ)
            if here != target:
                ruler = (
                    "RELAY_MODEL" if os.environ.get("RELAY_MODEL") else self.loaded.config.files[-1]
                )
                output.warn(f"It does not count here, where {ruler} decides.")

    def _list(self) -> None:
        default = default_target(self.loaded.config, os.environ)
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
        if default:
            output.line(f"Default: {default}")
        else:
            output.line(f"Default: {DEMO_TARGET}, for plain questions and chats only.")
            output.line("`relay profiles --default TARGET` sets a real one.")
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
