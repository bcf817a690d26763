"""The command's `FrontEnd`, through which the library prints to stderr and asks questions."""

from typing import ClassVar

from relaycli.cli.error_messages import WORDING
from relaycli.cli.questions import obtain_approval
from relaycli.cli.render import output
from relaycli.config.model import Config
from relaycli.config.trust import Approval
from relaycli.core.advice import Wording, worded
from relaycli.core.system.streams import is_in_foreground
from relaycli.engine.front_end import FrontEnd


class CommandLine(FrontEnd):
    """Prints notes and warnings, and asks questions on a terminal."""

    wording: ClassVar[Wording] = WORDING

    def note(self, text: str) -> None:
        output.note(worded(text, WORDING))

    def warn(self, text: str) -> None:
        output.warn(worded(text, WORDING))

    def obtain(self, approval: Approval) -> None:
        obtain_approval(approval)

    def ask_for_default(self, config: Config) -> str | None:
        if not is_in_foreground(output.STDERR):
            return None
        from relaycli.cli.first_run import obtain_default

        return obtain_default(config)
