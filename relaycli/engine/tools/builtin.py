"""Tools that need no set-up. They only read, and only under the working directory.

Hidden files and folders are out of bounds too: `.env` and `.git` are where keys are kept.
"""

import os
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from relaycli.core.plumbing.limits import MAX_INPUT_BYTES
from relaycli.core.plumbing.storage import is_private
from relaycli.engine.tools.base import ToolError, active_redactor

_MAX_CHARACTERS = 100_000
_MAX_ENTRIES = 200
_MAX_MATCH_LENGTH = 300
_MAX_SEARCHED_FILE_BYTES = 2_000_000
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "venv")


def read_file(path: str, start_line: int = 1) -> str:
    """Read a text file under the working directory."""
    file = _allowed(path)
    if not file.is_file():
        raise ToolError(f"{path} is not a file")
    first = max(start_line, 1)
    page: list[str] = []
    room, cut = _MAX_CHARACTERS, ""
    for line in islice(_short_lines(file), first - 1, None):
        room = room - len(line)
        if room < 0:
            cut = f"\n[cut; go on with start_line={first + len(page)}]"
            break
        page.append(line)
    if any("\0" in line for line in page):
        raise ToolError(f"{path} is not text")
    return "".join(page) + cut


def _short_lines(file: Path) -> Iterator[str]:
    """Yield masked lines, splitting any that is longer than a page."""
    mask = active_redactor.get().text
    with file.open(encoding="utf-8", errors="replace") as lines:
        while line := mask(lines.readline(MAX_INPUT_BYTES)):
            for start in range(0, len(line), _MAX_CHARACTERS):
                yield line[start : start + _MAX_CHARACTERS]


def list_files(path: str = ".") -> str:
    """List the files and folders in a folder under the working directory."""
    folder = _allowed(path)
    if not folder.is_dir():
        raise ToolError(f"{path} is not a folder")
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    entries = sorted(visible, key=lambda entry: entry.name)
    names = (f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)
    return _first(names) or "The folder is empty."


def search_files(text: str, path: str = ".") -> str:
    """Find the lines that hold a text, in any letter case, in files under the working directory."""

    def matches() -> Iterator[str]:
        for file in _files(_allowed(path)):
            content = active_redactor.get().text(file.read_text(encoding="utf-8", errors="replace"))
            for number, line in enumerate([] if "\0" in content else content.split("\n"), 1):
                if text.casefold() in line.casefold():
                    name = file.relative_to(Path.cwd().resolve()).as_posix()
                    yield f"{name}:{number}: {line.strip()[:_MAX_MATCH_LENGTH]}"

    return _first(matches()) or "No line matches."


def current_time(time_zone: str | None = None) -> str:
    """The date and time now, here or in an IANA time zone such as Asia/Tokyo."""
    try:
        zone = ZoneInfo(time_zone) if time_zone else None
    except (ZoneInfoNotFoundError, ValueError):
        raise ToolError(f"{time_zone} is no IANA time zone") from None
    now = datetime.now().astimezone(zone)
    return f"{now:%A} {now.isoformat(timespec='seconds')}"


BUILT_IN_FUNCTIONS = {f.__name__: f for f in (read_file, list_files, search_files, current_time)}


def _allowed(path: str) -> Path:
    resolved, folder = Path(path).resolve(), Path.cwd().resolve()
    if not resolved.is_relative_to(folder):
        raise ToolError(f"{path} is outside the working directory")
    if is_private(resolved, folder):
        raise ToolError(f"{path} is hidden")
    return resolved


def _files(top: Path) -> Iterator[Path]:
    walk = [(str(top.parent), [], [top.name])] if top.is_file() else os.walk(top)
    for folder, subfolders, names in walk:
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n not in _SKIPPED_FOLDERS)
        for file in (Path(folder, name) for name in sorted(names) if name[0] != "."):
            readable = file.is_file() and not file.is_symlink() and os.access(file, os.R_OK)
            if readable and file.stat().st_size <= _MAX_SEARCHED_FILE_BYTES:
                yield file


def _first(lines: Iterable[str]) -> str:
    shown = list(islice(lines, _MAX_ENTRIES + 1))
    if len(shown) > _MAX_ENTRIES:
        shown[-1] = "[and more]"
    return "\n".join(shown)
