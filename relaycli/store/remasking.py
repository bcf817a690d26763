"""Bringing a cassette's older records under today's masks.

A record may be older than a rule that the user has added, or than a shape of secret. Masking it
once more makes it match today's requests, and takes the value out of the file.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.core.plumbing.storage import replacing
from relaycli.core.redaction import MIN_KEY_LENGTH
from relaycli.store.cassette_file import locked, read_cassette
from relaycli.store.exchange_record import CurrentExchanges, RecordedExchange
from relaycli.store.masks.checks import key_check
from relaycli.store.records import Invocation, Numbering, Record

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


def remask_file(path: Path, remask: Remask) -> int:
    """Replace a cassette by its masked form while writers wait. Return how many records changed."""

    def records() -> Iterator[Record]:
        return (line for line in read_cassette(path) if isinstance(line, Record))

    with locked(path):
        changes = changes_to(records(), remask)
        if not changes:
            return 0
        with replacing(path) as file:
            for record in records():
                line = changes.get(record.offset, json_bytes(record.data))
                if line is not None:
                    file.write(line + b"\n")
    return len(changes)


def numberings(records: Iterable[Record]) -> dict[str, list[Numbering]]:
    """Return the ways in which added masks have numbered each request's records, by its digest."""
    found: dict[str, list[Numbering]] = {}
    for record in records:
        if not isinstance(record, Invocation) or not record.numbering:
            continue
        known = found.setdefault(record.digest, [])
        if record.numbering not in known:
            known.append(record.numbering)
    return found


class KeyTemplate(NamedTuple):
    """A recorded request that had a key with no shape."""

    texts: list[str]
    """The texts around its secrets."""
    checks: list[int | None]
    """The check of each secret. One that was found by its shape has none."""


def key_templates(records: Iterable[Record]) -> list[KeyTemplate]:
    """Return the recorded requests that had a key which only its variable gave away."""
    templates = []
    for record in records:
        if not any(map(_KEY_PLACEHOLDER.fullmatch, record.tags)):
            continue
        text = canonical_json(record.data.get("request"))
        checks = [record.tags.get(name) for name in _KEY_PLACEHOLDER.findall(text)]
        templates.append(KeyTemplate(_KEY_PLACEHOLDER.split(text), checks))
    return templates


def keys_by_template(templates: Iterable[KeyTemplate], request: JsonObject) -> list[str]:
    """Return the keys that a request has where an otherwise equal record had the same ones.

    A key with no shape is known only by its variable, which need not be set on replay.
    """
    text = canonical_json(request)
    for template in templates:
        if keys := _values_between(template, text):
            return keys
    return []


def _values_between(template: KeyTemplate, text: str) -> list[str]:
    first, *others = template.texts
    if not text.startswith(first):
        return []
    keys, start = [], len(first)
    for following, check in zip(others, template.checks, strict=True):
        placeholder = _KEY_PLACEHOLDER.match(text, start)
        end = placeholder.end() if placeholder else text.find(following, start + MIN_KEY_LENGTH)
        if end < 0 or not text.startswith(following, end):
            return []
        if not placeholder:
            if not _KEY.fullmatch(text, start, end) or key_check(text[start:end]) != check:
                return []
            keys.append(text[start:end])
        start = end + len(following)
    return keys if start == len(text) else []
