"""The edits between two requests: to prompts, tools and settings, but not to model replies."""

import re
from collections.abc import Iterator
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.review.calls import RecordedCall
from relaycli.store.diff import ABSENT, differences, word_diff


class WordEdit(NamedTuple):
    """Words that were replaced. Either side may be empty."""

    old: str
    new: str


def edits_between(old: RecordedCall, new: RecordedCall) -> dict[WordEdit, str]:
    """Return each edit, with where it is and the words that lead up to it."""
    found: dict[WordEdit, str] = {}
    for path, before, after in differences(_authored(old), _authored(new)):
        place = re.sub(r"\[\d+\]", "", path)
        if place in ("system", "user") or path.endswith("description"):
            texts = (each if isinstance(each, str) else "" for each in (before, after))
            for edit, lead in _word_edits(*texts):
                found.setdefault(edit, f"{place}: …{lead[-40:]}" if lead else place)
        else:
            sides = ("" if v is ABSENT else f"{place} {json_text(v)}" for v in (before, after))
            found[WordEdit(*sides)] = "settings"
    return found


def _authored(call: RecordedCall) -> JsonObject:
    """The parts of a request that a program's author wrote."""
    request = call.request()
    settings = request.replace(messages=[], tools=None).to_json()
    return {
        **{
            role: [message.shown for message in request.messages if message.role == role]
            for role in ("system", "user")
        },
        "tools": {tool.name: tool.to_json() for tool in request.tools or ()},
        "model": call.record.result_json.get("model"),
        **settings.pop("sampling", {}),
        **settings,
    }


def _word_edits(old: str, new: str) -> Iterator[tuple[WordEdit, str]]:
    segments, lead = word_diff(old, new), ""
    # Changes with only a space between them are one edit.
    for is_kept, group in groupby(segments, lambda s: s.change == "same" and not s.text.isspace()):
        run = list(group)
        before = "".join(text for change, text in run if change != "added")
        after = "".join(text for change, text in run if change != "removed")
        if is_kept:
            lead = before
        elif before != after:
            yield _trimmed_edit(before, after), lead.strip()


def _trimmed_edit(old: str, new: str) -> WordEdit:
    """Drop the punctuation and spaces that both sides start or end with."""
    start = _shared_punctuation(old, new)
    old, new = old[start:], new[start:]
    if end := _shared_punctuation(old[::-1], new[::-1]):
        old, new = old[:-end], new[:-end]
    return WordEdit(old.strip(), new.strip()) if old.strip() != new.strip() else WordEdit(old, new)


def _shared_punctuation(first: str, second: str) -> int:
    shared = commonprefix([first, second])  # noqa: RUF071
    return len(shared) - len(re.sub(r"^\W+", "", shared))
