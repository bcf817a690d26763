"""Files that several processes use at once: opening, locking, replacing and removing them.

Windows lets nobody replace or remove a file that is open, unless it came from `open_shared`.
"""

import errno
import os
import sys
from io import BufferedRandom
from pathlib import Path
from typing import Any, BinaryIO, cast

if sys.platform == "win32":
    from relaycli.core.system.windows import files as windows
else:
    import fcntl

_BLOCK_BYTES = 512


def open_shared(path: str | Path, flags: int, mode: int = 0o666) -> int:
    """Like `os.open`, for bytes. Others may replace or remove the file while it is open."""
    if sys.platform == "win32":
        return windows.open_shared(path, flags)
    return os.open(path, flags, mode)


def read_shared(path: Path) -> BinaryIO:
    """Open a file for reading. Others may replace or remove it meanwhile."""
    return open(path, "rb", opener=open_shared)


def temporary_file() -> BufferedRandom:
    """Open a new file that is gone once it is closed."""
    import tempfile

    file: Any = tempfile.TemporaryFile()  # noqa: SIM115 (On Windows it has a wrapper.)
    return cast(BufferedRandom, file)


def is_at(descriptor: int, path: Path) -> bool:
    """Whether an open file is still the one at `path`, and has not been replaced or removed."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Read from a place in a file, and leave the file's position alone."""
    if sys.platform == "win32":
        return windows.read_at(descriptor, size, offset)
    return os.pread(descriptor, size, offset)


def replace(draft: Path, path: Path) -> None:
    """Give a closed file the name of another. Whoever has the old one open goes on reading it."""
    if sys.platform == "win32":
        windows.replace(draft, path)
    else:
        draft.replace(path)


def remove(path: Path) -> None:
    """Remove a file, if it is there. Its name is free at once, even if the file is open."""
    if sys.platform == "win32":
        windows.remove(path)
    else:
        path.unlink(missing_ok=True)


def is_held_open(path: Path) -> bool:
    """Whether a program keeps others from replacing a file, as Excel does on Windows."""
    if sys.platform == "win32":
        return windows.is_held_open(path)
    return False


def lock(descriptor: int, *, shared: bool = False) -> None:
    """Wait for the lock of an open file. It lasts until `unlock`, or until the file is closed.

    It keeps others only from locking, not from reading or writing.
    """
    if sys.platform == "win32":
        windows.lock(descriptor, shared=shared)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def try_to_lock(descriptor: int) -> bool:
    """Take an open file's lock, unless another has it."""
    try:
        if sys.platform == "win32":
            windows.lock(descriptor, wait=False)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    """Give up an open file's lock."""
    if sys.platform == "win32":
        windows.unlock(descriptor)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def try_to_lock_byte(descriptor: int, place: int) -> bool:
    """Take one byte of an empty file as a lock, unless another process has it."""
    try:
        if sys.platform == "win32":
            windows.lock(descriptor, place, wait=False)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def unlock_byte(descriptor: int, place: int) -> None:
    """Give up the lock on one byte."""
    if sys.platform == "win32":
        windows.unlock(descriptor, place)
    else:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, place)


def size_on_disk(status: os.stat_result) -> int:
    """Return the bytes that a file takes up, where the system tells, and otherwise its length."""
    if sys.platform == "win32":
        return status.st_size
    return status.st_blocks * _BLOCK_BYTES


def change_stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return what changes when a file is written or replaced.

    No program can set a ctime back, but on Windows that is the time of the file's creation.
    """
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
