"""The calls of a saved chat, for `/save`.

Each call sends the whole history again, so a plain cassette would grow with the square of a chat's
length. Here a message or a list of tools is written once, and later calls name it by its number.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from relaycli.cassette.records import SCHEMA_VERSION
from relaycli.cassette.store import Cassette
from relaycli.cassette.verify import valid_records
from relaycli.plumbing.jsontext import JsonObject, json_bytes

_KIND = "packed-call"


class CallLog(Cassette):
    """A cassette that is only recorded to, by one process at a time."""

    def append(self, data: JsonObject) -> None:
        if "requestDigest" not in data:
            return super().append(data)
        request = data["request"]
        pieces = [request.get("tools"), *request["messages"]]
        texts = list(map(json_bytes, pieces))
        known = self._numbers
        new = {text: piece for text, piece in zip(texts, pieces, strict=True) if text not in known}
        numbers = known | {text: number for number, text in enumerate(new, len(known))}
        emptied = {name: None for name in ("tools", "messages") if name in request}
        packed = {
            "new": list(new.values()),
            "ranges": _as_ranges(numbers[text] for text in texts),
            "call": data | {"request": request | emptied},
        }
        super().append({"schemaVersion": SCHEMA_VERSION, "kind": _KIND} | packed)
        self._numbers = numbers
        return None

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        calls = (record.data for record in self.lines() if record.kind == _KIND)
        pieces = (piece for call in calls for piece in call["new"])
        return {json_bytes(piece): number for number, piece in enumerate(pieces)}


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


def _as_ranges(numbers: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges
