"""Each case's result, and the score that they add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add
from statistics import median
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.pricing import Bill
from relaycli.evals.agreement import Agreement, ComparableAnswer, are_same
from relaycli.evals.statistics import macro_f1, mcnemar_p, wilson_interval
from relaycli.evals.steps import CaseStep

NO_ANSWER = "(no answer)"
"""The label that a failed call is taken to have given."""


class ItemCounts(NamedTuple):
    """The items of a list: how many match a gold one, and how many each side has."""

    right: int = 0
    given: int = 0
    expected: int = 0


def _add_items(totals: dict[str, ItemCounts], more: Mapping[str, ItemCounts]) -> None:
    for name, counts in more.items():
        totals[name] = ItemCounts(*map(add, totals.get(name, ItemCounts()), counts))


@dataclass(slots=True)
class CaseResult:
    """How one recipe on one model did on one case."""

    text: str = ""
    output: object = None
    error: str | None = None
    labels: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The expected and the given label, by field."""
    failed_checks: dict[str, str] = field(default_factory=dict)
    """The reasons, by check."""
    is_unjudged: bool = False
    """Whether a judge gave no verdict."""
    is_unsteady: bool = False
    """Whether some of its repeats passed, and others did not."""
    items: dict[str, ItemCounts] = field(default_factory=dict)
    """For each field that is a list."""
    steps: list[CaseStep] = field(default_factory=list)
    partial_output: object = None
    """With an `error`, what was good of the work."""

    @property
    def failures(self) -> list[str]:
        if self.error:
            return [self.error]
        wrong = (f"{name}: expected {a}, got {b}" for name, (a, b) in self.labels.items() if a != b)
        return [*wrong, *(f"{name}: {reason}" for name, reason in self.failed_checks.items())]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def answer(self) -> ComparableAnswer | None:
        return None if self.error else ComparableAnswer.of(self.output)

    @classmethod
    def of_repeats(cls, repeats: Sequence["CaseResult"]) -> "CaseResult":
        """Merge a case's repeats. A field or a check that failed in any of them has failed."""
        worst = min(repeats, key=lambda each: (not each.error, each.passed))
        joined = cls(worst.text, worst.output, worst.error, dict(worst.labels))
        joined.steps, joined.partial_output = worst.steps, worst.partial_output
        for each in [*repeats, worst]:
            joined.labels |= {name: (a, b) for name, (a, b) in each.labels.items() if a != b}
            joined.failed_checks |= each.failed_checks
            joined.is_unjudged |= each.is_unjudged
        for each in repeats:
            _add_items(joined.items, each.items)
        joined.is_unsteady = len({each.passed for each in repeats}) > 1
        return joined


class Case(NamedTuple):
    """A case's number among the rows, its cells, and its result for each pair."""

    row: int
    cells: JsonObject
    results: list[CaseResult]

    @property
    def differs(self) -> bool:
        """Whether the pairs did not all give the same answer."""
        first, *others = (result.answer for result in self.results)
        return not all(are_same(first, other) for other in others)


class FieldScore(NamedTuple):
    """One field's confusion matrix: counts by expected label, and then by given label."""

    confusion: Mapping[str, Mapping[str, int]]
    items: ItemCounts | None = None
    """Over all cases, if the field is a list."""

    @property
    def precision(self) -> float | None:
        """For a list, the share of the given items that are right."""
        if self.items is None:
            return None
        right, given, expected = self.items
        return right / given if given else float(not expected)

    @property
    def recall(self) -> float | None:
        """For a list, the share of the gold items that were found."""
        if self.items is None:
            return None
        return self.items.right / self.items.expected if self.items.expected else 1

    def to_json(self) -> JsonObject:
        """Return what the command prints for a field."""
        of_items = {"precision": self.precision, "recall": self.recall} if self.items else {}
        return {
            "accuracy": self.accuracy,
            "macroF1": self.macro_f1,
            **of_items,
            "confusion": self.confusion,
        }

    @property
    def accuracy(self) -> float:
        right = sum(row.get(label, 0) for label, row in self.confusion.items())
        return right / sum(sum(row.values()) for row in self.confusion.values())

    @property
    def macro_f1(self) -> float:
        return macro_f1(self.confusion)

    @property
    def mistakes(self) -> Counter[tuple[str, str]]:
        rows = self.confusion.items()
        return Counter({(a, b): count for a, row in rows for b, count in row.items() if a != b})


class Contrast(NamedTuple):
    """The cases that only one of two pairs passed, with McNemar's p-value."""

    better: int
    worse: int
    p: float


