"""Showing how two texts, or two JSON values, differ."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal, NamedTuple

from relaycli.core.digest import canonical_json, invocation_digest
from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.plumbing.text import file_size

_WORD_OR_SPACE = re.compile(r"\s+|\S+")
# Matching is quadratic. Past this, a changed stretch is shown as replaced whole.
_MAX_TOKENS_MATCHED = 2000
_CONTEXT_LENGTH = 40
_CHANGE_LENGTH = 160
_MAX_SEGMENTS = 12

ABSENT = object()


class Segment(NamedTuple):
    """A stretch of text in a diff."""

    change: Literal["same", "removed", "added"]
    text: str


class Difference(NamedTuple):
    """A place at which two JSON values differ. A side that lacks it is `ABSENT`."""

    path: str
    old: object
    new: object


def word_diff(old: str, new: str) -> list[Segment]:
    """Compare two texts word by word."""
    before, after = _WORD_OR_SPACE.findall(old), _WORD_OR_SPACE.findall(new)
    head = _shared_length(before, after)
    tail = _shared_length(before[head:][::-1], after[head:][::-1])
    removed, added = before[head : len(before) - tail], after[head : len(after) - tail]
    segments = [
        Segment("same", "".join(before[:head])),
        *_match(removed, added),
        Segment("same", "".join(before[len(before) - tail :])),
    ]
    return [segment for segment in segments if segment.text]


def _shared_length(first: list[str], second: list[str]) -> int:
    unequal = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unequal, min(len(first), len(second)))


def _match(before: list[str], after: list[str]) -> Iterator[Segment]:
    if max(len(before), len(after)) > _MAX_TOKENS_MATCHED:
        yield from (Segment("removed", "".join(before)), Segment("added", "".join(after)))
        return
    matcher = SequenceMatcher(str.isspace, before, after, autojunk=False)
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        yield Segment("same" if tag == "equal" else "removed", "".join(before[start:end]))
        if tag != "equal":
            yield Segment("added", "".join(after[new_start:new_end]))


def centred_diff(old: str, new: str) -> str:
    """One short line around the changes, in git's notation: `[-removed-]{+added+}`."""
    segments = word_diff(old, new)
    shown = []
    for at, (change, text) in enumerate(segments[:_MAX_SEGMENTS]):
        if change == "same":
            head = _CONTEXT_LENGTH if at > 0 else 0
            tail = _CONTEXT_LENGTH if at < len(segments) - 1 else 0
            shown.append(_shorten(text, head, tail))
        else:
            short = _shorten(text, _CHANGE_LENGTH // 2, _CHANGE_LENGTH // 2)
            shown.append(f"[-{short}-]" if change == "removed" else f"{{+{short}+}}")
    line = "".join(shown) + ("…" if len(segments) > _MAX_SEGMENTS else "")
    return line.replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")


def _shorten(text: str, head: int, tail: int) -> str:
    return text if len(text) <= head + tail + 1 else f"{text[:head]}…{text[len(text) - tail :]}"


def differences(old: object, new: object, path: str = "") -> Iterator[Difference]:
    """The innermost places at which two JSON values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            inner = f"{path}.{name}" if path else name
            yield from differences(old.get(name, ABSENT), new.get(name, ABSENT), inner)
    elif isinstance(old, list) and isinstance(new, list):
        for at, (first, second) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            yield from differences(first, second, f"{path}[{at}]")
    elif old is ABSENT or new is ABSENT or canonical_json(old) != canonical_json(new):
        yield Difference(path, old, new)


def describe(difference: Difference) -> str:
    """Show a difference in one line."""
    path, old, new = difference
    if not (isinstance(old, str) and isinstance(new, str)):
        old, new = ("" if value is ABSENT else json_text(value) for value in (old, new))
    return f"{path}: {centred_diff(without_base64(old), without_base64(new))}"


def without_base64(text: str) -> str:
    """Put the size and a digest in place of each file that a program sent inline."""
    return re.sub(
        r"(?<![\w+/-])[\w+/-]{256,}+=*",
        lambda found: f"[{file_size(len(found[0]) * 3 // 4)}, {invocation_digest(found[0])[-8:]}]",
        text,
        flags=re.ASCII,
    )
