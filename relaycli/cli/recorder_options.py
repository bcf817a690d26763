"""The options that `relay exec` and `relay serve --pass-through` share."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from relaycli.config.model import Config
from relaycli.config.recording import RecorderSettings

MaskRules = Annotated[
    list[str] | None,
    Option(
        "--mask",
        metavar="RULE",
        help="Replace values with placeholders: date, uuid, tmp, cwd, email or a regular "
        "expression. Repeatable.",
    ),
]


@dataclass(kw_only=True)
class RecorderOptions:
    """Options for which hosts are recorded, and how requests are matched."""

    masks: MaskRules = None
    record_hosts: Annotated[
        list[str] | None,
        Option("--record-host", metavar="HOST", help="Record this host too. Repeatable."),
    ] = None
    allow_hosts: Annotated[
        list[str] | None,
        Option(
            "--allow-host",
            metavar="HOST",
            help="Let connections to this host through, unrecorded. Repeatable.",
        ),
    ] = None
    offline: Annotated[bool, Option("--offline", help="On replay, refuse all other hosts.")] = False
    ignore: Annotated[
        list[str] | None,
        Option(
            "--ignore",
            metavar="FIELD",
            help="Leave a field out of matching, such as a.*.b or tool-results. Repeatable.",
        ),
    ] = None
    strict: Annotated[
        bool, Option("--strict", help="On replay, an unused or a reused record is a miss.")
    ] = False

    def recorder_settings(self, config: Config) -> RecorderSettings:
        """Return the profiles file's recorder settings, with these options added."""
        return config.recorder.adding(
            masks=self.masks or (),
            record_hosts=self.record_hosts or (),
            allow_hosts=self.allow_hosts or (),
            ignore=self.ignore or (),
            offline=self.offline,
            strict=self.strict,
        )
