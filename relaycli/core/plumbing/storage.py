"""Where relay keeps the user's files, and how it replaces one without risking the old."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from relaycli.core.system import files
from relaycli.core.system.folders import user_folder


def config_folder() -> Path:
    """Return the folder of the user's own `relay.yaml`."""
    return user_folder("config")


def data_path(name: str) -> Path:
    """Return where `data_folder` would be, without creating it."""
    return user_folder("data") / name


def data_folder(name: str) -> Path:
    """Create and return a private folder for files that must be kept."""
    return _private(data_path(name))


def cache_path(name: str) -> Path:
    """Return where `cache_folder` would be, without creating it."""
    return user_folder("cache") / name


def cache_folder(name: str) -> Path:
    """Create and return a private folder for files that can be made again."""
    return _private(cache_path(name))


def _private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write a new version of `path`, which replaces the old one atomically if the block succeeds.

    A file that exists keeps its permissions, and a link to it stays a link.
    """
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        files.replace(draft, path)
    finally:
        files.remove(draft)


def is_private(path: Path, folder: Path) -> bool:
    """Whether a path is outside `folder`, or hidden within it, as `.env` and `.git` are."""
    if not path.is_relative_to(folder):
        return True
    return any(part.startswith(".") for part in path.relative_to(folder).parts)
