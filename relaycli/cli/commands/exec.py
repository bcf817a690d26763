"""`relay exec`"""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument

from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.front_end import CommandLine
from relaycli.cli.recorder_options import RecorderOptions
from relaycli.cli.render import output
from relaycli.cli.render.recording import report
from relaycli.cli.shared_options import CassetteOptions
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.system.signals import die_of_interrupt
from relaycli.project.call_keywords import CassetteKeywords
from relaycli.recorder.background import BackgroundServer
from relaycli.recorder.tape import Tape

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_GRACE_SECONDS_WHEN_STOPPED = 3


@dataclass(kw_only=True)
class Command(RecorderOptions, CassetteOptions):
    """The command's calls to model providers pass through relay unchanged, with its own key. On
    replay its own tools still run. It exits as the command does, but 6 if that is 0 and a call was
    not in the cassette.
    """

    takes_command_line = True

    command: Annotated[list[str], Argument(metavar="-- COMMAND [ARG]...", help="What to run.")]
    recording: Annotated[
        dict[str, Any], FlagsOf(CassetteKeywords, without=("any_model", "rerun_tools"))
    ]

    def run(self) -> int:
        choice = self.cassette_choice
        if choice.path is None:
            raise UsageError("Give one of --record, --replay and --cassette, before the command")
        project = self.project()
        with project.new_run("exec") as run:
            tape = Tape(choice, CommandLine(), self.recorder_settings(project.config), run.events)
            tape.open()
            with BackgroundServer(tape, os.environ) as server:
                try:
                    ending = server.run_guarded(self.command, os.environ)
                except OSError as error:
                    output.error(f"Cannot run {self.command[0]}: {error.strerror}")
                    return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
                grace = _GRACE_SECONDS_WHEN_STOPPED if ending.was_stopped else GRACE_SECONDS
                server.finish(tape, grace)
            # Only now, since the command may have drawn on stderr.
            own_code = report(tape, server.guard.warning)
            code = run.exits_with(ending.code or own_code)
        if ending.was_interrupted:
            die_of_interrupt()
        return code
