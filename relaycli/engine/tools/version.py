"""Telling whether a tool has changed since one of its results was stored."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from relaycli.core.digest import invocation_digest
from relaycli.core.system.files import change_stamp
from relaycli.core.system.programs import is_executable

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php", ".r", ".jar")

_Stamp = tuple[int, ...]


class ToolVersion:
    """Digests of a tool's definition and of its files. They are the same in any folder.

    A file that the tool itself writes to is left out, or each rerun would repeat the tool's work.
    """

    def __init__(self, definition: object = None, files: Iterable[Path] = ()) -> None:
        self._definition = definition
        self._files = set(files)
        self._read: dict[Path, tuple[_Stamp, str]] = {}
        self._is_frozen = False
        self.written: set[str] = set()
        """The digests of files that turned out to be the tool's own output."""

    def freeze(self) -> None:
        """Read the files now and never again, for code that is loaded only once."""
        self._read_changed_files()
        self._is_frozen = True

    def digests(self) -> set[str]:
        """Return the digests. A stored result is current if all of its own are among them."""
        if not self._is_frozen:
            self._read_changed_files()
        definition = invocation_digest(self._definition)[-16:]
        return {definition, *(digest for _, digest in self._read.values())}

    @contextmanager
    def watching_writes(self) -> Iterator[None]:
        """Leave out from here on the data files that change while the tool runs in this block."""
        before = {path: _stamp(path) for path in self._files}
        read = dict(self._read)
        yield
        for path, stamp in before.items():
            if _stamp(path) != stamp and not _is_code(path):
                self._files.discard(path)
                self._read.pop(path, None)
                if path in read:
                    self.written.add(read[path][1])

    def _read_changed_files(self) -> None:
        read = {}
        for path in self._files:
            stamp = _stamp(path)
            if stamp is None or not os.access(path, os.R_OK):
                continue
            known = self._read.get(path)
            if known is None or known[0] != stamp:
                known = stamp, _digest_of(path)
            read[path] = known
        self._read = read


def command_version(command: Sequence[str], cwd: str | Path | None) -> ToolVersion:
    """Return the version of a command, with every file that it names."""
    arguments = [str(argument) for argument in command]
    names = set(arguments)
    for argument in arguments:
        # As in `--config=prices.json`, or a line for `sh -c`.
        names.update(re.split(r"""[\s=;|&<>()'"]+""", argument))
        names.update(re.findall(r"""['"]([^'"]+)['"]""", argument))
        names.add(argument.partition("=")[2])
    return ToolVersion(arguments, (Path(cwd or "", name) for name in names))


def _stamp(path: Path) -> _Stamp | None:
    """Return what changes with a file's contents, or `None` if the path is no regular file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return change_stamp(status)


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        contents = hashlib.file_digest(file, "sha256").hexdigest()
    return invocation_digest([path.name, contents])[-16:]


def _is_code(path: Path) -> bool:
    return path.suffix.lower() in _SCRIPT_SUFFIXES or is_executable(path)
