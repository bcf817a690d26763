"""The cassette line for one HTTP request of another program, and the provider's response."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.store.labels import match_key
from relaycli.store.records import CHANGED_REQUEST, Record

_T = TypeVar("_T")

# These say how things stood for an account or a server, and nothing of the request.
_PASSING_STATUSES = (401, 402, 403, 408, 409, 429)
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""No header may hold one."""


class RecordedExchange(Record):
    """A program's request, and the response. Both are masked."""

    __slots__ = ()
    KIND = "exchange"

    @classmethod
    def encode(
        cls, request: JsonObject, digest: str, response: JsonObject, occurrence: int, **more: object
    ) -> JsonObject:
        """The JSON of a new record. With a `requestDigest`, readers would take it for a call."""
        relay = {"occurrence": occurrence} | {name: value for name, value in more.items() if value}
        return cls._encode(digest=digest, request=request, response=response, relay=relay)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.KIND, self.match_key, self.occurrence

    @property
    def match_key(self) -> str:
        """What it is looked up by, under this version's rules for labels."""
        return match_key(self.request_json, self.digest)

    @property
    def digest(self) -> str:
        """The checksum of the request as it is stored."""
        return str(self.data.get("digest"))

    @property
    def occurrence(self) -> int:
        """How many equal requests came before this one in its run."""
        return int(self._relay.get("occurrence", 0))

    @property
    def request_json(self) -> JsonObject:
        request = self.data.get("request")
        return request if isinstance(request, dict) else {}

    @property
    def response_json(self) -> JsonObject:
        response: JsonObject = self.data["response"]
        return response

    @property
    def route(self) -> str:
        return route_of(self.request_json)

    @property
    def status(self) -> int:
        return int(self.response_json["status"])

    @property
    def latency_ms(self) -> float:
        return float(self._relay.get("latencyMs", 0))

    @property
    def server(self) -> str:
        """The provider's host, where a base URL led to one that is not its vendor's own."""
        return str(self._relay.get("host", ""))

    def loose_place(self, ignored: Sequence[str]) -> int | None:
        """If its run ignored these fields, return how many requests like it came before it."""
        match self._relay.get("ignoring"):
            case {"fields": fields, "occurrence": int(place)} if fields == sorted(ignored):
                return max(place, 0)
        return None

    @property
    def is_worth_asking_again(self) -> bool:
        """Whether it failed in a way that the next try may not."""
        is_broken = self.response_json.get("cut") or self._relay.get("failed")
        return bool(is_broken) or self.status in _PASSING_STATUSES or self.status >= 500

    def fault(self, *, check_request: bool = False) -> str | None:
        if invocation_digest(self.request_json) != self.digest:
            return CHANGED_REQUEST
        try:
            is_sound = self.latency_ms >= 0 and _is_sound(self.response_json, self.tags)
        except (KeyError, TypeError, ValueError, AttributeError):
            is_sound = False
        return None if is_sound else "its response is missing or malformed"


def _is_sound(response: JsonObject, tags: dict[str, int]) -> bool:
    """Whether a stored response is well formed. A part of the wrong type raises."""
    b64decode(response.get("base64", ""))
    "".join([response.get("text", ""), *response.get("events", ())])
    headers = "".join([*response["headers"], *response["headers"].values()])
    are_numbers = all(isinstance(number, int) for number in [response["status"], *tags.values()])
    has_status = 200 <= response["status"] < 1000
    return are_numbers and has_status and not CONTROL_CHARACTER.search(headers)


def route_of(request: JsonObject) -> str:
    """Name a request's vendor, method and path."""
    return f"{request.get('vendor')} {request.get('method')} {request.get('path')}"


class CurrentExchanges(Generic[_T]):
    """Keeps an entry for each exchange of a file that no later one has superseded."""

    def __init__(self) -> None:
        # Keyed by hash, which takes a third of the memory.
        self._entries: dict[int, list[_T]] = {}
        self._digests: dict[int, list[str | None]] = {}
        """Only for keys that some record shares with other digests."""

    def add(self, record: RecordedExchange, entry: _T) -> None:
        """Add the file's next exchange. It replaces that answer and its later repeats."""
        key, place = record.match_key, max(record.occurrence, 0)
        entries = self._entries.setdefault(hash(key), [])
        if record.digest == key:
            entries[place:] = [entry]
            if digests := self._digests.get(hash(key)):
                digests[place:] = [None]
            return
        # It was numbered under older rules, among the requests with its own digest alone.
        digests = self._digests.setdefault(hash(key), [None] * len(entries))
        own = [index for index, digest in enumerate(digests) if digest == record.digest]
        for index in reversed(own[place:]):
            del entries[index], digests[index]
        entries.append(entry)
        digests.append(record.digest)

    def of(self, match_key: str) -> Sequence[_T]:
        """Return the entries of one request, in recorded order."""
        return self._entries.get(hash(match_key), ())

    def __iter__(self) -> Iterator[_T]:
        return (entry for entries in self._entries.values() for entry in entries)
