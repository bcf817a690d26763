"""Text for people to read."""

import re
from datetime import UTC, datetime

from relaycli.core.plumbing.jsontext import well_formed

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape the control characters in a text, so that a terminal shows them and obeys none."""
    spelled = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return well_formed(spelled)


def is_phrase(text: str) -> bool:
    """Whether a text is more than a word. In Chinese or Japanese, only punctuation shows that."""
    return re.search(r"[\s\u3001\u3002\uff01\uff0c\uff1f]", text) is not None


def one_line(text: str, width: int) -> str:
    """Collapse a text's white space, and cut it to `width` characters."""
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def counted(number: int, noun: str) -> str:
    """Write a number and a noun, as in "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def file_size(size: int) -> str:
    """Write a number of bytes as a file manager would."""
    if size < 999_500:
        return f"{max(round(size / 1000), 1)} kB"
    return f"{size / 1e6:.1f} MB" if size < 999_950_000 else f"{size / 1e9:.1f} GB"


def timestamp(seconds: float) -> str:
    """Write a Unix time in ISO 8601, in UTC and to the millisecond."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
