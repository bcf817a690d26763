"""Giving back the memory that loading a model leaves behind, on Linux.

mistralrs copies the weights out of a mapped file, and never unmaps it. It then warms up, which
makes a second copy in the layout that the processor multiplies fastest. To keep the peak at two
copies, the file's pages must go between these steps.
"""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform == "linux":
    import fcntl

    _LIBC = ctypes.CDLL(None)

    @contextmanager
    def releasing_memory(folder: str) -> Iterator[None]:
        """Release mapped files when the engine reads from `folder`, and again at the end.

        The engine reads its template after the weights and before it warms up. It holds the
        interpreter's lock all the while, so no thread can step in, nor a handler of Python's own.
        A handler that C calls can. That is safe only since the signal comes at a known point, as
        the main thread's read returns, so nothing else may read from the folder.
        """
        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: _release_mapped_files())
        with ExitStack() as undo:
            _LIBC.signal(signal.SIGIO, handler)
            undo.callback(signal.signal, signal.SIGIO, signal.SIG_IGN)
            watched = os.open(folder, os.O_RDONLY)
            undo.callback(os.close, watched)
            with suppress(OSError):  # Some sandboxes cannot watch a folder.
                fcntl.fcntl(watched, fcntl.F_NOTIFY, fcntl.DN_ACCESS | fcntl.DN_MULTISHOT)
            yield
        _release_mapped_files()
        if hasattr(_LIBC, "malloc_trim"):
            _LIBC.malloc_trim(0)

    def _release_mapped_files() -> None:
        """Nothing is lost: a page that is needed after all is read from its file again."""
        with suppress(OSError):
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, permissions = line.split()[:2]
                is_shared = permissions.endswith(b"s")
                if is_shared and b"w" not in permissions:
                    start, end = (int(each, 16) for each in addresses.split(b"-"))
                    size = ctypes.c_size_t(end - start)
                    _LIBC.madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)

else:

    @contextmanager
    def releasing_memory(folder: str) -> Iterator[None]:
        """Do nothing."""
        yield