@dataclass(frozen=True, slots=True, kw_only=True)
class EvalScore:
    """The score of one recipe on one target. Its bills count what was cached or replayed too."""

    recipe: str
    target: str
    passes: Sequence[bool] = field(repr=False)
    """Whether each case passed, in order. With nothing to check, whether it has an answer."""
    is_checked: bool
    """Whether the recipe has a check or a gold column. Without one there is no score."""
    errors: int
    unsteady: int
    checks: Mapping[str, int]
    """How many cases passed each check."""
    fields: Mapping[str, FieldScore]
    versus_first: Contrast | None
    agreement: Agreement | None = None
    """How often it gave the first pair's answer, if some pair has nothing to check."""
    answers_bill: Bill
    judges_bill: Bill
    median_latency_ms: float | None

    @property
    def cases(self) -> int:
        """How many cases were scored."""
        return len(self.passes)

    @property
    def passed(self) -> int:
        """How many of them passed."""
        return sum(self.passes)

    @property
    def score(self) -> float | None:
        """The share that passed, or `None` if there was nothing to check."""
        if not self.is_checked:
            return None
        return self.passed / self.cases

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval of the score."""
        if not self.is_checked:
            return None
        return wilson_interval(self.passed, self.cases)

    @property
    def cost_usd(self) -> float | None:
        """What the answers and their judging cost, or `None` if no call has a price."""
        prices = [
            usd for usd in map(_usd, (self.answers_bill, self.judges_bill)) if usd is not None
        ]
        return round(sum(prices), 9) if prices else None

    def to_json(self) -> JsonObject:
        """Return the object that the command prints for a pair."""
        line: JsonObject = {
            "recipe": self.recipe,
            "target": self.target,
            "cases": self.cases,
            "passed": self.passed if self.is_checked else None,
            "errors": self.errors,
        }
        if self.unsteady:
            line["unsteady"] = self.unsteady
        line |= {
            "score": self.score,
            "interval": self.interval and list(self.interval),
            "checks": {name: {"passed": passed} for name, passed in self.checks.items()},
            "fields": {name: own.to_json() for name, own in self.fields.items()},
            "versusFirst": self.versus_first and self.versus_first._asdict(),
        }
        if self.agreement:
            line["agreesWithFirst"] = self.agreement._asdict()
        line["costUsd"] = self.cost_usd
        if self.judges_bill.calls:
            line["judgeCostUsd"] = _usd(self.judges_bill)
        unpriced = self.answers_bill.unpriced_calls + self.judges_bill.unpriced_calls
        if unpriced:
            line["unpricedCalls"] = unpriced
        line["medianLatencyMs"] = self.median_latency_ms
        return line


def _usd(bill: Bill) -> float | None:
    return round(bill.usd, 9) if bill.unpriced_calls < bill.calls else None


def score_of(
    recipe: str,
    target: str,
    results: Iterable[CaseResult],
    *,
    checks: Iterable[str],
    is_checked: bool,
    first: EvalScore | None,
    bills: tuple[Bill, Bill],
    latencies: Sequence[float],
) -> EvalScore:
    """Add up the results of a pair's cases."""
    passes, errors, unsteady, held = [], 0, 0, dict.fromkeys(checks, 0)
    confusions: defaultdict[str, dict[str, Counter[str]]] = defaultdict(dict)
    items: dict[str, ItemCounts] = {}
    for result in results:
        _add_items(items, result.items)
        passes.append(result.passed)
        errors += bool(result.error or result.is_unjudged)
        unsteady += result.is_unsteady
        for name in held:
            held[name] += not (result.error or name in result.failed_checks)
        for name, (expected, given) in result.labels.items():
            confusions[name].setdefault(expected, Counter())[given] += 1
    contrast = None
    if first and first.is_checked and is_checked:
        split = Counter(zip(passes, first.passes, strict=True))
        better, worse = split[True, False], split[False, True]
        contrast = Contrast(better, worse, mcnemar_p(better, worse))
    return EvalScore(
        recipe=recipe,
        target=target,
        passes=passes,
        is_checked=is_checked,
        errors=errors,
        unsteady=unsteady,
        checks=held,
        fields={
            name: FieldScore(confusion, items.get(name)) for name, confusion in confusions.items()
        },
        versus_first=contrast,
        answers_bill=bills[0],
        judges_bill=bills[1],
        median_latency_ms=round(median(latencies), 1) if latencies else None,
    )
