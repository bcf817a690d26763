"""The matcher, which decides whether a request is answered from a store, and by which record.

It serves relay's own calls and other programs' exchanges alike. Equal requests are numbered as they
come, and each gets the record with its number.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import Generic, Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import anyio

from relaycli.store.records import Record

CassetteMode = Literal["record", "replay", "auto"]

_Record = TypeVar("_Record", bound=Record)


class Repeats(NamedTuple, Generic[_Record]):
    """A store's records of one request, by occurrence."""

    at: Callable[[int], _Record | None]
    last: Callable[[], int]
    """Returns the highest occurrence, or 0."""


class Matcher:
    """Matches one program's requests. It can outlast an open cassette."""

    def __init__(self, mode: CassetteMode) -> None:
        self._mode = mode
        self._counts: Counter[str] = Counter()
        self._in_flight: WeakValueDictionary[tuple[object, ...], anyio.Lock] = WeakValueDictionary()

    def count(self, key: str) -> int:
        """Return how many requests with this key have been numbered."""
        return self._counts[key]

    def set_count(self, key: str, count: int) -> None:
        self._counts[key] = count

    def rewind(self) -> None:
        """Number all requests from 0 again."""
        self._counts.clear()

    @contextmanager
    def next_occurrence(self, key: str) -> Iterator[int]:
        """Number a request among those equal to it. If the block fails, the number is released."""
        occurrence = self._counts[key]
        self._counts[key] += 1
        try:
            yield occurrence
        except BaseException:
            if self._counts[key] == occurrence + 1:
                self._counts[key] = occurrence
            raise

    def lock_request(self, *key: object) -> AbstractAsyncContextManager[None]:
        """Return a lock by which an equal request waits for the answer that is being paid for."""
        if self._mode != "auto":
            return nullcontext()
        return self._in_flight.setdefault(key, anyio.Lock(fast_acquire=True))

    def match(
        self,
        repeats: Repeats[_Record],
        occurrence: int,
        is_good: Callable[[_Record], bool],
        *,
        repeats_last: bool = False,
        skips_failures: bool = False,
    ) -> tuple[int, _Record] | None:
        """Return the record that answers a request, with its occurrence, or `None` to ask anew.

        Replay takes any record, and gives the last one again when they run out, as `repeats_last`
        does in auto mode. There, a record must also be good. `skips_failures` is for a client that
        retries by itself, so that its failures are followed by the answer.
        """
        is_replay = self._mode == "replay"
        record = repeats.at(occurrence)
        if record is None and (is_replay or repeats_last):
            occurrence = repeats.last()
            record = repeats.at(occurrence)
        while record:
            is_usable = is_replay or is_good(record)
            # The client never saw an abandoned response, and went on with the next.
            wants_next = skips_failures and (record.is_abandoned or not is_usable)
            if not (wants_next and (following := repeats.at(occurrence + 1))):
                return (occurrence, record) if is_usable else None
            occurrence, record = occurrence + 1, following
        return None
