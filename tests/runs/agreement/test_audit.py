"""The guarantee, in simulation. `AGREEMENT_RUNS` lengthens it."""

import os
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binom, hypergeom

from relaycli.runs.agreement.audit import Audit
from tests.support.agreement import PACKERS, WORLDS, simulate, simulate_packs

RUNS = int(os.environ.get("AGREEMENT_RUNS", "40"))


@pytest.mark.parametrize(("size", "errors"), [(12, 3), (60, 4), (400, 21)])
@pytest.mark.parametrize("stated_rate", [0.01, 0.05, 0.3])
def test_the_true_count_is_seldom_ruled_out_however_often_one_looks(size, errors, stated_rate):
    """Exactly: the ratio depends only on how many draws and errors there have been."""
    alive, ruled_out = {0: 1.0}, 0.0
    for drawn in range(1, size + 1):
        after = dict.fromkeys(range(errors + 1), 0.0)
        for found, chance in alive.items():
            rate = (errors - found) / (size - drawn + 1)
            after[found] += chance * (1 - rate)
            after[min(found + 1, errors)] += chance * rate
        alive = {}
        for found, chance in after.items():
            if chance < 1e-7:
                ruled_out += chance
                continue
            audit = Audit(size)
            audit.draw([True] * found + [False] * (drawn - found), stated_rate)
            if audit.evidence_lacking(errors - found) <= 0:
                ruled_out += chance
            else:
                alive[found] = chance
    assert ruled_out <= 0.05


@pytest.mark.parametrize(("drawn", "found"), [(100, 0), (400, 8), (900, 30)])
def test_the_bound_is_near_that_of_an_exact_test_with_one_look(drawn, found):
    audit = Audit(5000)
    audit.draw([True] * found + [False] * (drawn - found), max(found / drawn, 0.001))
    exact = np.flatnonzero(hypergeom.cdf(found, 5000, np.arange(5000), drawn) > 0.05).max()
    assert exact <= audit.most_errors() + found <= 1.25 * exact


@pytest.mark.parametrize("world", WORLDS)
def test_the_share_is_missed_in_at_most_one_run_of_twenty(world):
    runs = [simulate(world, seed, Fraction(95, 100)) for seed in range(RUNS)]
    assert sum(run.share < 0.95 for run in runs) <= binom.ppf(0.99, RUNS, 0.05)
    assert all(run.asked <= run.count for run in runs)
    assert world == "unlearnable" or np.median([run.asked / run.count for run in runs]) < 0.95


@pytest.mark.parametrize("packer", PACKERS)
def test_the_share_covers_packed_answers_however_badly_a_model_packs(packer):
    runs = [simulate_packs(packer, seed, Fraction(95, 100)) for seed in range(RUNS)]
    assert sum(run.share < 0.95 for run, _ in runs) <= binom.ppf(0.99, RUNS, 0.05)
    still_packing = np.mean([rounds.packs for _, rounds in runs])
    assert still_packing < 0.05 if packer == "scrambles" else still_packing > 0.5
