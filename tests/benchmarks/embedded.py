"""The embedded model beside llama.cpp's server, on the same weights at 8 bits.

`LABELLED` names a CSV file with a column `input`; its column with the most labels is asked for.
`ROWS` is how many of its rows to draw, and `THREADS` how many threads each engine gets.
"""

import csv
import json
import os
import random
import subprocess
from math import sqrt
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.tasks import ignore
from relaycli.models.backends.local.model_files import find_model
from relaycli.models.backends.registry import DEMO_TARGET
from tests.benchmarks.measuring import BENCH, RELAY, measure, report

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TRIAGE = BENCH.parent / "examples/triage"
PEER = [BENCH / "llama/bin/python", Path(__file__).with_name("llama_peer.py")]
THREADS = os.environ.get("THREADS") or str(os.cpu_count())
VARIABLES = {
    "HF_HUB_CACHE": HF_HUB_CACHE,
    "RAYON_NUM_THREADS": THREADS,
    "CANDLE_NUM_THREADS": THREADS,
}


def embedded(_):
    shared_prompt()
    try:
        weights = find_model(MODEL, Path(), ignore)
    except ModelInvocationError as error:
        print(f"| Beside llama.cpp: skipped. {error.message} | | | | | |")
        return
    gguf = BENCH / "SmolLM2-1.7B-Q8_0.gguf"
    if not gguf.exists():
        subprocess.run([*PEER, "convert", weights, gguf], check=True)
    triage(gguf)
    if os.environ.get("LABELLED"):
        many_labels(gguf)
    else:
        print("| Many labels: skipped, since LABELLED names no file | | | | | |")


def label(recipe, rows, gguf=None, target=f"local:{MODEL}"):
    """Label rows, by llama.cpp if it gets a file. Return the run, and which answers are right."""
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["input"], *([text] for text, _ in rows)])
    Path("labelled.csv").unlink(missing_ok=True)
    command = [RELAY, "run", recipe, "--each", "rows.csv", "-o", "labelled.csv", "--fresh"]
    if gguf:
        command = [*PEER, "serve", gguf, *command, "--temperature", 0]
        target = "openai-compatible:m"
    run = measure(*command, "-m", target, **VARIABLES)
    answers = read_rows("labelled.csv")
    return run, [each["label"] == gold for each, (_, gold) in zip(answers, rows, strict=True)]


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def write_recipe(system, labels):
    schema = {"type": "object", "properties": {"label": {"enum": labels}}, "required": ["label"]}
    recipe = {"system": system, "prompt": "Message: {{ input }}", "schema": schema}
    Path("recipe.yaml").write_text(json.dumps(recipe))
    return "recipe.yaml"


def triage_rows():
    return [(row["input"], row["label"]) for row in read_rows(TRIAGE / "cases.csv")]


def shared_prompt():
    rules = [f"Rule {number}: read the whole message before you sort it." for number in range(100)]
    recipe = write_recipe("\n".join(rules), ["bug", "billing", "feature"])
    rows = [*triage_rows(), ("Nothing loads.", "bug"), ("I paid twice.", "billing")]
    find_model(DEMO_TARGET.removeprefix("local:"), Path(), ignore)
    one, _ = label(recipe, rows[:1], target=DEMO_TARGET)
    twenty, _ = label(recipe, rows, target=DEMO_TARGET)
    work = "135M: twenty rows under a long prompt, beside one"
    report(work, twenty.seconds, one.seconds, "s", most=3)
    report("The same: CPU", twenty.cpu, one.cpu, "s")


def triage(gguf):
    recipe, rows = TRIAGE / "triage.yaml", triage_rows()
    first, _ = label(recipe, rows[:1])
    ours, our_marks = label(recipe, rows)
    theirs, their_marks = label(recipe, rows, gguf)
    work = "1.7B: 18 rows with loading, beside llama.cpp"
    report(work, ours.seconds, theirs.seconds, "s", most=1)
    report("The same: CPU", ours.cpu, theirs.cpu, "s")
    report("The same: peak memory", ours.megabytes, theirs.megabytes, "MB", most=1.2)
    report("The same: right answers", sum(our_marks), sum(their_marks), "")
    print(f"| The first run of all, which quantises | {first.seconds:,.2f} s | | | | |")
    report("The same: peak memory", first.megabytes, theirs.megabytes, "MB")


def many_labels(gguf):
    table = read_rows(os.environ["LABELLED"])
    labels_of = {name: sorted({row[name] for row in table}) for name in table[0] if name != "input"}
    column = max(labels_of, key=lambda name: len(labels_of[name]))
    drawn = random.Random(0).sample(table, int(os.environ.get("ROWS", "100")))
    rows = [(row["input"], row[column]) for row in drawn]
    recipe = write_recipe("You sort customers' messages by what they want.", labels_of[column])
    seconds, cpu, megabytes, marks = [], [], [], []
    for file in (None, gguf):
        # A run of one row is taken off each, which leaves out loading and the shared prompt.
        one, _ = label(recipe, rows[:1], file)
        whole, right = label(recipe, rows, file)
        seconds.append((whole.seconds - one.seconds) / (len(rows) - 1))
        cpu.append((whole.cpu - one.cpu) / (len(rows) - 1))
        megabytes.append(whole.megabytes)
        marks.append(right)
    work = f"1.7B: a row under {len(labels_of[column])} labels, beside llama.cpp"
    report(work, *seconds, "s", most=0.7)
    report("The same: CPU", *cpu, "s")
    report("The same: peak memory", *megabytes, "MB")
    report_accuracy(*marks)


def report_accuracy(ours, theirs):
    """By a sign test on the rows that only one of the two got right."""
    disputed = sum(a != b for a, b in zip(ours, theirs, strict=True))
    is_met = sum(theirs) - sum(ours) <= 1.645 * sqrt(disputed)
    figures = f"{sum(ours)} | {sum(theirs)} | | no fewer, but for chance"
    print(f"| The same: right of {len(ours)} | {figures} | {'met' if is_met else 'MISSED'} |")
