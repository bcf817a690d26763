"""Measuring and clearing relay's cache folder."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relaycli.core.plumbing.storage import cache_path
from relaycli.core.system.files import read_shared, remove, size_on_disk, try_to_lock
from relaycli.store.cache import cache_root

# Named, so that nothing else is deleted if the cache is a link to a folder that others share.
_PARTS = ("batches", "indexes-v1", "prices", "outputs")


@dataclass(slots=True)
class CacheSize:
    """How many rows have answers, and the bytes that they and the other files take on disk."""

    rows: int = 0
    size: int = 0
    in_use: int = 0
    """Rows that were left alone, since a run is working on them."""


def survey_cache(*, written_before: float = math.inf, delete: bool = False) -> CacheSize:
    """Measure the files that were last written before a Unix time, and perhaps delete them."""
    found, rows = CacheSize(), cache_root()
    for path in _files():
        with suppress(FileNotFoundError):
            status = path.lstat()
            if status.st_mtime >= written_before:
                continue
            if delete and not _delete_unless_locked(path):
                found.in_use += 1
                continue
            found.rows += path.parent.parent == rows and status.st_size > 0
            found.size += size_on_disk(status)
    return found


def _files() -> Iterator[Path]:
    for part in _PARTS:
        for folder, _, names in os.walk(cache_path(part)):
            yield from (Path(folder, name) for name in names)


def _delete_unless_locked(path: Path) -> bool:
    with read_shared(path) as file:
        if is_free := try_to_lock(file.fileno()):
            remove(path)
    return is_free
