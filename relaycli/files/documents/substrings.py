"""Looking for many strings in one long text, without reading all of it for each."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

_CELL = 8
# Building the index takes about as long as this many plain searches.
_PLAIN_SEARCHES = 100


class Substrings:
    """A text, which is indexed by its cells of eight characters once it has been searched often.

    Wherever a string of two cells' length stands, it covers a whole cell.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._searches = 0
        self._bucket_count = len(text) // (_CELL * 8) + 1

    def starts_of(self, wanted: str) -> list[int]:
        """Return every place where a string begins, in order."""
        self._searches += 1
        if self._searches <= _PLAIN_SEARCHES or len(wanted) < 2 * _CELL:
            return list(self._scan(wanted))
        return sorted(self._look_up(wanted))

    def _scan(self, wanted: str) -> Iterator[int]:
        start = self._text.find(wanted)
        while start >= 0:
            yield start
            start = self._text.find(wanted, start + 1)

    def _look_up(self, wanted: str) -> Iterator[int]:
        """For each way that the string can lie across the cells, try its rarest cell's places."""
        for shift in range(_CELL):
            offsets = range(shift, len(wanted) - _CELL + 1, _CELL)
            places = {offset: self._places_like(wanted, offset) for offset in offsets}
            rarest = min(places, key=lambda offset: len(places[offset]))
            for place in places[rarest]:
                if place >= rarest and self._text.startswith(wanted, place - rarest):
                    yield place - rarest

    def _places_like(self, wanted: str, offset: int) -> Sequence[int]:
        return self._buckets[self._bucket_of(wanted, offset)]

    def _bucket_of(self, text: str, offset: int) -> int:
        return hash(text[offset : offset + _CELL]) % self._bucket_count

    @cached_property
    def _buckets(self) -> "dict[int, array[int]]":
        """The cells' places, by a hash, which takes far less memory than their texts would."""
        buckets: dict[int, array[int]] = defaultdict(lambda: array("Q"))
        for place in range(0, len(self._text), _CELL):
            buckets[self._bucket_of(self._text, place)].append(place)
        return buckets
