"""Which rows to ask about next, until the guesses for the rest are proven good enough.

First the learner is trained on the rows that it is least sure of. Then its guesses are fixed, and
there is one audit of them. If that goes badly, the least sure guesses are replaced by answers,
which the same audit takes into account. So the risk is spent once, however long it takes.

In a run that packs, the learner's rows are asked in packs. Their answers are then guesses like any
other, and only a row that was asked alone is known.

Estimates decide only what is asked, and never what is proven.
"""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

import numpy as np

from relaycli.runs.agreement.audit import Audit, draws_needed
from relaycli.runs.agreement.learner import Floats, Indexes
from relaycli.runs.agreement.risks import Trial, risks_of

Label = tuple[int, ...]
"""A code for each field."""

_FIRST_ROUND, _MIN_ROUND, _GROWTH = 100, 50, 0.05
_SHARE_AT_RANDOM = 0.03
_MAX_CANDIDATES = 20_000
# How many errors go for each that the learner is expected to be taught. It also learns of similar
# rows, but unlearns others.
_GENERALIZATION = 0.75
# Guesses that are wrong more often than this are of no use, even where the share would allow them.
_WORST_USEFUL_RATE = 0.3
# The weight of the estimate against the audit's own findings, in errors.
_WEIGHT_OF_ESTIMATE, _WEIGHT_OF_CHECK = 20, 1
# A packed row's cost beside one that goes alone, where the provider caches prompts.
_COST_OF_A_PACKED_ROW = 0.25
_ROWS_TO_CHECK = 40
_WORST_USEFUL_PACKED_RATE = 0.15


class Learner(Protocol):
    """A classifier of rows, which it knows by their indexes."""

    def fit(self, rows: Indexes, labels: Indexes) -> None: ...
    def predict(self, rows: Indexes) -> tuple[Indexes, Floats]: ...


class Round(NamedTuple):
    """Rows to ask about. A `draw` is a random sample, with an expected `rate` of errors.

    A `check` asks again, alone, about some rows that were packed.
    """

    purpose: Literal["learn", "check", "draw", "replace"]
    rows: list[int]
    rate: float = 0


