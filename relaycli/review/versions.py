"""Finding the cassettes under a path, as they are now or as git has them."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.system.programs import startable

_EMPTY_FILE = Path(os.devnull)
_SKIPPED_FOLDERS = "node_modules", "site-packages"


class Versions(NamedTuple):
    """One cassette, before and after. A side that lacks it has an empty file."""

    name: str
    old: Path
    new: Path


def cassettes_in(paths: Iterable[Path]) -> list[Path]:
    """Expand each folder to the cassettes in it, at any depth. Other files in it are left out."""
    found: list[Path] = []
    for path in paths:
        inner = sorted(_walk(path)) if path.is_dir() else [path]
        if not inner:
            raise UsageError(f"{path} contains no cassette")
        found += inner
    return found


def pair_files(old: Path, new: Path, name: Path | None = None) -> list[Versions]:
    """Pair two files, or the cassettes of two folders by their path."""
    if not (old.is_dir() or new.is_dir()):
        return [Versions(str(name or new), old, new)]
    if other := next((path for path in (old, new) if not path.is_dir()), None):
        raise UsageError(f"{other} is no folder. Give two files, or two folders.")
    before, after = ({p.relative_to(each): p for p in _walk(each)} for each in (old, new))
    if not (before or after):
        raise UsageError(f"{name or new} contains no cassette")
    return [
        Versions(path.as_posix(), before.get(path, _EMPTY_FILE), after.get(path, _EMPTY_FILE))
        for path in sorted(before.keys() | after.keys())
    ]


def pair_with_git(revision: str, path: Path, scratch: Path) -> list[Versions]:
    """Pair the cassettes at `path` with those of a revision, which are written to `scratch`."""
    given, path = path, path.resolve()
    folder = next(each for each in (path, *path.parents) if each.is_dir())
    inner = path.relative_to(folder).as_posix()
    for entry in _git(folder, "ls-tree", "-rz", "--end-of-options", revision, inner).split(b"\0"):
        facts, _, name = os.fsdecode(entry).partition("\t")
        if " blob " in facts and (name == inner or name.endswith(".jsonl")):
            copy = scratch / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_git(folder, "cat-file", "blob", facts.split()[2]))
    old = scratch / inner
    if not (old.exists() or path.exists()):
        raise UsageError(f"There is no {given}, here or in {revision}")
    if old.is_dir() and not path.exists():
        return [Versions(p.relative_to(old).as_posix(), p, _EMPTY_FILE) for p in sorted(_walk(old))]
    return pair_files(
        old if old.exists() else _EMPTY_FILE, path if path.exists() else _EMPTY_FILE, given
    )


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(
            startable(["git", "-C", str(folder), *arguments]), capture_output=True
        )
    except OSError as error:
        raise UsageError(f"Cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"git: {os.fsdecode(done.stderr).strip().removeprefix('fatal: ')}")
    return done.stdout


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if not (each[0] == "." or each in _SKIPPED_FOLDERS)]
        paths = (Path(parent, name) for name in names if name.endswith(".jsonl"))
        yield from (path for path in paths if path.is_file() and _is_cassette(path))


def _is_cassette(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"schemaVersion"' in file.read(4096)
