"""Reading a CLI's JSON output without assuming its shape."""

from collections.abc import Iterator
from typing import Any

from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.types import ModelUsage


class CliEvent:
    """A JSON value whose missing or mistyped parts read as empty."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "CliEvent":
        return CliEvent(self.value.get(key) if isinstance(self.value, dict) else None)

    def __iter__(self) -> Iterator["CliEvent"]:
        return map(CliEvent, self.value if isinstance(self.value, list) else ())

    @property
    def type(self) -> str:
        return self["type"].text

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def count(self) -> int | None:
        return self.value if type(self.value) is int and 0 <= self.value < 2**53 else None

    @property
    def amount(self) -> float | None:
        return self.value if isinstance(self.value, float) else self.count


def read_events(stdout: str) -> list[CliEvent]:
    """The objects of one JSON document, or of JSON Lines. Other lines are skipped."""
    if "{" not in stdout:
        return []
    try:
        document = CliEvent(parse_json(stdout))
    except ValueError:
        # Not splitlines(): a string may hold a raw U+2028.
        lines = stdout.split("\n")
        return [event for line in lines for event in read_events(line)] if lines[1:] else []
    return [document] if isinstance(document.value, dict) else list(document)


def read_usage(usage: CliEvent, cache_read: str, cache_write: str) -> ModelUsage:
    """Read token counts, given the CLI's names for those of the cache."""
    sent, received = usage["input_tokens"].count, usage["output_tokens"].count
    return ModelUsage(
        input_tokens=sent,
        output_tokens=received,
        total_tokens=total(sent, received),
        cache_read_tokens=usage[cache_read].count,
        cache_write_tokens=usage[cache_write].count,
    )


def total(*counts: int | None) -> int | None:
    """Add up the counts that are known. Return `None` if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
