"""The calls of a saved chat, for `/save`.

Each call sends the whole history again, so a plain cassette would grow with the square of a chat's
length. Here a message or a list of tools is written once, and later calls name it by its number.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.store.cassette import Cassette
from relaycli.store.records import SCHEMA_VERSION
from relaycli.store.verify import valid_records

_KIND = "packed-call"


class CallLog(Cassette):
    """A write-only cassette that stores each message once. One process writes it at a time."""

    def append(self, data: JsonObject) -> None:
        if "requestDigest" not in data:
            super().append(data)
            return
        request = data["request"]
        pieces = [request.get("tools"), *request["messages"]]
        keys = list(_keys(pieces))
        known = self._numbers
        new = {key: piece for key, piece in zip(keys, pieces, strict=True) if key not in known}
        numbers = known | {key: number for number, key in enumerate(new, len(known))}
        emptied = {name: None for name in ("tools", "messages") if name in request}
        packed = {
            "new": list(new.values()),
            "ranges": _as_ranges(numbers[key] for key in keys),
            "call": data | {"request": request | emptied},
        }
        super().append({"schemaVersion": SCHEMA_VERSION, "kind": _KIND} | packed)
        self._numbers = numbers

    @cached_property
    def _numbers(self) -> dict[tuple[bytes, int], int]:
        calls = (record.data for record in self.lines() if record.kind == _KIND)
        pieces = (piece for call in calls for piece in call["new"])
        return {key: number for number, key in enumerate(_keys(pieces))}


def unpacked(path: Path) -> Iterator[JsonObject]:
    """Yield a log's lines as a plain cassette has them."""
    known: list[Any] = []
    for record in valid_records(path):
        if record.kind != _KIND:
            yield record.data
            continue
        known += record.data["new"]
        tools, *messages = (p for start, stop in record.data["ranges"] for p in known[start:stop])
        call = record.data["call"]
        filled = {"messages": messages} | ({} if tools is None else {"tools": tools})
        yield call | {"request": call["request"] | filled}


def _keys(pieces: Iterable[object]) -> Iterator[tuple[bytes, int]]:
    """Key each piece by its JSON and its occurrence, so that a repeat does not split a range."""
    seen: Counter[bytes] = Counter()
    for text in map(json_bytes, pieces):
        seen[text] += 1
        yield text, seen[text]


def _as_ranges(numbers: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges
