"""One row's file in the batch cache: a small cassette, locked while the row is worked on."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from relaycli.core.errors import CassetteError
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.system import files
from relaycli.store.cassette_file import parse_line
from relaycli.store.kinds import shape_fault, typed_record
from relaycli.store.records import Record

_POLL_SECONDS = 0.02


def sound_records(data: bytes) -> Iterator[Record]:
    """Read a file's records. A damaged line costs only what it held."""
    for line in data.split(b"\n"):
        with suppress(ValueError):
            if line and not shape_fault(parsed := parse_line(line)):
                yield typed_record(parsed, 0, 0)


class RowFile:
    """Holds its descriptor open, so that a paid reply can be written when no other is to be had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = self._open()
        self.content = b""

    def try_to_lock(self) -> bool:
        """Take the file for this process and read it, unless another has it."""
        if not files.try_to_lock(self._descriptor):
            return False
        if not files.is_at(self._descriptor, self.path):
            self._reopen()
            return self.try_to_lock()
        size = os.fstat(self._descriptor).st_size
        self.content = files.read_at(self._descriptor, size, 0) if size else b""
        return True

    def append(self, data: JsonObject) -> None:
        start = b"" if self.content[-1:] in (b"", b"\n") else b"\n"
        unwritten = start + json_bytes(data) + b"\n"
        self.content += unwritten
        try:
            if not files.is_at(self._descriptor, self.path):  # The cache has been deleted.
                self._reopen()
                unwritten = self.content
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        except OSError as error:
            raise CassetteError(
                f"Cannot write to the cache {self.path}: {error.strerror}"
            ) from None

    def rewrite(self, lines: Sequence[JsonObject]) -> None:
        """Replace the locked file with these lines, or remove it if there are none."""
        if not lines:
            files.remove(self.path)
            return
        draft = self.path.with_suffix(".tmp")
        draft.touch(0o600)
        draft.write_bytes(b"".join(json_bytes(line) + b"\n" for line in lines))
        files.replace(draft, self.path)

    def close(self) -> None:
        os.close(self._descriptor)

    def _reopen(self) -> None:
        old, self._descriptor = self._descriptor, self._open()
        os.close(old)

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        with suppress(FileNotFoundError):
            return files.open_shared(self.path, flags, 0o600)
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return files.open_shared(self.path, flags, 0o600)


@asynccontextmanager
async def claimed(path: Path, options: ModelInvocationOptions) -> AsyncIterator[RowFile]:
    """Wait until no other run is working on this row, and keep others from it for the block."""
    file, is_locked = RowFile(path), False
    try:
        while not (is_locked := file.try_to_lock()):
            await options.pause(_POLL_SECONDS)
        yield file
    finally:
        if is_locked and not file.content:
            with suppress(OSError):
                files.remove(path)
        file.close()
