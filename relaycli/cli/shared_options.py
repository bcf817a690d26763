"""Options that several commands share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from relaycli.cli.front_end import CommandLine
from relaycli.cli.render import output
from relaycli.config.discovery import LoadedConfig
from relaycli.engine.front_end import CassetteChoice

if TYPE_CHECKING:
    from relaycli.project.project import Project

Model = Annotated[
    str | None,
    Option("--model", "-m", metavar="TARGET", help="A profile, or PROVIDER:MODEL."),
]
Models = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="TARGET", help="A profile, or PROVIDER:MODEL. Repeatable."),
]
Fields = Annotated[
    list[str] | None,
    Option("--field", metavar="NAME", help="Compare only this field of each answer. Repeatable."),
]
IgnoreText = Annotated[
    bool, Option("--ignore-text", help="Let answers pass that differ only in free text.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Raw = Annotated[bool, Option("--raw", help="Print the text as it is, not as rendered Markdown.")]


@dataclass(kw_only=True)
class ProfilesOptions:
    """The option that every command has."""

    profiles: Annotated[
        Path | None, Option("--profiles", metavar="FILE", help="The profiles file to use, alone.")
    ] = None

    @cached_property
    def loaded(self) -> LoadedConfig:
        """The profiles files, for the commands that only show them."""
        return CommandLine().load_config(self.profiles)

    def warn_if_unapproved(self) -> None:
        """Warn if the profiles file still needs approval."""
        if approval := self.loaded.pending:
            output.warn(str(approval.denial()))

    def project(self, cassette: CassetteChoice | None = None) -> "Project":
        """Load the project that these options name."""
        from relaycli.project.project import Project

        return Project(self.profiles, cassette, front_end=CommandLine(), history=True)


@dataclass(kw_only=True)
class TargetOptions(ProfilesOptions):
    """The options of commands that call a model."""

    base_url: Annotated[
        str | None, Option("--base-url", metavar="URL", help="The target's server.")
    ] = None
    api_key_env: Annotated[
        str | None,
        Option("--api-key-env", metavar="NAME", help="The variable that holds the target's key."),
    ] = None


@dataclass(kw_only=True)
class CassetteFileOptions(ProfilesOptions):
    """The three ways to name a cassette."""

    record: Annotated[
        Path | None,
        Option("--record", metavar="FILE", help="Always call the model; append each call."),
    ] = None
    replay: Annotated[
        Path | None,
        Option("--replay", metavar="FILE", help="Answer from FILE; never call a model."),
    ] = None
    cassette: Annotated[
        Path | None,
        Option("--cassette", metavar="FILE", help="Replay what is there; record what is missing."),
    ] = None

    @property
    def cassette_choice(self) -> CassetteChoice:
        return CassetteChoice.from_options(
            record=self.record, replay=self.replay, cassette=self.cassette
        )


@dataclass(kw_only=True)
class CassetteOptions(CassetteFileOptions, TargetOptions):
    """The options of commands that call a model, and can record and replay."""

    any_model: Annotated[bool, Option("--any-model", help="Let a record of another model fit.")] = (
        False
    )
    rerun_tools: Annotated[
        bool, Option("--rerun-tools", help="Run a tool again that a killed run had started.")
    ] = False

    @property
    def cassette_choice(self) -> CassetteChoice:
        named = super().cassette_choice
        return named._replace(any_model=self.any_model, rerun_tools=self.rerun_tools)
