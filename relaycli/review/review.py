"""The review of two recordings: what changed in the prompts, the answers and the cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.spool import SpooledList
from relaycli.review.agreement import answer_text
from relaycli.review.calls import RecordedCall, RecordedCalls
from relaycli.review.cassettes import pairs_by_request
from relaycli.review.comparison import Comparison, FieldChoice, VerdictCounts
from relaycli.review.pairing import CallPair, pairs_by_step
from relaycli.review.prompt_edits import WordEdit, edits_between
from relaycli.review.versions import Versions
from relaycli.store.records import recorded_result

Kind = Literal["tools", "changed", "removed", "added", "text-differs"]
KINDS: tuple[Kind, ...] = ("tools", "changed", "removed", "added", "text-differs")
"""How a call may differ, the gravest first. `tools` is a changed answer whose tool calls differ."""


class Change(NamedTuple):
    """A call whose answer differs, or that only one recording has."""

    kind: Kind
    cassette: str
    step: int | None
    prompt: str
    old: str
    new: str

    @property
    def place(self) -> str:
        return self.cassette + (f", step {self.step + 1}" if self.step else "")

    def to_json(self) -> JsonObject:
        return {
            "cassette": self.cassette,
            "step": None if self.step is None else self.step + 1,
            "verdict": "changed" if self.kind == "tools" else self.kind,
            "toolCallsChanged": self.kind == "tools",
            "prompt": self.prompt,
            "old": None if self.kind == "added" else self.old,
            "new": None if self.kind == "removed" else self.new,
        }


class Review(HoldsResources):
    """The differences between two versions of some cassettes. `names` label the versions."""

    def __init__(
        self,
        files: Sequence[Versions],
        names: tuple[str, str],
        fields: Sequence[str] = (),
        *,
        by_step: bool = True,
    ) -> None:
        self.cassettes = len(files)
        self.tally = VerdictCounts(*names)
        """The verdicts of the calls that both sides have, and the bills of all calls."""
        self.edits: Counter[WordEdit] = Counter()
        self.edit_places: dict[WordEdit, str] = {}
        self.stale = 0
        self.changes: dict[Kind, SpooledList[Change]] = {kind: SpooledList() for kind in KINDS}
        self._fields = FieldChoice(fields)
        pairs = pairs_by_step if by_step else pairs_by_request
        with self._opening():
            for changes in self.changes.values():
                self._resources.callback(changes.close)
            for name, old, new in files:
                look = self._fields.look_at
                with RecordedCalls(old, look) as before, RecordedCalls(new, look) as after:
                    for pair in pairs(before, after):
                        self._add(name, pair)
            self._fields.require_seen()

    def __iter__(self) -> Iterator[Change]:
        return (change for changes in self.changes.values() for change in changes)

    def passes(self, *, ignore_text: bool) -> bool:
        """Whether both sides have the same calls, and their answers agree."""
        is_paired = not (self.changes["added"] or self.changes["removed"])
        return is_paired and self.tally.passes(ignore_text=ignore_text)

    def to_json(self) -> JsonObject:
        verdicts, (old, new) = self.tally.verdicts, self.tally.bills
        return {
            "cassettes": self.cassettes,
            "calls": verdicts.total(),
            "added": len(self.changes["added"]),
            "removed": len(self.changes["removed"]),
            "verdicts": {name: verdicts[name] for name in ("same", "text-differs", "changed")},
            "promptEdits": [edit._asdict() | {"calls": n} for edit, n in self.edits.most_common()],
            "costUsd": {
                side: None if bill.unpriced_calls else round(bill.usd, 8)
                for side, bill in (("old", old), ("new", new))
            },
        }

    def _add(self, cassette: str, pair: CallPair) -> None:
        old, new, step, is_stale = pair
        self.stale += is_stale and old is not None
        call = new or old
        assert call
        if old and new:
            kind = self._compare(old, new)
        else:
            kind = "added" if new else "removed"
            self.tally.bills[1 if new else 0].add(recorded_result(call.record))
        if kind:
            change = Change(kind, cassette, step, call.prompt, self._text(old), self._text(new))
            self.changes[kind].append(change)

    def _compare(self, old: RecordedCall, new: RecordedCall) -> Kind | None:
        """Count a pair's edits and verdict, and return how its answers differ, if they do."""
        for edit, place in edits_between(old, new).items():
            self.edits[edit] += 1
            self.edit_places.setdefault(edit, place)
        reply = recorded_result(new.record)
        comparison = Comparison(old, reply, self._fields.names)
        self.tally.add(comparison)
        if comparison.verdict != "changed":
            return None if comparison.verdict == "same" else "text-differs"
        calls_tools = comparison.old.tool_calls or reply.tool_calls
        return "tools" if calls_tools and not comparison.request.forced_tool else "changed"

    def _text(self, call: RecordedCall | None) -> str:
        if call is None:
            return ""
        return answer_text(call.request(), recorded_result(call.record), self._fields.names)
