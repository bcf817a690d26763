"""Finding programs, and writing and reading commands."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

if sys.platform == "win32":
    from relaycli.core.system.windows import programs as windows

    USUAL_EDITOR = "notepad"
    MAX_ARGUMENT_BYTES = 24 * 1024  # A whole command, with its quotes, must fit in 32 KiB.
else:
    USUAL_EDITOR = "vi"
    MAX_ARGUMENT_BYTES = 128 * 1024 - 1


def has_folder(name: str) -> bool:
    """Whether a name is a path, and not one to look up."""
    return "/" in name or os.sep in name


def find_program(name: str | Path, search_path: str | None = None) -> str | None:
    """Return the file that a program's name or path stands for.

    The working folder is not searched unless PATH names it, since anyone may have filled it.
    """
    if sys.platform == "win32":
        return windows.find_program(str(name), search_path)
    return shutil.which(str(name), path=search_path)


def is_executable(path: Path) -> bool:
    """Whether a file can be run as a program."""
    if sys.platform == "win32":
        return path.suffix.lower() in windows.SUFFIXES
    return os.access(path, os.X_OK)


def startable(
    argv: Sequence[str],
    cwd: str | Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Sequence[str]:
    """Return a command in the form that starts it with no shell. Raises `OSError` if none does."""
    if sys.platform == "win32":
        return windows.startable(argv, cwd, environment)
    return argv


def split_command(text: str) -> list[str]:
    """Split a command that a user has put in a variable. Raises `ValueError`."""
    if sys.platform == "win32":
        return shlex.split(text.replace("\\", "\\\\"))  # A backslash is part of a path.
    return shlex.split(text)


def setting_variables(variables: Mapping[str, str]) -> str:
    """Write the line that sets variables in the user's shell. Values are `quoted` or `named`."""
    if _uses_powershell():
        return "; ".join(f"$env:{name} = {value}" for name, value in variables.items())
    return "export " + " ".join(f"{name}={value}" for name, value in variables.items())


def quoted(text: str) -> str:
    """Write a text as one word of the user's shell."""
    if _uses_powershell():
        return "'" + text.replace("'", "''") + "'"
    return shlex.quote(text)


def named(variable: str, before: str = "", after: str = "") -> str:
    """Write a variable's value as one word of the user's shell, between two plain texts."""
    if _uses_powershell():
        return f'"{before}${{env:{variable}}}{after}"'
    if before or after:
        return f"{quoted(before)}${{{variable}}}{quoted(after)}"
    return f'"${variable}"'


def _uses_powershell() -> bool:
    # Git Bash sets SHELL.
    return sys.platform == "win32" and "SHELL" not in os.environ
