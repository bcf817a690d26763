"""The files in a folder, or those that a pattern matches, and a row for each."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.storage import is_private
from relaycli.core.plumbing.text import counted
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader
from relaycli.files.git_ignore import GitIgnore
from relaycli.files.tables.attachments import read_row_file, summarizing_losses
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.spooled import Attached, RowWithContent

_WILDCARD = re.compile(r"[*?\[]")
_ANY_DEPTH = "**"
# Names that start with a dot are hidden, and need no pattern here.
_LEFTOVER = re.compile(
    r"~\$.*|.*~|#.*#"  # Office's lock files, and editors' backups and unsaved changes.
    r"|.*\.(sw[nop]|tmp|temp|bak|wbk|xlk|asd|lck|laccdb|ldb|kate-swp)|.*___jb_(tmp|old)___"
    r"|.*\.(crdownload|part|partial|download|opdownload|!ut|aria2)"  # Unfinished downloads.
    r"|(eh)?thumbs\.db|desktop\.ini|icon\r|.*[:\uf03a]zone\.identifier",
    re.IGNORECASE,
)
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir"}


class FileSet(NamedTuple):
    """The files below `folder` that match `pattern`, if any.

    Those that are hidden, temporary or ignored by git are left out.
    """

    folder: Path
    pattern: Sequence[str] = ()

    @classmethod
    def named_by(cls, source: Path) -> "FileSet | None":
        """Return the set that a folder or a pattern stands for. A file's own name always wins."""
        if os.path.lexists(source):
            return cls(source) if source.is_dir() else None
        fixed = list(takewhile(lambda part: not _WILDCARD.search(part), source.parts))
        if pattern := source.parts[len(fixed) :]:
            return cls(Path(os.path.expanduser(Path(*fixed))), pattern)  # noqa: PTH111
        return None

    def would_hold(self, path: Path) -> bool:
        """Whether a file at `path` would be one of these."""
        real, root = path.resolve(), self.folder.resolve()
        if not real.is_relative_to(root):
            return False
        return not self.pattern or _matches(real.relative_to(root).parts, self.pattern)

    def paths(self, leave_out: Collection[Path], on_notice: Callable[[str], object]) -> list[Path]:
        """List the files, in order. Those in `leave_out` are skipped."""
        folder = self.folder
        visible = [
            path
            for path in self._candidates()
            if not is_private(path, folder) and not self._is_leftover(path) and path.is_file()
        ]
        visible.sort(key=lambda path: path.parts)  # Paths themselves ignore case on Windows.
        root, own = folder.resolve(), {path.resolve() for path in leave_out}
        paths = []
        for path in self._not_ignored([p for p in visible if p.resolve() not in own], on_notice):
            if is_private(path.resolve(), root):
                on_notice(
                    f"Skipped {path}: it is a link to a file that is hidden or outside {folder}."
                )
            else:
                paths.append(path)
        return paths

    def rows(
        self,
        columns: Columns,
        reader: InputReader,
        leave_out: Collection[Path],
        on_notice: Callable[[str], object],
    ) -> Iterator[JsonObject]:
        """Yield `file` and `input`. `file` is the path below a folder, or as it was matched."""
        folder = self.folder
        paths = self.paths(leave_out, on_notice)
        if columns.lacking(["file", "input"]):
            if paths and all(path.suffix.lower() == ".xlsx" for path in paths):
                raise UsageError(
                    f"{paths[0]} is a table, but a folder or a pattern makes one row of each file."
                    " Name one table."
                )
            raise columns.missing_error(["file", "input"], str(Path(folder, *self.pattern)))
        with summarizing_losses(reader) as quiet:
            for path in paths:
                name = path if self.pattern else path.relative_to(folder)
                yield _row(path, name.as_posix(), quiet)

    def parquet_parts(self) -> list[Path]:
        """Return the files, if they are all parts of one Parquet table."""
        parts = []
        for path in self._candidates():
            # Spark leaves files such as _SUCCESS beside them.
            names = path.relative_to(self.folder).parts
            is_other = any(name.startswith((".", "_")) for name in names) or self._is_leftover(path)
            if path.is_file() and not is_other:
                if path.suffix.lower() != ".parquet":
                    return []
                parts.append(path)
        return sorted(parts, key=_natural_order)

    def _not_ignored(self, paths: list[Path], on_notice: Callable[[str], object]) -> list[Path]:
        git = GitIgnore(self.folder)
        kept = [path for path in paths if not git.ignores(path)]
        if not kept:
            return paths  # Data is often kept out of git, and whoever names only that wants it.
        if len(kept) < len(paths):
            files = counted(len(paths) - len(kept), "file")
            on_notice(f"Left out {files} that git ignores in {Path(self.folder, *self.pattern)}.")
        return kept

    def _is_leftover(self, path: Path) -> bool:
        """Whether a program left a file behind, and the pattern does not ask for its kind."""
        *folders, name = path.relative_to(self.folder).parts
        if _SYSTEM_FOLDERS.intersection(folders).difference(self.pattern):
            return True
        is_asked_for = self.pattern and _LEFTOVER.fullmatch(self.pattern[-1])
        return bool(_LEFTOVER.fullmatch(name)) and not is_asked_for

    def _candidates(self) -> Iterator[Path]:
        parts = [
            part if part == _ANY_DEPTH else re.sub(r"\*+", "*", part)
            for part in self.pattern or [_ANY_DEPTH]
        ]
        # To pathlib, a pattern that ends in ** matches only folders.
        return self.folder.glob("/".join([*parts, "*"] if parts[-1] == _ANY_DEPTH else parts))


def _row(path: Path, name: str, reader: InputReader) -> RowWithContent:
    try:
        content = read_row_file(path, reader)
    except UsageError as error:
        return RowWithContent({"file": name, "input": ""}, error)
    if isinstance(content, str):
        pictures = files_of(content)
        return RowWithContent(
            {"file": name, "input": str(content)}, Attached(pictures) if pictures else None
        )
    label = content.replace(name="").label
    return RowWithContent({"file": name, "input": label}, Attached((content,), labels=("input",)))


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return not parts
    if pattern[0] == _ANY_DEPTH:
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
