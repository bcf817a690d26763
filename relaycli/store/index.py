"""Finding a cassette's records by their keys, with only their offsets in memory."""

from array import array
from collections.abc import Hashable, Sequence
from typing import BinaryIO

from relaycli.store.cassette_file import record_at
from relaycli.store.exchange_record import CurrentExchanges, RecordedExchange
from relaycli.store.records import Invocation, Record, RecordKey, Source
from relaycli.store.saved_index import SavedIndex, entry


def index_key(record: Record) -> RecordKey:
    """Return what a record is looked up by. Calls are found by their server and their rank."""
    if isinstance(record, Invocation):
        return record.digest, record.source, record.occurrence, record.rank
    return record.key


class RecordIndex:
    """Knows the records that were added, and reads those of a saved index when they are asked for.

    A record's subject is what it shares with all that it can supersede: for a call, its digest.
    """

    def __init__(self, file: BinaryIO, saved: SavedIndex | None = None) -> None:
        self.sources: set[Source] = set(saved.sources if saved else ())
        self._file = file
        self._saved = saved
        self._entries: array[int] | None = None
        # Keyed by hash, which takes a third of the memory. Callers check the whole key.
        self._offsets: dict[int, int] = {}
        self._last_occurrence: dict[int, int] = {}
        self._exchanges: CurrentExchanges[int] = CurrentExchanges()

    def add(self, record: Record) -> None:
        """Add the file's next record."""
        if isinstance(record, Invocation):
            subject = record.digest
            self.sources.add(record.source)
        else:
            subject = str(record.key[1])
        if self._entries is None:
            self._read_saved(subject)
            self._place(record)
        else:
            self._entries.append(entry(subject, record.offset))

    def start_saving(self) -> None:
        """Until `finish_saving`, note only where each record is. Nothing can be looked up."""
        self._entries = array("Q")

    def finish_saving(self, lines: int) -> SavedIndex:
        entries, self._entries = array("Q", sorted(self._entries or ())), None
        self._saved = SavedIndex(lines, list(self.sources), entries)
        return self._saved

    def offset_of(self, key: RecordKey, subject: Hashable) -> int:
        """Return where the latest record with this key probably is, or -1."""
        self._read_saved(subject)
        return self._offsets.get(hash(key), -1)

    def last_occurrence(self, digest: str, source: Source) -> int:
        self._read_saved(digest)
        return self._last_occurrence.get(hash((digest, source)), 0)

    def repeats_of(self, match_key: str) -> Sequence[int]:
        self._read_saved(match_key)
        return self._exchanges.of(match_key)

    def _read_saved(self, subject: Hashable) -> None:
        for offset in self._saved.take(subject) if self._saved else ():
            self._place(record_at(self._file, offset))

    def _place(self, record: Record) -> None:
        if isinstance(record, RecordedExchange):
            self._exchanges.add(record, record.offset)
            return
        key = index_key(record)
        self._offsets[hash(key)] = record.offset
        if isinstance(record, Invocation) and record.occurrence:
            slot = hash(key[:2])
            self._last_occurrence[slot] = max(record.occurrence, self._last_occurrence.get(slot, 0))
