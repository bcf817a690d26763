"""Bringing a cassette's older records under today's masks.

A record may be older than a rule that the user has added, or than a shape of secret. Masking it
once more makes it match today's requests, and takes the value out of the file.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.core.plumbing.storage import replacing
from relaycli.core.redaction import MIN_KEY_LENGTH
from relaycli.store.cassette_file import locked, read_cassette
from relaycli.store.exchange_record import CurrentExchanges, RecordedExchange
from relaycli.store.records import Record

Remask = Callable[[Record], JsonObject | None]
"""Returns a record as today's masks would store it, or `None` if it stays as it is."""

Changes = dict[int, bytes | None]
"""The new line for each record that changes, by its offset. `None` drops the record."""

_KEY_PLACEHOLDER = re.compile(r"<key-\d+>")
_KEY = re.compile(rf'[^\s"\\<>]{{{MIN_KEY_LENGTH},}}')


def changes_to(records: Iterable[Record], remask: Remask) -> Changes:
    """Mask the records once more. One that was edited by hand is left for its reader to report."""
    changes: Changes = {}
    current: CurrentExchanges[int] = CurrentExchanges()
    moved: dict[int, RecordedExchange] = {}
    for record in records:
        if isinstance(record, RecordedExchange):
            current.add(record, record.offset)
        data = remask(record)
        if data is None or record.fault():
            continue
        changes[record.offset] = json_bytes(data)
        if isinstance(record, RecordedExchange):
            masked = RecordedExchange(data)
            if masked.match_key != record.match_key:
                moved[record.offset] = masked
    return changes | _renumbered(moved, set(current))


def _renumbered(moved: dict[int, RecordedExchange], current: set[int]) -> Changes:
    """Exchanges that a mask has made equal replay in the order in which they were recorded."""
    changes: Changes = {}
    counts: Counter[str] = Counter()
    for offset, record in moved.items():
        if offset not in current:
            changes[offset] = None
            continue
        own = record.data["relay"] | {"occurrence": counts[record.match_key]}
        changes[offset] = json_bytes(record.data | {"relay": own})
        counts[record.match_key] += 1
    return changes


def remask_file(path: Path, remask: Remask) -> None:
    """Replace a cassette by its masked form, if that differs. Writers wait meanwhile."""

    def records() -> Iterator[Record]:
        return (line for line in read_cassette(path) if isinstance(line, Record))

    with locked(path):
        changes = changes_to(records(), remask)
        if not changes:
            return
        with replacing(path) as file:
            for record in records():
                line = changes.get(record.offset, json_bytes(record.data))
                if line is not None:
                    file.write(line + b"\n")


def key_templates(records: Iterable[Record]) -> list[list[str]]:
    """Return each recorded request that had a key, as the texts around its keys."""
    requests = {canonical_json(record.data.get("request")) for record in records}
    return [_KEY_PLACEHOLDER.split(text) for text in sorted(requests) if "<key-" in text]


def keys_by_template(templates: Iterable[list[str]], request: JsonObject) -> list[str]:
    """Return the values that a request has where an otherwise equal record had a key.

    A key with no shape is known only by its variable, which need not be set on replay.
    """
    text = canonical_json(request)
    for template in templates:
        if keys := _values_between(template, text):
            return keys
    return []


def _values_between(template: list[str], text: str) -> list[str]:
    first, *others = template
    if not text.startswith(first):
        return []
    keys, start = [], len(first)
    for following in others:
        placeholder = _KEY_PLACEHOLDER.match(text, start)
        end = placeholder.end() if placeholder else text.find(following, start + MIN_KEY_LENGTH)
        if end < 0 or not text.startswith(following, end):
            return []
        if not placeholder:
            if not _KEY.fullmatch(text, start, end):
                return []
            keys.append(text[start:end])
        start = end + len(following)
    return keys if start == len(text) else []
