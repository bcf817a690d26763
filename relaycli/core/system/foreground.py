"""Running a command as if the user had started it, and ending it if this process is killed."""

import sys

from relaycli.core.system.command_exit import CommandExit

if sys.platform == "win32":
    from relaycli.core.system.windows.foreground import run_in_foreground
else:
    from relaycli.core.system.posix_foreground import run_in_foreground

__all__ = ["CommandExit", "run_in_foreground"]
