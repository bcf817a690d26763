"""What one row asked, step by step. Summaries and dry runs are made from this."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import counted
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult


class Tally(NamedTuple):
    """A line of a run's summary, with the cost of the calls that it describes."""

    text: str
    bill: Bill | None = None
    is_warning: bool = False


class InputPart(NamedTuple):
    """The part of a long input that a call is about."""

    start: int
    describe: Callable[[], str]
    tokens: int


class SeenCall(NamedTuple):
    """A call of a dry run, as it is printed."""

    shown: JsonObject
    part: InputPart | None = None
    is_cached: bool = False


@dataclass(slots=True)
class Trace:
    """The trace of a row, or of one of its steps."""

    outcome: SendResult | ModelInvocationError | None = None
    """For a step. It stays `None` if the step was skipped."""
    awaits: list[str] = field(default_factory=list)
    """The deferred steps without which this one cannot start."""
    steps: dict[str, "Trace"] = field(default_factory=dict)
    parts: int = 1
    is_shared: bool = False
    """Whether it got the answer of an equal row."""
    is_packed: bool = False
    """Whether its answer came from a call for several rows."""
    calls: list[SeenCall] = field(default_factory=list)


class Summary:
    """Adds up the traces of the rows that have ended."""

    def __init__(self) -> None:
        self._rows: Counter[str] = Counter()
        self._steps: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._bills: defaultdict[str, Bill] = defaultdict(Bill)

    def add(self, trace: Trace, *, is_answered: bool) -> None:
        if is_answered:
            self._rows["shared"] += trace.is_shared
        if is_answered and trace.parts > 1:
            self._rows.update(split=1, parts=trace.parts)
        for name, step in trace.steps.items():
            self._add_step(name, step)

    def tallies(self) -> Iterator[Tally]:
        if self._rows["shared"]:
            yield Tally(f"{counted(self._rows['shared'], 'row')} shared an equal row's answer")
        if self._rows["split"]:
            parts = counted(self._rows["parts"], "part")
            yield Tally(f"{counted(self._rows['split'], 'input')} went in {parts}")
        for name, counts in self._steps.items():
            said = f"{counts['answered']:,} answered"
            if counts["cached"]:
                said += f" ({counts['cached']:,} cached)"
            for kind in ("skipped", "failed"):
                if counts[kind]:
                    said += f", {counts[kind]:,} {kind}"
            yield Tally(f"{name}: {said}", self._bills[name])

    def _add_step(self, name: str, step: Trace) -> None:
        counts, outcome = self._steps[name], step.outcome
        if outcome is None:
            counts["skipped"] += 1
            return
        self._bills[name].add_bill(Bill.of(each for each in outcome.replies if not each.replayed))
        if isinstance(outcome, SendResult):
            counts.update(answered=1, cached=outcome.replayed)
        elif outcome.code != "ABORTED":
            counts["failed"] += 1
