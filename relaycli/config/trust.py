"""Approval of a discovered `relay.yaml`, which it needs to use keys or run programs."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from relaycli.config.builtin import BUILT_IN_TOOL_NAMES
from relaycli.config.fields import Settings
from relaycli.config.model import Config
from relaycli.config.recipes import FILE_OR_PHRASE, RecipeSettings
from relaycli.config.schema import ModelProfile
from relaycli.config.targets import candidates_of
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.storage import data_folder, replacing
from relaycli.core.plumbing.urls import is_loopback_url
from relaycli.models.backends.registry import PROVIDERS, built_in_name

_FORMAT_VERSION = 1
# Approvals are digests of these fields, so a change here makes every user approve again.
_PROFILE_FIELDS = {
    *("provider", "model", "base_url", "api_key_env", "provider_options", "available"),
    *("executable", "cwd", "environment", "isolate", "candidates", "headers"),
}
_TOOL_FIELDS = {"command", "python", "url", "environment", "approval", "headers", "only"}


class Approval(NamedTuple):
    """The fields of one file that need approval, keyed by their place in it."""

    path: Path
    fields: JsonObject

    @property
    def granted(self) -> bool:
        if not self.fields:
            return True
        try:
            return bool(parse_json(self._record_path.read_bytes()) == self._record)
        except (OSError, ValueError):
            return False

    def grant(self) -> None:
        with replacing(self._record_path, mode=0o600) as file:
            file.write(json_bytes(self._record) + b"\n")

    def revoke(self) -> None:
        self._record_path.unlink(missing_ok=True)

    def denial(self) -> UsageError:
        return UsageError(
            f"{self.path} has not been approved, and needs it for: {', '.join(self.fields)}.\n"
            "Read the file, then run `relay trust`."
        )

    @property
    def _record_path(self) -> Path:
        return data_folder("trust") / f"{hashlib.sha256(os.fsencode(self.path)).hexdigest()}.json"

    @property
    def _record(self) -> JsonObject:
        digest = invocation_digest(self.fields)
        return {"version": _FORMAT_VERSION, "path": str(self.path), "digest": digest}


def approval_for(found: Config, below: Config) -> Approval:
    """Work out what needs approval in `found`, given the user's own and the built-in settings."""
    fields = {place: asked for place, asked in _sensitive_fields(found, below) if asked}
    # The folder counts, since commands run there; a link to a file elsewhere is not that file.
    path = found.files[0]
    return Approval(path.parent.resolve() / path.name, fields)


def _sensitive_fields(found: Config, below: Config) -> Iterator[tuple[str, JsonObject]]:
    profiles = {**below.profiles, **found.profiles}

    def needs_approval(target: str | None) -> bool:
        candidates = candidates_of(target, profiles) if target else {}
        return not all(map(_stays_on_this_machine, candidates.values()))

    if found.default and (below.default or needs_approval(found.default)):
        yield "default", {"target": found.default}
    for name, profile in found.profiles.items():
        taken = name in below.profiles or built_in_name(name) is not None
        if taken or needs_approval(name):
            yield f"profiles.{name}", _set_fields(profile, _PROFILE_FIELDS) | _shadow_field(taken)
    for name, recipe in found.recipes.items():
        for check in recipe.checks:
            if check.python or needs_approval(check.profile):
                yield (
                    f"recipes.{name}.checks.{check.name}",
                    _set_fields(check, {"python", "profile"}),
                )
        own = _sensitive_recipe_fields(recipe, needs_approval)
        yield f"recipes.{name}", own | _shadow_field(name in below.recipes)
    tool_names = {*below.tools, *below.mcp_servers, *BUILT_IN_TOOL_NAMES}
    for section, entries in (("tools", found.tools), ("mcp_servers", found.mcp_servers)):
        for name, tool in entries.items():
            yield (
                f"{section}.{name}",
                _set_fields(tool, _TOOL_FIELDS) | _shadow_field(name in tool_names),
            )


def _sensitive_recipe_fields(
    recipe: RecipeSettings, needs_approval: Callable[[str | None], bool]
) -> JsonObject:
    steps = {}
    for step in recipe.steps or ():
        steps[step.name] = _sensitive_recipe_fields(step, needs_approval)
        if step.recipe and FILE_OR_PHRASE.search(step.recipe):  # That file may hold anything.
            steps[step.name]["recipe"] = step.recipe
    asked = {
        "profile": needs_approval(recipe.profile) and recipe.profile,
        "tools": recipe.tools,
        "command": recipe.command,
        "validate": {
            check.name: _set_fields(check, {"python", "profile"})
            for check in recipe.validations
            if check.python or needs_approval(check.profile)
        },
        "steps": {name: fields for name, fields in steps.items() if fields},
    }
    return {name: value for name, value in asked.items() if value} | recipe.private_files


def _set_fields(entry: Settings, fields: set[str]) -> JsonObject:
    return entry.model_dump(include=fields, exclude_defaults=True)


def _shadow_field(taken: bool) -> JsonObject:
    return {"shadows": "a name that is already taken"} if taken else {}


def _stays_on_this_machine(profile: ModelProfile) -> bool:
    check = profile.available
    urls = [profile.base_url, check.url if check else None]
    # Another package's provider always counts as hosted, whatever it declares.
    return (
        profile.provider in PROVIDERS
        and profile.provider_record.runs_locally
        and not (profile.api_key_env or profile.provider_options or profile.headers)
        and not (check and check.command)
        and all(is_loopback_url(url) for url in urls if url)
    )
