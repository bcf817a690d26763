"""Which files git ignores. git itself is asked, so that all its rules and settings count."""

import os
import subprocess
import tempfile
from pathlib import Path

from relaycli.core.errors import UsageError
from relaycli.core.system.programs import startable

# A repository's settings may name a monitor, which git would run.
_GIT = ("git", "-c", "core.fsmonitor=false")
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


class GitIgnore:
    """The ignored files below a folder, in whichever repositories they lie."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[Path, frozenset[Path] | None] = {}

    def ignores(self, path: Path) -> bool:
        """Whether git ignores a file below the root. Raises `UsageError`."""
        ignored = self._ignored_in(path.parent)
        return ignored is not None and (path in ignored or path.parent in ignored)

    def _ignored_in(self, folder: Path) -> frozenset[Path] | None:
        """Return a list that covers a folder's files, or `None` if no rules apply to them."""
        if folder not in self._folders:
            self._folders[folder] = self._look_up(folder)
        return self._folders[folder]

    def _look_up(self, folder: Path) -> frozenset[Path] | None:
        if folder == self._root:
            inherited = None
            places = [folder, *folder.resolve().parents]
        else:
            inherited = self._ignored_in(folder.parent)
            places = [folder]
        if inherited and (folder in inherited or folder.parent in inherited):
            return frozenset([folder])
        is_repository = any(os.path.lexists(place / ".git") for place in places)
        has_own_rules = inherited is None and os.path.lexists(folder / ".gitignore")
        if is_repository or has_own_rules:
            return _ask_git(folder)
        return inherited


def _ask_git(folder: Path) -> frozenset[Path] | None:
    try:
        listing = _git(folder, *_LIST_IGNORED)
        if listing.returncode or listing.stdout == b"./\0":
            # It is in no repository that git opens, or is wanted although its repository ignores
            # it. Its own rules still count.
            with tempfile.TemporaryDirectory() as empty:
                _git(Path(empty), "init", "--bare")
                listing = _git(folder, f"--git-dir={empty}", "--work-tree=.", *_LIST_IGNORED)
    except FileNotFoundError:
        if not os.path.lexists(folder / ".gitignore"):
            return None
        raise UsageError(
            f"{folder / '.gitignore'} says which files to leave out, and it takes git to read it. "
            "Install git, or name the files."
        ) from None
    if listing.returncode:
        cause = listing.stderr.decode(errors="replace").strip()
        raise UsageError(f"git cannot tell which files it ignores in {folder}: {cause}")
    return frozenset(folder / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name)


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    # In a git hook these name the hook's repository, which need not be this folder's.
    own_repository = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in own_repository}
    return subprocess.run(
        startable([*_GIT, *arguments]),
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
