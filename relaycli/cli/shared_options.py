"""Options that several commands share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.front_end import CommandLine
from relaycli.cli.render import output
from relaycli.config.discovery import LoadedConfig
from relaycli.engine.front_end import CassetteChoice
from relaycli.project.call_keywords import CassetteKeywords, ServerKeywords

if TYPE_CHECKING:
    from relaycli.project.project import Project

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
        Path | None,
        Option("--profiles", metavar="FILE", help="Use this file in place of any relay.yaml."),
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

    server: Annotated[dict[str, Any], FlagsOf(ServerKeywords)]


@dataclass(kw_only=True)
class CassetteOptions(ProfilesOptions):
    """The options of commands that can record and replay."""

    recording: Annotated[dict[str, Any], FlagsOf(CassetteKeywords)]

    @property
    def cassette_choice(self) -> CassetteChoice:
        return CassetteChoice.from_options(**self.recording)


@dataclass(kw_only=True)
class CallOptions(CassetteOptions, TargetOptions):
    """The options of commands that call a model, and can record and replay."""
