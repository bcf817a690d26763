"""Made-up tables for the rounds of `--agreement`, with learners whose errors are fixed."""

from typing import NamedTuple

import numpy as np

from relaycli.runs.agreement.rounds import Rounds


class FixedLearner:
    def __init__(self, guesses, margins):
        self.guesses, self.margins = guesses, margins

    def fit(self, rows, labels):
        pass

    def predict(self, rows):
        return self.guesses[rows, None], self.margins[rows]


def just_under(rng, count):
    """Nothing tells the errors apart, and there are slightly too many."""
    return rng.permutation(count) < count * rng.uniform(0.051, 0.065), rng.random(count)


def misleading(rng, count):
    """The learner is surest where it is wrong."""
    is_wrong = rng.permutation(count) < count * 0.06
    return is_wrong, rng.random(count) + is_wrong * 0.3


def in_order(rng, count):
    return np.arange(count) >= count * 0.94, np.linspace(0, 1, count)


def noisy(rng, count):
    margins = rng.random(count)
    return rng.random(count) < 0.04 + 0.4 * (margins < 0.1), margins


def unlearnable(rng, count):
    return rng.random(count) < 0.5, rng.random(count)


def failing(rng, count):
    """The model fails on half of the rows that the learner has wrong."""
    return rng.permutation(count) < count * 0.075, rng.random(count)


WORLDS = {w.__name__: w for w in (just_under, misleading, in_order, noisy, unlearnable, failing)}


class Outcome(NamedTuple):
    count: int
    asked: int
    share: float


def simulate(world, seed, share):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(600, 3000))
    is_wrong, margins = WORLDS[world](rng, count)
    truth = rng.integers(2, size=count)
    fails = is_wrong & (rng.random(count) < 0.5) & (world == "failing")
    rounds = Rounds(count, share, FixedLearner(truth ^ is_wrong, margins), seed)
    asked = ask_until_proven(rounds, lambda row: None if fails[row] else (int(truth[row]),))
    differing = sum(rounds.guess(row) != (truth[row],) for row in {*range(count)} - {*asked})
    return Outcome(count, len(asked), 1 - differing / (count - fails[asked].sum()))


def ask_until_proven(rounds, answer):
    asked = []
    while chosen := rounds.next_round():
        rounds.take(chosen, [answer(row) for row in chosen.rows])
        asked += chosen.rows
    return asked
