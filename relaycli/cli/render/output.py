"""Writing to stdout and stderr. All but `write` escape control characters."""

import os
from collections.abc import Sequence
from contextlib import suppress

from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.plumbing.text import printable
from relaycli.core.system import streams

STDOUT, STDERR = 1, 2

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def is_terminal(descriptor: int) -> bool:
    """Whether a file descriptor is a terminal."""
    return streams.is_terminal(descriptor)


def styled(text: str, style: str | None, descriptor: int = STDOUT) -> str:
    """Escape a text's control characters, and style it if the terminal takes colour."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if style is None or plain or not text or not is_terminal(descriptor):
        return printable(text)
    return f"\x1b[{_STYLES[style]}m{printable(text)}\x1b[0m"


def write(data: str | bytes, descriptor: int = STDOUT) -> None:
    """Write unbuffered, in UTF-8 whatever the locale. Control characters are not escaped."""
    streams.write_all(descriptor, data if isinstance(data, bytes) else well_formed(data).encode())


def line(text: str = "", style: str | None = None) -> None:
    """Print a line on stdout."""
    write(styled(text, style) + "\n")


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the length of each column's longest cell."""
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def table(rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns. The first row is the heading."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = column_widths(cells)
    for number, row in enumerate(cells):
        text = "  ".join(map(str.ljust, row, widths)).rstrip()
        line(text, None if number else "bold")


def write_stderr(text: str, style: str | None = "dim") -> None:
    """Write to stderr with no newline, ignoring failures."""
    with suppress(OSError):
        write(styled(text, style, STDERR), STDERR)


def note(text: str, style: str | None = "dim") -> None:
    """Print a line on stderr."""
    with suppress(OSError):
        write(styled(text, style, STDERR) + "\n", STDERR)


def warn(text: str) -> None:
    """Print a warning on stderr."""
    note(text, "yellow")


def error(text: str) -> None:
    """Print an error on stderr."""
    write_stderr("relay: ", "red")
    note(text, None)