class Rounds:
    """Call `next_round` and `take` in turn. Once there is no round, `guess` answers the rest."""

    def __init__(
        self, count: int, share: Fraction, learner: Learner, seed: int, *, packs: bool = False
    ) -> None:
        self._count, self._share, self._learner, self._seed = count, share, learner, seed
        self.packs = packs
        """Whether the learner's rows go in packs. It is turned off if those are often wrong."""
        self.checked: list[bool] = []
        """For each packed row that was checked, whether it got another answer alone."""
        self._is_unasked = np.ones(count, bool)
        """Whether a row is still to be asked alone."""
        self._is_packed = np.zeros(count, bool)
        self._labels: dict[int, Label] = {}
        self._fitted = self._taken = self._failed = 0
        self._trials: list[Trial] = []
        self._audit: Audit | None = None
        self._guesses, self._risks = np.empty((0, 0), np.int64), np.empty(0)
        self._margins = np.empty(0)
        # Among the draws: first of the learner's guesses, and then of packed answers.
        self._drawn_errors, self._expected_errors = np.zeros(2), np.zeros(2)
        self.drawn: list[tuple[Label, Label | None]] = []
        """The guess and the answer for each row of the audit."""

    @property
    def allowed_errors(self) -> int:
        return math.floor((1 - self._share) * (self._count - self._failed))

    @property
    def proven_share(self) -> float:
        """The least share of the lines with an answer that agree, but for the audit's risk."""
        most = self._audit.most_errors() if self._audit else int(self._is_unasked.sum())
        return 1 - most / max(self._count - self._failed, 1)

    def guess(self, row: int) -> Label:
        return tuple(self._guesses[row].tolist())

    def is_guess(self, row: int, label: Label | None) -> bool:
        return self._audit is not None and self.guess(row) == label

    def next_round(self) -> Round | None:
        """Choose the next rows, or return `None` if the proof is complete or all are asked."""
        rng = np.random.default_rng([self._seed, self._taken])
        left = np.flatnonzero(self._is_unasked)
        if not len(left) or (self._audit and self._audit.most_errors() <= self.allowed_errors):
            return None
        if self._audit:
            return self._next_of_audit(self._audit, left, rng)
        packed, unseen = left[self._is_packed[left]], left[~self._is_packed[left]]
        if len(packed) and not self.checked:
            return Round("check", rng.permutation(packed)[:_ROWS_TO_CHECK].tolist())
        packed_errors = self._packed_risk * len(packed)
        if not len(unseen):
            return self._draw(Audit(len(left)), packed_errors, left, rng)
        size = max(_MIN_ROUND, int(_GROWTH * (self._count - len(unseen))))
        if not self._trials:
            size = size if self._labels else max(size, _FIRST_ROUND)
            return Round("learn", rng.permutation(unseen)[: min(size, 10 * _FIRST_ROUND)].tolist())
        candidates = rng.permutation(unseen)[:_MAX_CANDIDATES]
        margins = self._predict(candidates)[1]
        order = np.argsort(margins, kind="stable")
        risks = risks_of(margins[order], self._trials)
        errors = float(risks.mean()) * len(unseen) + packed_errors
        # Only the rows that are asked leave the table, but the learner gains on all like them.
        net_risks = np.maximum(risks - self._packed_risk, 0) if self.packs else risks
        gains = np.cumsum(net_risks) * _GENERALIZATION * len(unseen) / len(candidates)
        is_useful = errors / len(left) <= max(_WORST_USEFUL_RATE, 1 - float(self._share))
        price = _COST_OF_A_PACKED_ROW if self.packs else 1
        if is_useful:
            worth = self._worth_asking(Audit(len(left)), errors, gains, price)
            if not worth:
                return self._draw(Audit(len(left)), errors, left, rng)
            size = min(size, worth)
        at_random = int(size * _SHARE_AT_RANDOM)
        chosen = dict.fromkeys([*candidates[:at_random], *candidates[order[: size - at_random]]])
        return Round("learn", [int(row) for row in chosen])

    def can_take(self, asked: Round) -> bool:
        """Whether a round that was chosen in an earlier run could come next."""
        if not all(0 <= row < self._count and self._is_unasked[row] for row in asked.rows):
            return False
        if asked.purpose == "learn":
            is_in_turn = not self._audit
        elif asked.purpose == "check":
            is_in_turn = not self._audit and bool(self._is_packed[asked.rows].all())
        else:
            can_guess = bool(self._trials) or bool(self._is_packed[self._is_unasked].all())
            is_in_turn = can_guess and (asked.purpose == "replace" or 0 < asked.rate < 1)
        return is_in_turn and len({*asked.rows}) == len(asked.rows)

    def take(
        self, asked: Round, answers: Sequence[Label | None], packed: Collection[int] = ()
    ) -> None:
        """Note a round's answers, in its rows' order. `None` is a row that failed.

        `packed` has the rows of a round of learning whose answers came from a pack.
        """
        rows = np.array(asked.rows, np.int64)
        if asked.purpose == "check":
            self._check(asked.rows, answers)
        elif asked.purpose == "learn":
            # Of many answers at the start, some are held back to try the learner on.
            order = np.random.default_rng(self._seed).permutation(len(rows))
            is_split = not self._labels and len(rows) >= 2 * _FIRST_ROUND
            for part in np.split(order, [len(rows) * 4 // 5] if is_split else []):
                self._learn(rows[part], [answers[at] for at in part])
        else:
            audit = self._audit or self._freeze_guesses()
            guesses = list(map(self.guess, asked.rows))
            errors = [guess != answer for guess, answer in zip(guesses, answers, strict=True)]
            if asked.purpose == "draw":
                audit.draw(errors, asked.rate)
                self.drawn += zip(guesses, answers, strict=True)
                kinds = self._is_packed[rows].astype(int)
                np.add.at(self._drawn_errors, kinds, errors)
                np.add.at(self._expected_errors, kinds, self._risks[rows])
            else:
                audit.take_out(errors)
        self._is_unasked[rows] = False
        self._is_unasked[list(packed)] = self._is_packed[list(packed)] = True
        self._failed += sum(answer is None for answer in answers)
        self._taken += 1

    @property
    def _packed_risk(self) -> float:
        return (sum(self.checked) + 0.25) / (len(self.checked) + 1) if self.checked else 0

    def _check(self, rows: list[int], answers: Sequence[Label | None]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            self.checked.append(answer != self._labels[row])
            self._labels[row] = answer or self._labels[row]
            self._is_packed[row] = False
        self._fitted = 0
        if sum(self.checked) > _WORST_USEFUL_PACKED_RATE * len(self.checked):
            self._labels = {r: label for r, label in self._labels.items() if not self._is_packed[r]}
            self.packs, self._trials = False, []
            self._is_packed[:] = False

    def _learn(self, rows: Indexes, answers: Sequence[Label | None]) -> None:
        known = {row: label for row, label in zip(rows.tolist(), answers, strict=True) if label}
        if self._labels and known:
            guesses, margins = self._predict(np.array([*known]))
            self._trials.append((margins, (guesses != np.array([*known.values()])).any(axis=1)))
        self._labels |= known

    def _predict(self, rows: Indexes) -> tuple[Indexes, Floats]:
        if self._fitted < len(self._labels):
            self._learner.fit(np.array([*self._labels]), np.array([*self._labels.values()]))
            self._fitted = len(self._labels)
        return self._learner.predict(rows)

    def _freeze_guesses(self) -> Audit:
        left = np.flatnonzero(self._is_unasked)
        guesses, margins = self._predict(left)
        self._guesses = np.zeros((self._count, guesses.shape[1]), np.int64)
        self._margins, self._risks = np.zeros(self._count), np.zeros(self._count)
        self._guesses[left], self._margins[left] = guesses, margins
        if self._trials:
            self._risks[left] = risks_of(margins, self._trials)
        for row in left[self._is_packed[left]].tolist():
            self._guesses[row], self._risks[row] = self._labels[row], self._packed_risk
        self._audit = Audit(len(left))
        return self._audit

    def _next_of_audit(self, audit: Audit, left: Indexes, rng: np.random.Generator) -> Round:
        found, expected = self._drawn_errors, self._expected_errors
        weights = np.array([_WEIGHT_OF_ESTIMATE, _WEIGHT_OF_CHECK])
        scales = (found + weights) / (expected + weights)
        risks = np.minimum(self._risks[left] * scales[self._is_packed[left].astype(int)], 1)
        order = np.lexsort((self._margins[left], -risks))
        unsure_first, risks = left[order], risks[order]
        if size := self._worth_asking(audit, float(risks.sum()), np.cumsum(risks)):
            return Round("replace", unsure_first[: max(size // 2, _MIN_ROUND // 2)].tolist())
        return self._draw(audit, float(risks.sum()), left, rng)

    def _worth_asking(self, audit: Audit, errors: float, gains: Floats, price: float = 1) -> int:
        """Return how many of the least sure rows would save more draws than they cost."""

        def cost(size: int) -> float:
            gain = min(float(gains[size - 1]), errors) if size else 0
            limit = self.allowed_errors + 1
            lacking = audit.evidence_lacking(min(limit + int(gain), audit.left))
            return size * price + draws_needed(lacking, errors - gain, limit, audit.left - size)

        sizes = np.geomspace(min(_MIN_ROUND, len(gains)), len(gains), 24).astype(int).tolist()
        if errors > self.allowed_errors:
            return int(min(sizes, key=cost))
        return int(min([0, *sizes], key=cost))

    def _draw(self, audit: Audit, errors: float, left: Indexes, rng: np.random.Generator) -> Round:
        limit = min(self.allowed_errors + 1, audit.left)
        needed = draws_needed(audit.evidence_lacking(limit), errors, limit, audit.left)
        size = int(min(max(needed / 4, _MIN_ROUND / 2), max(200, len(self.drawn) / 4)))
        rate = min(max(errors / len(left), 0.001), 0.999)
        return Round("draw", rng.choice(left, min(size, len(left)), replace=False).tolist(), rate)
