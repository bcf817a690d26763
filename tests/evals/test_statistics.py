"""An eval's figures, against scipy's and scikit-learn's."""

import random
from collections import Counter, defaultdict

import pytest

from relaycli.evals.scores import FieldScore
from relaycli.evals.statistics import mcnemar_p, wilson_interval


def test_intervals_and_the_paired_test_agree_with_scipy():
    from scipy.stats import binomtest

    seeded = random.Random(1)
    sizes = [1, 2, 5, 20, 200, 5000, *(seeded.randint(1, 3000) for _ in range(40))]
    for cases in sizes:
        for passed in (0, cases // 2, seeded.randint(0, cases), cases):
            reference = binomtest(passed, cases)
            bounds = reference.proportion_ci(method="wilson")
            assert wilson_interval(passed, cases) == pytest.approx(tuple(bounds), abs=1e-12)
            assert mcnemar_p(passed, cases - passed) == pytest.approx(reference.pvalue, rel=1e-6)
    assert mcnemar_p(0, 0) == 1


def test_accuracy_and_f1_agree_with_scikit_learn():
    from sklearn.metrics import accuracy_score, f1_score

    seeded = random.Random(2)
    for _ in range(40):
        expected = seeded.choices("abcde", [9, 5, 2, 1, 1], k=seeded.randint(1, 200))
        skill = seeded.random()
        given = [each if seeded.random() < skill else seeded.choice("abcxy") for each in expected]
        confusion = defaultdict(Counter)
        for right, said in zip(expected, given, strict=True):
            confusion[right][said] += 1
        field = FieldScore(confusion)
        assert field.accuracy == pytest.approx(accuracy_score(expected, given))
        reference = f1_score(expected, given, labels=sorted({*expected}), average="macro")
        assert field.macro_f1 == pytest.approx(reference)
