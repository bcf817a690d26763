"""Where relay keeps the user's files, and how it replaces one without risking the old."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def config_folder() -> Path:
    """Return the folder of the user's own `relay.yaml`."""
    return platformdirs.user_config_path("relay")


def data_path(name: str) -> Path:
    """Return where `data_folder` would be, without creating it."""
    return platformdirs.user_data_path("relay") / name


def data_folder(name: str) -> Path:
    """Create and return a private folder for files that must be kept."""
    return _private(data_path(name))


def cache_path(name: str) -> Path:
    """Return where `cache_folder` would be, without creating it."""
    return platformdirs.user_cache_path("relay") / name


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
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def try_to_lock(descriptor: int) -> bool:
    """Take an open file for this process until it is closed, unless another has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_private(path: Path, folder: Path) -> bool:
    """Whether a path is outside `folder`, or hidden within it, as `.env` and `.git` are."""
    if not path.is_relative_to(folder):
        return True
    return any(part.startswith(".") for part in path.relative_to(folder).parts)
