"""Options that several commands share, and what they lead to."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError
from typer import Option

from relaycli.cassette.store import Cassette, CassetteMode
from relaycli.cli import output
from relaycli.cli.questions import obtain_approval
from relaycli.config.discovery import LoadedConfig, default_target, load_config
from relaycli.config.model import Config
from relaycli.config.schema import ModelProfile, QueueSettings
from relaycli.config.targets import candidates_of
from relaycli.core.errors import UsageError
from relaycli.core.providers import DEMO_TARGET
from relaycli.engine.runner import Runner

Model = Annotated[
    str | None,
    Option("--model", "-m", metavar="TARGET", help="A profile, or PROVIDER:MODEL."),
]
System = Annotated[str | None, Option("--system", metavar="TEXT", help="The system prompt.")]
Tools = Annotated[
    list[str] | None,
    Option("--tool", metavar="NAME", help="Offer a tool, or an MCP server's tools. Repeatable."),
]
MaxSteps = Annotated[
    int | None,
    Option("--max-steps", min=1, metavar="N", help="Model steps in a turn (default 10)."),
]
Yes = Annotated[bool, Option("--yes", "-y", help="Run tools without asking.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(kw_only=True)
class ProfilesOptions:
    profiles: Annotated[
        Path | None, Option("--profiles", metavar="FILE", help="The profiles file to use, alone.")
    ] = None

    @cached_property
    def loaded(self) -> LoadedConfig:
        return load_config(self.profiles, os.environ)

    @property
    def config(self) -> Config:
        return self.loaded.config

    def require_trust(self) -> None:
        """Call this before anything that the profiles file could make us send or run."""
        if approval := self.loaded.pending:
            obtain_approval(approval)

    def mention_trust(self) -> None:
        if approval := self.loaded.pending:
            output.warn(str(approval.refusal()))

    def choose_target(self, *named: str | None) -> str:
        if target := next(filter(None, [*named, default_target(self.config, os.environ)]), None):
            return target
        output.note(
            f"Using {DEMO_TARGET}, a demo-sized model. "
            "Pick a better one with -m, with RELAY_MODEL or as the default in relay.yaml."
        )
        return DEMO_TARGET


@dataclass(kw_only=True)
class TargetOptions(ProfilesOptions):
    base_url: Annotated[
        str | None, Option("--base-url", metavar="URL", help="The target's server.")
    ] = None
    api_key_env: Annotated[
        str | None,
        Option("--api-key-env", metavar="NAME", help="The variable that holds the target's key."),
    ] = None

    def runner(
        self, targets: Iterable[str], cassette: Cassette | None = None, jobs: int | None = None
    ) -> Runner:
        """A runner for every profile, with these options laid over those of `targets`."""
        profiles = dict(self.config.profiles)
        for target in targets:
            candidates = candidates_of(target, self.config.profiles)
            if target not in candidates and (self.base_url or self.api_key_env):
                raise UsageError(
                    f"'{target}' is a composite; --base-url and --api-key-env take one model"
                )
            profiles |= {name: self._adjusted(each, jobs) for name, each in candidates.items()}
        return Runner(profiles, os.environ, cassette=cassette)

    def _adjusted(self, profile: ModelProfile, jobs: int | None) -> ModelProfile:
        given = {"base_url": self.base_url, "api_key_env": self.api_key_env}
        changes: dict[str, object] = {name: value for name, value in given.items() if value}
        try:
            ModelProfile.model_validate({"provider": profile.provider, "model": "any", **changes})
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            raise UsageError(f"--{flag}: {fault['msg'].removeprefix('Value error, ')}") from None
        if jobs:
            queue = profile.queue or QueueSettings()
            changes["queue"] = queue.model_copy(update={"max_concurrent": jobs})
        return profile.model_copy(update=changes)


@dataclass(kw_only=True)
class CassetteOptions(TargetOptions):
    record: Annotated[
        Path | None,
        Option("--record", metavar="FILE", help="Always call the model; append each call."),
    ] = None
    replay: Annotated[
        Path | None, Option("--replay", metavar="FILE", help="Never call a model or run a tool.")
    ] = None
    cassette: Annotated[
        Path | None,
        Option("--cassette", metavar="FILE", help="Replay what is there; record what is missing."),
    ] = None
    any_model: Annotated[bool, Option("--any-model", help="Let a record of another model fit.")] = (
        False
    )
    rerun_tools: Annotated[
        bool, Option("--rerun-tools", help="Run a tool again that a killed run had started.")
    ] = False

    @cached_property
    def named_cassette(self) -> tuple[Path, CassetteMode] | None:
        modes: dict[CassetteMode, Path | None] = {
            "record": self.record,
            "replay": self.replay,
            "auto": self.cassette,
        }
        named = [(path, mode) for mode, path in modes.items() if path]
        if len(named) > 1:
            raise UsageError("Give only one of --record, --replay and --cassette")
        return named[0] if named else None

    def require_trust(self) -> None:
        if not self.named_cassette or not self.replay:  # A replay runs nothing.
            super().require_trust()

    def open_cassette(
        self, otherwise: tuple[Path, CassetteMode] | None = None
    ) -> AbstractContextManager[Cassette | None]:
        if not (chosen := self.named_cassette or otherwise):
            return nullcontext()
        return Cassette(
            *chosen, any_model=self.any_model, rerun_tools=self.rerun_tools, on_notice=output.warn
        )
