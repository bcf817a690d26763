"""Statistics of a cassette, and the differences between two."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from relaycli.analysis.calls import RecordedCall, recorded_calls
from relaycli.analysis.comparison import Comparison
from relaycli.analysis.exchanges import ReadExchange, read_exchange
from relaycli.cassette.exchanges import RecordedExchange
from relaycli.cassette.records import Invocation, ToolOutcome, recorded_result
from relaycli.cassette.upkeep import current_records
from relaycli.cassette.verify import valid_records
from relaycli.engine.pricing import Bill
from relaycli.plumbing.jsontext import JsonObject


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
        if exchange.is_model_call:
            self.calls += 1
            self.bills[f"{exchange.reply.provider}:{exchange.reply.model}"].add(exchange.reply)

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


class CassetteDiff:
    """The latest answers of two cassettes, paired by request."""

    def __init__(self, old: Path, new: Path) -> None:
        self._old, self._new = _latest_calls(old), _latest_calls(new)

    def comparisons(self) -> Iterator[Comparison]:
        """Compare the calls that both cassettes have."""
        for key, call in self._old.items():
            if other := self._new.get(key):
                yield Comparison(call, recorded_result(other.record))

    def unpaired(self) -> list[RecordedCall]:
        """List the calls that only one of them has."""
        sides = (self._old, self._new), (self._new, self._old)
        return [call for own, other in sides for key, call in own.items() if key not in other]


def _latest_calls(path: Path) -> dict[tuple[str, int], RecordedCall]:
    return {call.key: call for call in recorded_calls(path)}
