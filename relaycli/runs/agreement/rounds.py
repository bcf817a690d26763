"""Which rows to ask about next, until the guesses for the rest are proven good enough.

First the learner is trained on the rows that it is least sure of. Then its guesses are fixed, and
there is one audit of them. If that goes badly, the least sure guesses are replaced by answers,
which the same audit takes into account. So the risk is spent once, however long it takes.
Estimates decide only what is asked, and never what is proven.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

import numpy as np
from sklearn.isotonic import IsotonicRegression

from relaycli.runs.agreement.audit import Audit, draws_needed
from relaycli.runs.agreement.learner import Floats, Indexes

Label = tuple[int, ...]
"""A code for each field."""

_FIRST_ROUND, _MIN_ROUND, _GROWTH = 100, 50, 0.1
_SHARE_AT_RANDOM = 0.15
_MAX_CANDIDATES = 20_000
# How many errors go when the learner is taught one, since it also learns of similar rows.
_GENERALIZATION = 1.5
# Guesses that are wrong more often than this are of no use, even where the share would allow them.
_WORST_USEFUL_RATE = 0.3
# The weight of the estimate against the audit's own findings, in errors.
_WEIGHT_OF_ESTIMATE = 10
_WEIGHT_DECAY = 0.8


class Learner(Protocol):
    """A classifier of rows, which it knows by their indexes."""

    def fit(self, rows: Indexes, labels: Indexes) -> None: ...
    def predict(self, rows: Indexes) -> tuple[Indexes, Floats]: ...


class Round(NamedTuple):
    """Rows to ask about. A `draw` is a random sample, with an expected `rate` of errors."""

    purpose: Literal["learn", "draw", "replace"]
    rows: list[int]
    rate: float = 0


class Rounds:
    """Call `next_round` and `take` in turn. Once there is no round, `guess` answers the rest."""

    def __init__(self, count: int, share: Fraction, learner: Learner, seed: int) -> None:
        self._count, self._share, self._learner, self._seed = count, share, learner, seed
        self._is_unasked = np.ones(count, bool)
        self._labels: dict[int, Label] = {}
        self._fitted = self._taken = self._failed = 0
        self._trials: list[tuple[Floats, Indexes]] = []
        """For each round, the margin of each guess that was put to the test, and if it failed."""
        self._audit: Audit | None = None
        self._guesses, self._risks = np.empty((0, 0), np.int64), np.empty(0)
        self._margins = np.empty(0)
        self._drawn_errors = self._expected_errors = 0.0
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

    def next_round(self) -> Round | None:
        """Choose the next rows, or return `None` if the proof is complete or all are asked."""
        rng = np.random.default_rng([self._seed, self._taken])
        left = np.flatnonzero(self._is_unasked)
        if not len(left) or (self._audit and self._audit.most_errors() <= self.allowed_errors):
            return None
        if self._audit:
            return self._next_of_audit(self._audit, left, rng)
        size = max(_MIN_ROUND, int(_GROWTH * (self._count - len(left))))
        if not self._trials:
            size = size if self._labels else max(size, _FIRST_ROUND)
            return Round("learn", rng.permutation(left)[: min(size, 10 * _FIRST_ROUND)].tolist())
        candidates = rng.permutation(left)[:_MAX_CANDIDATES]
        margins = self._predict(candidates)[1]
        order = np.argsort(margins, kind="stable")
        risks = self._risks_of(margins[order])
        errors = float(risks.mean()) * len(left)
        # Only the rows that are asked leave the table, but the learner gains on all like them.
        gains = np.cumsum(risks) * _GENERALIZATION * len(left) / len(candidates)
        is_useful = errors / len(left) <= max(_WORST_USEFUL_RATE, 1 - float(self._share))
        if is_useful and not self._worth_asking(Audit(len(left)), errors, gains):
            return self._draw(Audit(len(left)), errors, left, rng)
        at_random = int(size * _SHARE_AT_RANDOM)
        chosen = dict.fromkeys([*candidates[:at_random], *candidates[order[: size - at_random]]])
        return Round("learn", [int(row) for row in chosen])

    def can_take(self, asked: Round) -> bool:
        """Whether a round that was chosen in an earlier run could come next."""
        if asked.purpose == "learn":
            is_in_turn = not self._audit
        else:
            is_in_turn = bool(self._trials) and (asked.purpose == "replace" or 0 < asked.rate < 1)
        is_unasked = all(0 <= row < self._count and self._is_unasked[row] for row in asked.rows)
        return is_in_turn and is_unasked and len({*asked.rows}) == len(asked.rows)

    def take(self, asked: Round, answers: Sequence[Label | None]) -> None:
        """Note a round's answers, in its rows' order. `None` is a row that failed."""
        rows = np.array(asked.rows, np.int64)
        if asked.purpose == "learn":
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
                self._drawn_errors += sum(errors)
                self._expected_errors += float(self._risks[rows].sum())
            else:
                audit.take_out(errors)
        self._is_unasked[rows] = False
        self._failed += sum(answer is None for answer in answers)
        self._taken += 1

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

    def _risks_of(self, margins: Floats) -> Floats:
        """Estimate how likely each guess is wrong. Recent rounds count most."""
        tried, failed = (np.concatenate(each) for each in zip(*self._trials, strict=True))
        ages = [np.full(len(each), age) for age, (each, _) in enumerate(reversed(self._trials))]
        weights = _WEIGHT_DECAY ** np.concatenate(ages[::-1])
        curve = IsotonicRegression(increasing=False, out_of_bounds="clip")
        risks: Floats = curve.fit(tried, failed.astype(float), weights).predict(margins)
        return np.clip(risks, 0.002, 0.998)

    def _freeze_guesses(self) -> Audit:
        left = np.flatnonzero(self._is_unasked)
        guesses, margins = self._predict(left)
        self._guesses = np.zeros((self._count, guesses.shape[1]), np.int64)
        self._margins, self._risks = np.zeros(self._count), np.zeros(self._count)
        self._guesses[left], self._margins[left] = guesses, margins
        self._risks[left] = self._risks_of(margins)
        self._audit = Audit(len(left))
        return self._audit

    def _next_of_audit(self, audit: Audit, left: Indexes, rng: np.random.Generator) -> Round:
        found, expected = self._drawn_errors, self._expected_errors
        scale = (found + _WEIGHT_OF_ESTIMATE) / (expected + _WEIGHT_OF_ESTIMATE)
        unsure_first = left[np.argsort(self._margins[left], kind="stable")]
        risks = np.minimum(self._risks[unsure_first] * scale, 1)
        if size := self._worth_asking(audit, float(risks.sum()), np.cumsum(risks)):
            return Round("replace", unsure_first[: max(size // 2, _MIN_ROUND // 2)].tolist())
        return self._draw(audit, float(risks.sum()), left, rng)

    def _worth_asking(self, audit: Audit, errors: float, gains: Floats) -> int:
        """Return how many of the least sure rows would save more draws than they cost."""

        def cost(size: int) -> float:
            gain = min(float(gains[size - 1]), errors) if size else 0
            limit = self.allowed_errors + 1
            lacking = audit.evidence_lacking(min(limit + int(gain), audit.left))
            return size + draws_needed(lacking, errors - gain, limit, audit.left - size)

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
