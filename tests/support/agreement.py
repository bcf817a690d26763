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


def ask_until_proven(rounds, answer, answer_packed=None):
    """Return the rows that were asked alone. `answer_packed` takes a whole round."""
    asked = []
    while chosen := rounds.next_round():
        if rounds.packs and chosen.purpose == "learn":
            answers = answer_packed(chosen.rows)
            packed = [row for row, given in zip(chosen.rows, answers, strict=True) if given]
        else:
            answers, packed = [None] * len(chosen.rows), []
        pairs = zip(chosen.rows, answers, strict=True)
        rounds.take(chosen, [given or answer(row) for row, given in pairs], packed)
        asked += sorted({*chosen.rows} - {*packed})
    return asked


def shifts(rng, answers):
    """In one pack of five, a row is passed over and the later answers move up."""
    at = rng.integers(len(answers)) if rng.random() < 0.2 else len(answers)
    return [*answers[:at], *answers[at + 1 :], None][: len(answers)]


def drops(rng, answers):
    return [None if rng.random() < 0.1 else each for each in answers]


def repeats(rng, answers):
    pairs = zip([answers[0], *answers], answers, strict=False)
    return [before if rng.random() < 0.12 else own for before, own in pairs]


def tires(rng, answers):
    return [(1 - own[0],) if rng.random() < at / 150 else own for at, own in enumerate(answers)]


def scrambles(rng, answers):
    return [answers[at] for at in rng.permutation(len(answers))]


PACKERS = {each.__name__: each for each in (shifts, drops, repeats, tires, scrambles)}


def simulate_packs(packer, seed, share):
    """The learner is nearly good enough by itself, so that the packs' errors tip the scale."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(600, 3000))
    truth, margins = rng.integers(2, size=count), rng.random(count) * 2
    is_wrong = rng.random(count) < 0.03 + 0.45 * np.exp(-4 * margins)
    rounds = Rounds(count, share, FixedLearner(truth ^ is_wrong, margins), seed, packs=True)

    def answer(row):
        return (int(truth[row]),)

    def answer_packed(rows):
        packs = (list(map(answer, rows[at : at + 25])) for at in range(0, len(rows), 25))
        return [given for pack in packs for given in PACKERS[packer](rng, pack)]

    asked = ask_until_proven(rounds, answer, answer_packed)
    differing = sum(rounds.guess(row) != answer(row) for row in {*range(count)} - {*asked})
    return Outcome(count, len(asked), 1 - differing / count), rounds
