"""An overview of a cassette's exchanges: their hosts, their masks and their loose keys."""

from collections import defaultdict
from collections.abc import Sequence

from relaycli.store.cassette import Cassette
from relaycli.store.exchange_record import CurrentExchanges, RecordedExchange
from relaycli.store.loose_match import loose_form
from relaycli.store.masks.rules import built_in_among


class Survey:
    """Reads a cassette once, and later what has been added. Records are known by their offsets."""

    def __init__(self, cassette: Cassette, ignored: Sequence[str]) -> None:
        self.vendors: set[str] = set()
        self.masks: list[str] = []
        """The built-in masks of the latest exchange."""
        self._cassette = cassette
        self._ignored = ignored
        self._start_over()
        self._read_on()

    def _start_over(self) -> None:
        self._version = self._cassette.version
        self._current: CurrentExchanges[int] = CurrentExchanges()
        self._awaited: dict[int, str] = {}
        self._unkeyed: list[int] = []
        self._by_loose_key: defaultdict[str, list[int]] = defaultdict(list)
        self._superseded: set[int] = set()
        self._read_to = 0

    def loosely(self, key: str) -> list[RecordedExchange]:
        """Return the current records with a loose key, in recorded order."""
        self._read_on()
        for record in map(self._cassette.exchange_at, self._unkeyed):
            alike = self._by_loose_key[loose_form(record.request_json, self._ignored).key]
            # A run that ignored the same fields has recorded these anew.
            place = record.loose_place(self._ignored)
            if place is not None:
                self._superseded.update(alike[place:])
                del alike[place:]
            alike.append(record.offset)
        self._unkeyed.clear()
        records = map(self._cassette.exchange_at, self._by_loose_key.get(key, ()))
        return [each for each in records if each.offset in self._current.of(each.match_key)]

    def unused(self, used: set[int]) -> list[str]:
        """Name the routes of the records that a replay was to use, and did not."""
        self._read_on()
        if self._ignored:
            self.loosely("")
        left = sorted({*self._current} - used - self._superseded)
        return [self._awaited[offset] for offset in left if offset in self._awaited]

    def _read_on(self) -> None:
        if self._version != self._cassette.version:
            self._start_over()
        if self._cassette.size <= self._read_to:
            return
        for record in self._cassette.lines(self._read_to):
            if isinstance(record, RecordedExchange) and record.offset < self._cassette.size:
                self.vendors.add(str(record.request_json.get("vendor")))
                self.masks = built_in_among(record.masks)
                self._current.add(record, record.offset)
                self._unkeyed.append(record.offset)
                if not record.is_abandoned:
                    self._awaited[record.offset] = record.route
        self._read_to = self._cassette.size
