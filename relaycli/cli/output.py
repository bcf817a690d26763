"""Writing to stdout and stderr. Whatever a model or a file says stays text on a terminal."""

import os
import re
import select
from collections.abc import Sequence
from contextlib import suppress

from relaycli.plumbing.jsontext import json_bytes, well_formed

STDOUT, STDERR = 1, 2

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# JSON may hold these raw, but terminals obey some, and many readers split lines at the others.
_UNSAFE_IN_JSON = re.compile(r"[\x80-\x9f\u2028-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor)


def printable(text: str) -> str:
    """The text with its control characters spelled out."""
    spelled = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return well_formed(spelled)


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def styled(text: str, style: str | None, descriptor: int = STDOUT) -> str:
    """Printable text, in `style` if it is for a terminal that wants colour."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if style is None or plain or not text or not is_terminal(descriptor):
        return printable(text)
    return f"\x1b[{_STYLES[style]}m{printable(text)}\x1b[0m"


def write(data: str | bytes, descriptor: int = STDOUT) -> None:
    """Write as it is, in UTF-8 whatever the locale, with no buffer left to flush at exit."""
    rest = memoryview(data if isinstance(data, bytes) else well_formed(data).encode())
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Node.js leaves the pipes that it shares non-blocking.
            select.select([], [descriptor], [])


def line(text: str = "", style: str | None = None) -> None:
    write(styled(text, style) + "\n")


def json_line(value: object) -> bytes:
    data = json_bytes(value) + b"\n"
    if data.isascii():
        return data
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()


def table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns, under the first row as their heading."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        text = "  ".join(map(str.ljust, row, widths)).rstrip()
        line(text, None if number else "bold")


def aside(text: str, style: str | None = "dim") -> None:
    """Write to stderr, which is not worth failing for."""
    with suppress(OSError):
        write(styled(text, style, STDERR), STDERR)


def note(text: str, style: str | None = "dim") -> None:
    aside(text, style)
    aside("\n")


def warn(text: str) -> None:
    note(text, "yellow")


def error(text: str) -> None:
    aside("relay: ", "red")
    note(text, None)
