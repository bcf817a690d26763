"""Starting programs on Windows, where npm installs each one as a .cmd file.

cmd.exe runs such a file, and takes parts of its arguments for commands of its own, however they
are quoted. So npm's files are read, and the program that they would start is started directly.
"""

import errno
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

SUFFIXES = (".com", ".exe", ".bat", ".cmd")

_SCRIPT_SUFFIXES = (".bat", ".cmd")
_SPECIAL_TO_CMD = re.compile(r'["%!^&|<>\r\n]')
# The last line of npm's file. It names a program, or an interpreter with its flags and a script.
_NPM_CALL = re.compile(
    r'^(?:.*& "%_prog%"(?P<flags>[^"%]*))?"%dp0%\\(?P<target>[^"%]+)" +%\*\s*\Z', re.MULTILINE
)
_NPM_INTERPRETER = re.compile(r'SET "_prog=([^"%]+)"')
_NPM_VARIABLE = re.compile(r"^@?SET (?!dp0=)\w+=", re.MULTILINE)


def find_program(name: str, search_path: str | None) -> str | None:
    """Look a program up as a shell would. `shutil.which` would try the working folder first."""
    if search_path is None:
        search_path = os.environ.get("PATH", "")
    folders = [each.strip('"') for each in search_path.split(os.pathsep) if each]
    if Path(name).name != name:
        folders = [""]
    names = [name + suffix for suffix in SUFFIXES]
    if Path(name).suffix.lower() in SUFFIXES:
        names = [name]
    for folder in folders:
        for each in names:
            path = Path(folder, each)
            # Unlike Path.is_file, this takes any name, and a folder that may not be read.
            if os.path.isfile(path):  # noqa: PTH113
                return str(path.absolute())
    return None


def startable(
    argv: Sequence[str], cwd: str | Path | None, environment: Mapping[str, str] | None
) -> list[str]:
    """Return a command with its program's full path, and with all its arguments safe."""
    name, *arguments = map(str, argv)
    search_path = (environment or os.environ).get("PATH")
    if "/" in name or "\\" in name:
        name = str(Path(cwd or "", name).absolute())  # Windows would start from relay's folder.
    program = _required(name, search_path)
    if Path(program).suffix.lower() not in _SCRIPT_SUFFIXES:
        return [program, *arguments]
    direct = _command_in_npm_script(Path(program), search_path)
    if direct:
        return [*direct, *arguments]
    special = _SPECIAL_TO_CMD.search(" ".join([program, *arguments]))
    if special:
        raise OSError(
            errno.EINVAL,
            f"cmd.exe runs {Path(program).name}, and would not pass {special[0]!r} on as text."
            " Name the program that it starts",
        )
    return [program, *arguments]


def _required(name: str, search_path: str | None) -> str:
    program = find_program(name, search_path)
    if program:
        return program
    if Path(name).is_absolute() and Path(name).is_file():
        message = "Windows does not run a script by itself. Put its interpreter before it"
        raise OSError(errno.ENOEXEC, message, name)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _command_in_npm_script(script: Path, search_path: str | None) -> list[str] | None:
    """Return what a .cmd file would start, if npm wrote it and it does nothing else."""
    text = script.read_text(encoding="utf-8", errors="replace")
    call = _NPM_CALL.search(text)
    if not call or "CALL :find_dp0" not in text or _NPM_VARIABLE.search(text):
        return None
    command = [os.path.normpath(script.parent / call["target"])]
    interpreter = _NPM_INTERPRETER.search(text)
    if interpreter:
        beside = find_program(interpreter[1], str(script.parent))
        program = beside or _required(interpreter[1], search_path)
        command = [program, *(call["flags"] or "").split(), *command]
    if Path(command[0]).suffix.lower() in _SCRIPT_SUFFIXES:
        return None
    return command
