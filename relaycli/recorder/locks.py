"""Locks on requests, among the processes of one user."""

import fcntl
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import anyio

from relaycli.core.plumbing.storage import cache_folder

_POLL_SECONDS = 0.02


class ProcessLocks:
    """The locks on one cassette's requests. Each is a byte of a file in the cache, if any."""

    def __init__(self, cassette: Path) -> None:
        self._cassette = cassette.resolve()
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = _opened(cache_folder("locks") / "requests")

    @asynccontextmanager
    async def hold(self, key: str) -> AsyncIterator[None]:
        """Wait until no other process holds this request's lock, and hold it for the block."""
        if self._descriptor is None:
            yield
            return
        digest = hashlib.sha256(f"{self._cassette} {key}".encode(errors="replace")).digest()
        place = int.from_bytes(digest[:7])
        with suppress(OSError):
            while not _try_to_lock(self._descriptor, place):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, place)


@cache
def _opened(path: Path) -> int:
    """Open the file once and for all: closing any descriptor of it would release every lock."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _try_to_lock(descriptor: int, place: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
    except (BlockingIOError, PermissionError):
        return False
    return True
