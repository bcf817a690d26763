"""pywin32's errors, as the ones that the rest of Python raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pywintypes


@contextmanager
def as_os_error(path: str | Path | None = None) -> Iterator[None]:
    """Raise the `OSError` for a call that fails in the block, such as `FileNotFoundError`."""
    try:
        yield
    except pywintypes.error as error:
        name = str(path) if path else None
        raise OSError(0, error.strerror.rstrip("."), name, error.winerror) from None
