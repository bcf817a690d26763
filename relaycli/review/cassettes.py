"""Statistics of a cassette, and the differences between two."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.pricing import Bill
from relaycli.recorder.exchange_reading import ReadExchange, read_exchange
from relaycli.review.calls import RecordedCalls
from relaycli.review.pairing import CallPair
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import Invocation, recorded_result
from relaycli.store.tool_records import ToolOutcome
from relaycli.store.upkeep import current_records
from relaycli.store.verify import valid_records


@dataclass(slots=True)
class CassetteStats:
    """What a cassette holds, with a bill for each model."""

    path: Path
    calls: int = 0
    tool_runs: int = 0
    superseded_lines: int = 0
    exchanges: int = 0
    failed_exchanges: int = 0
    bills: defaultdict[str, Bill] = field(default_factory=lambda: defaultdict(Bill))

    def add_exchange(self, exchange: ReadExchange) -> None:
        self.exchanges += 1
        self.failed_exchanges += bool(exchange.failure)
        self.calls += exchange.is_model_call
        if exchange.charge:
            self.bills[exchange.charge.model].note(exchange.charge)

    def to_json(self) -> JsonObject:
        exchanges = {"exchanges": self.exchanges, "failedExchanges": self.failed_exchanges}
        return {
            "path": str(self.path),
            "calls": self.calls,
            "toolRuns": self.tool_runs,
            "supersededLines": self.superseded_lines,
            **(exchanges if self.exchanges else {}),
            "models": {model: bill.to_json() for model, bill in self.bills.items()},
        }


def cassette_stats(path: Path) -> CassetteStats:
    """Count a cassette's records. The file is read more than once."""
    stats, lines = CassetteStats(path), 0
    for record in valid_records(path):
        lines += 1
        if isinstance(record, Invocation):
            stats.calls += 1
            stats.bills[record.model_id].add(recorded_result(record))
        elif isinstance(record, ToolOutcome):
            stats.tool_runs += 1
        elif isinstance(record, RecordedExchange):
            stats.add_exchange(read_exchange(record))
    stats.superseded_lines = lines - sum(1 for _ in current_records([path]))
    return stats


def pairs_by_request(old: RecordedCalls, new: RecordedCalls) -> Iterator[CallPair]:
    """Pair the latest answers to equal requests. The calls that only one side has come last."""
    # An unnamed database is a temporary file, so memory does not grow with the cassettes.
    with closing(sqlite3.connect("")) as latest:
        for side, calls in (("old", old), ("new", new)):
            latest.execute(f"CREATE TABLE {side} (key INTEGER UNIQUE, at INTEGER)")
            rows = ((hash(call.key), at) for at, call in enumerate(calls))
            latest.executemany(f"REPLACE INTO {side} VALUES (?, ?)", rows)
        both = "SELECT old.at, new.at FROM old JOIN new USING (key) ORDER BY old.at"
        only = "SELECT at FROM {} WHERE key NOT IN (SELECT key FROM {}) ORDER BY at"
        for old_at, new_at in latest.execute(both):
            yield CallPair(old[old_at], new[new_at])
        for (at,) in latest.execute(only.format("old", "new")):
            yield CallPair(old[at], None)
        for (at,) in latest.execute(only.format("new", "old")):
            yield CallPair(None, new[at])
