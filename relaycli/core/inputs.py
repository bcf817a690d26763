"""Reading the text files that users hand us."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.core.system.files import is_held_open


def text_codec(encoding: str | None) -> str:
    """Return the codec for an encoding's name. UTF-8 may start with a byte order mark."""
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"'{encoding}' is no text encoding; try cp1252 or utf-16") from None
    return "utf-8-sig" if (encoding or "utf-8").lower() in ("utf-8", "utf8") else str(encoding)


def undecodable(name: object, encoding: str | None, line: int | None = None) -> UsageError:
    """Make the error for bytes that are not text. `None` stands for a file that must be UTF-8."""
    advice = Advice.NAME_ENCODING if encoding else "Save it as UTF-8"
    place = ""
    if line:
        place = (
            f"\nThe first invalid byte is on line {line:,}. If only a part is in another"
            " encoding, as in a diff, `iconv -c -futf8 -tutf8` leaves out such bytes."
        )
    return UsageError(
        advised(f"{name} is not {(encoding or 'utf-8').upper()} text. ", advice, ".", place)
    )


def unreadable(name: object, error: OSError) -> UsageError:
    """Make the error for a file that cannot be opened or read."""
    if isinstance(error, PermissionError) and error.filename and is_held_open(error.filename):
        return UsageError(f"Cannot read {name}: another program has it open. Close it there.")
    return UsageError(f"Cannot read {name}: {error.strerror or error}")


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a file for the block. Raise `UsageError` if it cannot be opened or read."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise unreadable(path, error) from None


def read_stream(
    stream: BinaryIO, name: object, encoding: str | None = None, limit: int = MAX_INPUT_BYTES
) -> str:
    """Read a binary stream as text. Raise `UsageError` if it is past `limit` or not text."""
    return decoded(read_bytes(stream, name, limit), name, encoding)


def read_bytes(stream: BinaryIO, name: object, limit: int = MAX_INPUT_BYTES) -> bytes:
    """Read a binary stream. Raise `UsageError` if it is past `limit`."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{name} is past the limit of {in_mib(limit)}")
    return data


def decoded(data: bytes, name: object, encoding: str | None) -> str:
    """Decode a file's bytes. Raise `UsageError` if they are not text."""
    try:
        return data.decode(text_codec(encoding))
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise undecodable(name, encoding, line) from None


def read_file(path: Path, encoding: str | None = None, limit: int = MAX_INPUT_BYTES) -> str:
    """Read a file as text. Raise `UsageError` if it is unreadable, past `limit` or not text."""
    with opened(path) as file:
        return read_stream(file, path, encoding, limit)
