"""Locks on requests, among the processes of one user."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import anyio

from relaycli.core.plumbing.storage import cache_folder
from relaycli.core.system.files import open_shared, try_to_lock_byte, unlock_byte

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
            while not try_to_lock_byte(self._descriptor, place):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with suppress(OSError):
                unlock_byte(self._descriptor, place)


@cache
def _opened(path: Path) -> int:
    """Open the file once and for all: closing any descriptor of it would release every lock."""
    return open_shared(path, os.O_RDWR | os.O_CREAT, 0o600)
