"""Two answers to one recorded request, and the totals over many."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from relaycli.core.errors import ModelInvocationError, UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.pricing import Bill
from relaycli.review.agreement import Agreement, agreement, answer_text, json_values, pick_fields
from relaycli.review.calls import RecordedCall
from relaycli.store.diff import Segment, word_diff
from relaycli.store.records import recorded_result


@dataclass(frozen=True)
class Comparison:
    """A recorded call, and another answer to it."""

    call: RecordedCall
    new: ModelInvocationResult | ModelInvocationError
    fields: Sequence[str] = ()
    """If any are named, only these fields of a value count."""

    @cached_property
    def request(self) -> ModelInvocationRequest:
        return self.call.record.request()

    @cached_property
    def old(self) -> ModelInvocationResult:
        return recorded_result(self.call.record)

    @cached_property
    def verdict(self) -> Agreement:
        if isinstance(self.new, ModelInvocationError):
            return "failed"
        return agreement(self.request, self.old, self.new, self.fields)

    @property
    def sides(self) -> tuple[list[Segment], list[Segment]]:
        """The two answers, each with the words marked that the other lacks."""
        old = answer_text(self.request, self.old, self.fields)
        if isinstance(self.new, ModelInvocationError):
            return [Segment("same", old)], [Segment("removed", self.new.summary)]
        segments = word_diff(old, answer_text(self.request, self.new, self.fields))
        return (
            [segment for segment in segments if segment.change != "added"],
            [segment for segment in segments if segment.change != "removed"],
        )

    def to_json(self) -> JsonObject:
        line = self.call.record.summary() | {"verdict": self.verdict}
        if isinstance(self.new, ModelInvocationError):
            return line | {"against": None, "error": self.new.to_json()}
        return line | {"against": self.new.to_json()}


class FieldChoice:
    """The fields to compare. `require_seen` raises for one that no answer has."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._unseen = list(names)
        self._offered: list[str] = []

    def look_at(self, call: RecordedCall) -> None:
        if self._unseen:
            for _, value in json_values(call.record.request(), recorded_result(call.record)):
                self._unseen = [name for name in self._unseen if not pick_fields(value, [name])]
                self._offered = list(value) if isinstance(value, dict) else self._offered

    def require_seen(self) -> None:
        if self._unseen:
            name = self._unseen[0]
            advice = suggest(name, self._offered)
            raise UsageError(f"No recorded answer has a field '{name}'. {advice}")


class VerdictCounts:
    """Counts the verdicts of many comparisons, and what each side cost."""

    def __init__(self, old_name: str, new_name: str) -> None:
        self.names = old_name, new_name
        self.verdicts: Counter[Agreement] = Counter()
        self.bills = Bill(), Bill()

    def add(self, comparison: Comparison) -> None:
        self.verdicts[comparison.verdict] += 1
        self.bills[0].add(comparison.old)
        if not isinstance(comparison.new, ModelInvocationError):
            self.bills[1].add(comparison.new)

    def passes(self, *, ignore_text: bool) -> bool:
        """Whether all answers agree. With `ignore_text`, free text may differ."""
        return set(self.verdicts) <= ({"same", "text-differs"} if ignore_text else {"same"})
