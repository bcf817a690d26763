"""Writing to stdout and stderr. Whatever a model or a file says stays text on a terminal."""

import os
import select
from collections.abc import Sequence
from contextlib import suppress

from relaycli.plumbing.jsontext import well_formed
from relaycli.plumbing.text import printable

STDOUT, STDERR = 1, 2

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def is_terminal(descriptor: int) -> bool:
    """Whether a file descriptor is a terminal."""
    return os.isatty(descriptor)


def styled(text: str, style: str | None, descriptor: int = STDOUT) -> str:
    """Printable text, in `style` if it is for a terminal that wants colour."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if style is None or plain or not text or not is_terminal(descriptor):
        return printable(text)
    return f"\x1b[{_STYLES[style]}m{printable(text)}\x1b[0m"


def write(data: str | bytes, descriptor: int = STDOUT) -> None:
    """Write unbuffered, in UTF-8 whatever the locale. Control characters are not escaped."""
    rest = memoryview(data if isinstance(data, bytes) else well_formed(data).encode())
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Node.js leaves the pipes that it shares non-blocking.
            select.select([], [descriptor], [])


def line(text: str = "", style: str | None = None) -> None:
    """Print a line on stdout."""
    write(styled(text, style) + "\n")


def table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns, under the first row as their heading."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        text = "  ".join(map(str.ljust, row, widths)).rstrip()
        line(text, None if number else "bold")


def aside(text: str, style: str | None = "dim") -> None:
    """Write to stderr, ignoring failures."""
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
    aside("relay: ", "red")
    note(text, None)
