"""Output files, checked up front and replaced atomically on commit."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

from relaycli.core.errors import RelayError, UsageError
from relaycli.core.plumbing.storage import cache_folder, cache_path, replacing
from relaycli.core.system.files import is_held_open, temporary_file

_IS_OPEN = "is open in another program, such as Excel"


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # One does not exist yet.
        return os.path.realpath(first) == os.path.realpath(second)


def _is_cassette(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"schemaVersion"' in file.read(32)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def refuse_overlap(written: Path, others: Iterable[Path | None]) -> None:
    """Raise `UsageError` if `written` is the same file as any of `others`."""
    if any(other and _is_same_file(written, other) for other in others):
        raise UsageError(f"{written} is also an input of this command; write to another file")


class Destination:
    """Collects output in a temporary file. What is at `path` stays until `commit`."""

    def __init__(self, path: Path, inputs: Iterable[Path | None]) -> None:
        self.path = path
        self.is_device = path.exists() and not path.is_file()
        if not self.is_device:
            refuse_overlap(path, inputs)
        if _is_cassette(path):
            raise UsageError(
                f"{path} is a cassette, which this would replace; write to another file"
            )
        folder = path.resolve().parent
        if path.is_dir() or not (self.is_device or os.access(folder, os.W_OK | os.X_OK)):
            reason = "it is a folder" if path.is_dir() else "its folder is missing or read-only"
            raise UsageError(f"Cannot write {path}: {reason}")
        if self.would_replace and is_held_open(path):
            raise UsageError(f"{path} {_IS_OPEN}. Close it, or write to another file.")
        self.draft = temporary_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.draft.close()

    @property
    def would_replace(self) -> bool:
        return self.path.is_file()

    def write(self, data: bytes) -> None:
        self.draft.write(data)

    @property
    def is_edited(self) -> bool:
        """Whether the file at `path` differs both from the draft and from what relay last wrote."""
        with suppress(OSError):
            if not (self.would_replace and self.path.stat().st_size):
                return False
            self.draft.seek(0)
            found = _digest(self.path)
            return (
                found != hashlib.file_digest(self.draft, "sha256").digest()
                and found != self.checksum_path.read_bytes()
            )
        return True

    def record_checksum(self) -> None:
        """Store the file's checksum, so that it is replaced with no backup unless it is edited."""
        with suppress(OSError):
            if self.would_replace:
                cache_folder("outputs")
                self.checksum_path.write_bytes(_digest(self.path))

    @property
    def checksum_path(self) -> Path:
        """Where the cache has the checksum of what relay last wrote at `path`."""
        return cache_path("outputs") / hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:32]

    def back_up(self) -> Path:
        """Copy what is at `path` to a new file beside it."""
        backup = self._free_name("backup")
        shutil.copyfile(self.path, backup)
        shutil.copystat(self.path, backup)
        return backup

    def commit(self) -> None:
        """Put the output in place or, if a program has opened the file meanwhile, beside it."""
        try:
            self._write_to(self.path)
        except PermissionError:
            if not is_held_open(self.path):
                raise
            beside = self._free_name("new")
            self._write_to(beside)
            raise RelayError(f"{self.path} {_IS_OPEN}, so the output is in {beside}.") from None

    def _write_to(self, path: Path) -> None:
        self.draft.seek(0)
        with path.open("wb") if self.is_device else replacing(path) as file:
            shutil.copyfileobj(self.draft, file)

    def _free_name(self, kind: str) -> Path:
        names = (self.path.with_stem(f"{self.path.stem}.{kind}-{number}") for number in count(1))
        return next(name for name in names if not os.path.lexists(name))
