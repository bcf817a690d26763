"""Files on Windows, made to behave as they do elsewhere."""

import errno
import msvcrt
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pywintypes
import win32con
import win32event
import win32file
import winerror

from relaycli.core.system.windows.errors import as_os_error

assert sys.platform == "win32"

_SHARE_ALL = win32con.FILE_SHARE_READ | win32con.FILE_SHARE_WRITE | win32con.FILE_SHARE_DELETE
# Nobody else can read a byte that is locked, so a file's lock is on one far past its end.
_PAST_THE_END = 2**62
# A virus scanner or a search index holds a new file for a moment.
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)
_MILLISECONDS_FOR_A_SWAP = 5000

_seeking = threading.Lock()


def open_shared(path: str | Path, flags: int) -> int:
    """Like `os.open`, which would keep others from renaming the file."""
    access = win32con.GENERIC_READ
    if flags & (os.O_WRONLY | os.O_RDWR):
        access |= win32con.GENERIC_WRITE
    creation = win32con.OPEN_ALWAYS if flags & os.O_CREAT else win32con.OPEN_EXISTING
    with as_os_error(path), _no_other_swap():
        handle = win32file.CreateFile(str(path), access, _SHARE_ALL, None, creation, 0, None)
    descriptor = msvcrt.open_osfhandle(handle.Detach(), flags & os.O_APPEND | os.O_NOINHERIT)
    if flags & os.O_TRUNC:
        os.ftruncate(descriptor, 0)
    return descriptor


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Read from a place in a file, and put its position back."""
    with _seeking:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)


def replace(draft: Path, path: Path) -> None:
    """Replace a file, and try again for a while if another program has it."""
    for seconds in _PAUSES:
        with suppress(PermissionError):
            return _replace_once(draft, path)
        time.sleep(seconds)
    return _replace_once(draft, path)


def _replace_once(draft: Path, path: Path) -> None:
    try:
        draft.replace(path)
    except PermissionError:
        if not path.is_file():
            raise
        # An open file cannot be replaced, but it can be renamed.
        with _no_other_swap():
            old = _move_aside(path)
            try:
                draft.rename(path)
            except BaseException:
                old.rename(path)
                raise
        with suppress(OSError):
            _delete(old)


def remove(path: Path) -> None:
    """Remove a file. On some drives one that is open keeps its name, so it first gets another."""
    with suppress(FileNotFoundError):
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        _delete(_move_aside(path))


def is_held_open(path: Path) -> bool:
    """Whether a file is open in a program that does not let others rename it."""
    try:
        win32file.CreateFile(
            str(path), win32con.DELETE, _SHARE_ALL, None, win32con.OPEN_EXISTING, 0, None
        ).Close()
    except pywintypes.error as error:
        return bool(error.winerror == winerror.ERROR_SHARING_VIOLATION)
    return False


def lock(
    descriptor: int, place: int = _PAST_THE_END, *, shared: bool = False, wait: bool = True
) -> None:
    """Lock one byte. Raises `BlockingIOError` if another has it and this is not to wait."""
    flags = 0
    if not shared:
        flags |= win32con.LOCKFILE_EXCLUSIVE_LOCK
    if not wait:
        flags |= win32con.LOCKFILE_FAIL_IMMEDIATELY
    handle = msvcrt.get_osfhandle(descriptor)
    if win32file.GetFileType(handle) != win32file.FILE_TYPE_DISK:
        return  # A pipe or a device has no bytes to lock.
    try:
        with as_os_error():
            win32file.LockFileEx(handle, flags, 1, 0, _at(place))
    except OSError as error:
        if error.winerror == winerror.ERROR_LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, error.strerror) from None
        raise


def unlock(descriptor: int, place: int = _PAST_THE_END) -> None:
    """Unlock one byte, if it is locked."""
    with suppress(pywintypes.error):
        win32file.UnlockFileEx(msvcrt.get_osfhandle(descriptor), 1, 0, _at(place))


def _at(place: int) -> "pywintypes.OVERLAPPEDType":
    position = pywintypes.OVERLAPPED()
    position.OffsetHigh, position.Offset = divmod(place, 2**32)
    return position


def _move_aside(path: Path) -> Path:
    return path.rename(path.with_name(f".{path.name}.{os.urandom(4).hex()}.old"))


def _delete(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError:  # It is read-only.
        path.chmod(stat.S_IWRITE)
        path.unlink()


@contextmanager
def _no_other_swap() -> Iterator[None]:
    """Between a swap's two renames there is no file, and nobody may make a new one in its place."""
    try:
        mutex = win32event.CreateMutex(None, False, "relaycli-swapping-files")
    except pywintypes.error:  # A relay that runs as an administrator has made it.
        mutex = None
    if mutex is None:
        yield
        return
    outcome = win32event.WaitForSingleObject(mutex, _MILLISECONDS_FOR_A_SWAP)
    try:
        yield
    finally:
        if outcome != win32event.WAIT_TIMEOUT:
            win32event.ReleaseMutex(mutex)
