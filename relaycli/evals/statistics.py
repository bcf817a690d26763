"""Confidence intervals, significance and F1 for scores."""

import math
from collections import Counter
from collections.abc import Mapping
from statistics import NormalDist, fmean

SIGNIFICANCE = 0.05
_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)


def wilson_interval(passed: int, cases: int) -> tuple[float, float]:
    """Return Wilson's 95% interval of a proportion, which stays accurate near 0 and 1."""
    middle = passed + _Z**2 / 2
    margin = _Z * math.sqrt(passed * (cases - passed) / cases + _Z**2 / 4)
    low, high = ((middle + side * margin) / (cases + _Z**2) for side in (-1, 1))
    return low if passed else 0.0, high if passed < cases else 1.0


def mcnemar_p(better: int, worse: int) -> float:
    """Return the two-sided p-value of McNemar's exact test."""
    split = better + worse
    ways = tail = 1
    for taken in range(min(better, worse)):
        ways = ways * (split - taken) // (taken + 1)
        tail += ways
    return min(2 * tail / (1 << split), 1.0)


def macro_f1(confusion: Mapping[str, Mapping[str, int]]) -> float:
    """Return the mean F1 of the expected labels, from the counts by expected and given label."""
    given: Counter[str] = Counter()
    for row in confusion.values():
        given.update(row)
    return fmean(
        2 * row.get(label, 0) / (sum(row.values()) + given[label])
        for label, row in confusion.items()
    )
