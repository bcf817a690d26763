"""`relay doctor`"""

import os
from dataclasses import dataclass

from relaycli import __version__
from relaycli.cli.render import output
from relaycli.cli.shared_options import ProfilesOptions
from relaycli.cli.signals import run_async
from relaycli.config.schema import ModelProfile
from relaycli.core.errors import RelayError, UsageError
from relaycli.core.exit_codes import FAILURES_FOUND
from relaycli.core.plumbing.text import counted
from relaycli.engine.credentials import Credentials
from relaycli.project.survey import survey


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """It calls no model and shows no key. It exits 1 if the profiles file has mistakes."""

    def run(self) -> int:
        return run_async(self._examine)

    async def _examine(self) -> int:
        output.line(f"relay {__version__}\n")
        detections = await survey(os.environ)
        rows = [[each.provider, "yes" if each.found else "no", each.detail] for each in detections]
        output.table([["PROVIDER", "FOUND", "DETAIL"], *rows])
        output.line()
        try:
            self._examine_profiles()
        except UsageError as error:
            output.line(str(error), "red")
            return FAILURES_FOUND
        return 0

    def _examine_profiles(self) -> None:
        config = self.loaded.config
        for path in config.files:
            output.line(f"{path} is valid.")
        if not config.files:
            output.line("There is no profiles file; `relay init` writes one.")
            return
        counts = (
            counted(len(config.profiles), "profile"),
            counted(len(config.recipes), "recipe"),
        )
        output.line(f"{' and '.join(counts)}, the built-in ones included.")
        if approval := self.loaded.pending:
            output.line(str(approval.denial()), "yellow")
        for name, profile in config.profiles.items():
            try:
                if isinstance(profile, ModelProfile):
                    Credentials(os.environ).key(profile)
            except RelayError as error:
                output.line(f"Profile {name}: {error}", "yellow")
