"""`--agreement`, on the CSV file that `LABELLED` names: a column `input`, and some of labels."""

import csv
import json
import os
import random
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np

from relaycli.runs.agreement.learner import TextLearner
from relaycli.runs.agreement.rounds import Rounds
from tests.benchmarks.measuring import BENCH, RELAY, measure, report, target
from tests.support.agreement import ask_until_proven
from tests.support.packs import PackingModel
from tests.support.prompt_cache import CachingServer
from tests.support.upstream import Reply, Upstream

SHARES, SEEDS = (90, 93, 95, 97, 99), range(5)
TRAINING_SIZES = (500, 1000, 2000, 3000, 4000, 5000)


@cache
def table():
    if not (path := os.environ.get("LABELLED")):
        return {}
    with Path(path).open(newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


@cache
def learner():
    texts = table()["input"]
    return TextLearner(len(texts), texts.__getitem__)


def codes_of(column):
    return np.unique(table()[column], return_inverse=True)[1]


def with_relay(column, percent, seed):
    """Return the calls, and the share of the lines that are right."""
    codes = codes_of(column).tolist()
    rounds = Rounds(len(codes), Fraction(percent, 100), learner(), seed)
    asked = ask_until_proven(rounds, lambda row: (codes[row],))
    wrong = sum(rounds.guess(row) != (codes[row],) for row in {*range(len(codes))} - {*asked})
    return len(asked), 1 - wrong / len(codes)


def with_bargain(column, percent, seed, size):
    """The same learner, trained on a random sample, is its cheaper model."""
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    codes = codes_of(column)
    sample, rest = np.split(np.random.default_rng(seed).permutation(len(codes)), [size])
    learner().fit(sample, codes[sample, None])
    guesses, margins = learner().predict(rest)

    class Classifier(Proxy):
        def proxy_func(self, at):
            return guesses[at, 0], margins[at]

    class Model(Oracle):
        def oracle_func(self, at, guess):
            return guess == codes[rest[at]], codes[rest[at]]

    # The sample's lines are right already, so the rest may be wrong more often.
    share = 1 - (1 - percent / 100) * len(codes) / len(rest)
    models = Classifier(verbose=False, max_workers=1), Model(verbose=False, max_workers=1)
    method = BARGAIN_A(*models, target=share, delta=0.05, verbose=False, seed=seed)
    return size + sum(method.process(range(len(rest)), return_oracle_usage=True)[1])


def agreement(_):
    curves = {}
    with ProcessPoolExecutor() as pool:

        def over_seeds(method, column, percent, *more):
            runs = [pool.submit(method, column, percent, seed, *more) for seed in SEEDS]
            return [run.result() for run in runs]

        for column in sorted(table().keys() - {"input"}):
            for percent in SHARES:
                calls, right = zip(*over_seeds(with_relay, column, percent), strict=True)
                theirs = min(
                    median(over_seeds(with_bargain, column, percent, n)) for n in TRAINING_SIZES
                )
                work = f"`{column}` at {percent}% (at least {min(right):.1%} agree), beside BARGAIN"
                report(work, median(calls), theirs, "calls", most=1)
                curves.setdefault(f"{column}, relay", []).append(median(calls))
                curves.setdefault(f"{column}, BARGAIN", []).append(theirs)
    if curves:
        plot(curves, len(table()["input"]), BENCH / "agreement.svg")


def plot(curves, rows, path):
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for at, (name, calls) in enumerate(curves.items()):
        axes.plot(SHARES, calls, ":o" if at % 2 else "-o", color=f"C{at // 2}", label=name)
    axes.set(xlabel="--agreement, in %", ylabel=f"Calls for {rows:,} rows", ylim=(0, rows))
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def agreement_calls(_):
    """The median of nine seeds, at 95%."""
    with ProcessPoolExecutor() as pool:
        for column, most in (("topic", 1800), ("intent", 3600)) if table() else ():
            runs = [pool.submit(with_relay, column, 95, seed) for seed in range(9)]
            asked, right = zip(*(run.result() for run in runs), strict=True)
            work = f"Calls for `{column}` at 95% (at least {min(right):.1%} agree), beside its goal"
            report(work, median(asked), most, "calls", most=1)


def packing(_):
    """What labelling `intent` costs, where output costs five times as much as input."""
    if not table():
        return
    labels = dict(zip(map(str.strip, table()["input"]), table()["intent"], strict=True))
    names = sorted({*labels.values()})
    listed = "".join(f"- {name}: {name.replace('_', ' ')}\n" for name in names)
    recipe = {
        "prompt": f"Say what a bank's customer asks about.\n{listed}\nMessage: {{{{ input }}}}",
        "schema": {"type": "object", "properties": {"intent": {"enum": names}}},
    }
    Path("intent.yaml").write_text(json.dumps(recipe))

    def answer(prompt):
        return {"intent": labels[prompt.partition("\nMessage: ")[2].strip()]}

    def cost(*flags, prompt_cache="off"):
        cache = CachingServer("anthropic", PackingModel(answer), delay=0)
        with Upstream(cache) as server:
            profile = {
                "provider": "anthropic",
                "model": "claude-sonnet-4-6",
                "base_url": server.url,
            }
            profiles = {"default": "m", "profiles": {"m": profile | {"prompt_cache": prompt_cache}}}
            Path("profiles.yaml").write_text(json.dumps(profiles))
            each = ["--each", os.environ["LABELLED"], "--fresh", "-j", 8, *flags]
            variables = {"RELAY_PROFILES": "profiles.yaml", "ANTHROPIC_API_KEY": "none"}
            measure(RELAY, "run", "intent.yaml", *each, **variables)
        paid = sum(plain + 0.1 * read + 1.25 * written for plain, read, written in cache.usages)
        return (paid + 5 * cache.output_tokens) * 3 / 1e6

    plain = cost()
    work = "`intent` with `--pack 25`"
    report(
        f"{work} and no prompt cache, beside a call a row", cost("--pack", 25), plain, "$", least=8
    )
    agreeing = cost("--pack", 25, "--agreement", "95%", prompt_cache="auto")
    report(f"{work}, `--agreement 95%` and the prompt cache", agreeing, plain, "$", least=30)


def million(_):
    """Each row is one of the file's, with a word dropped and two put in."""
    if not table():
        return
    dice, labels = random.Random(0), {}
    column = min(table().keys() - {"input"}, key=lambda name: len({*table()[name]}))
    rows = list(zip(table()["input"], table()[column], strict=True))
    words = sorted({word for text, _ in rows for word in text.split()})
    while len(labels) < 1_000_000:
        text, label = dice.choice(rows)
        own = text.split()
        own[dice.randrange(len(own))] = dice.choice(words)
        own.insert(dice.randrange(len(own)), dice.choice(words))
        labels[" ".join(own)] = label
    with Path("million.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["input"], *([text] for text in labels)])
    schema = {"type": "object", "properties": {"label": {"enum": sorted({*labels.values()})}}}
    each = ["--each", "million.csv", "--schema", json.dumps(schema), "-o", "labelled.csv"]
    with Upstream(lambda request: Reply(value={"label": labels[request.prompt]})) as server:
        run = measure(RELAY, "run", "ask", *each, "--agreement", "95%", *target(server.url))
    with Path("labelled.csv").open(newline="") as file:
        lines = zip(csv.DictReader(file), labels.values(), strict=True)
        right = sum(line["label"] == label for line, label in lines) / len(labels)
    work = f"A million rows at 95% ({len(server.requests):,} calls, {right:.1%} agree)"
    report(f"{work}: time, beside 15 minutes", run.seconds, 900, "s", most=1)
    report("The same: memory, beside 4 GB", run.megabytes, 4000, "MB", most=1)
