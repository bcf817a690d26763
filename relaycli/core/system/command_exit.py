"""How a command that ran in the foreground has ended."""

from typing import NamedTuple


class CommandExit(NamedTuple):
    """A command's exit code as a shell gives it, and whether a signal asked it to stop."""

    code: int
    was_stopped: bool
    was_interrupted: bool
    """Whether it died of SIGINT, and did not just exit with that signal's code."""
