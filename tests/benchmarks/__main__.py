"""relay beside its peers, on loopback. `make bench`, or `make bench ONLY="start_up batch"`.

`features` prints a table of its own, and `features:WORD` only the rows that have this word.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import peers
from tests.benchmarks.embedded import embedded
from tests.benchmarks.features.table import features
from tests.benchmarks.growth import chat, comparisons, evals, log, replay
from tests.benchmarks.jobs import LABEL, groups, long_input, steps
from tests.benchmarks.labelling import agreement, agreement_calls, million, packing
from tests.benchmarks.measuring import (
    BENCH,
    LLM,
    PYTEST,
    PYTHON,
    RELAY,
    measure,
    medians,
    report,
    serving,
    target,
)
from tests.benchmarks.programs import capture, guard, large_body, pass_through, proxy
from tests.support.limits import Bucket
from tests.support.upstream import Failure, Reply, Upstream


def batch_of(rows, url, jobs):
    Path("rows.txt").write_text("".join(f"row {number}\n" for number in range(rows)))
    Path("batch.jsonl").unlink(missing_ok=True)
    each = ["--each", "rows.txt", "-j", jobs, "--record", "batch.jsonl"]
    return measure(RELAY, "run", "ask", *each, *target(url))


def labelled(rows, url):
    Path("rows.txt").write_text("".join(f"row {number} of {rows}\n" for number in range(rows)))
    each = ["--each", "rows.txt", "-j", 64, "--schema", json.dumps(LABEL)]
    return measure(RELAY, "run", "ask", *each, *target(url))


def start_up(url):
    models = Path(".config/io.datasette.llm/extra-openai-models.yaml")
    models.parent.mkdir(parents=True)
    models.write_text(json.dumps([{"model_id": "m", "model_name": "m", "api_base": url}]))
    asking = [RELAY, "hi there", *target(url)], [LLM, "-m", "m", "--no-stream", "hi there"]
    ours, theirs, bare = medians(*asking, [PYTHON, "-c", peers.BARE_ASK, "hi", url], runs=15)
    report("`relay QUESTION`, beside `llm`", ours.seconds, theirs.seconds, "s", most=0.3)
    report("The same request with only relay's libraries", bare.seconds, theirs.seconds, "s")

    Path("names.yaml").write_text((BENCH.parent / "profiles/fallback.yaml").read_text())
    tab = (
        f"PATH={RELAY.parent}; source {BENCH.parent}/completions/relay.bash; "
        "COMP_LINE='relay run ask --profiles names.yaml -m pri'; COMP_POINT=${#COMP_LINE}; "
        "_relay; [[ $COMPREPLY == primary ]]"
    )
    helped, completed, theirs = medians(
        [RELAY, "--help"], ["bash", "-c", tab], [LLM, "--help"], runs=15
    )
    report("`relay --help`, beside `llm --help`", helped.seconds, theirs.seconds, "s", most=0.25)
    report("A completion, beside `llm --help`", completed.seconds, theirs.seconds, "s", most=0.25)


def batch(url):
    # A run of 64 rows is taken off each, which leaves start-up out.
    ours = labelled(5064, url).cpu - labelled(64, url).cpu
    loop = [measure(PYTHON, "-c", peers.LITELLM_LOOP, url, calls).cpu for calls in (5064, 64)]
    work = "CPU a row, with a schema and the cache, beside litellm"
    report(work, ours / 5, (loop[0] - loop[1]) / 5, "ms", most=0.35)
    pieces = url.replace("/v1", "/pieces/v1")
    ours = batch_of(2064, pieces, 64).cpu - batch_of(64, pieces, 64).cpu
    loop = [measure(PYTHON, "-c", peers.LITELLM_LOOP, pieces, calls).cpu for calls in (564, 64)]
    work = "CPU a row in 200 pieces, beside litellm"
    report(work, ours / 2, (loop[0] - loop[1]) * 2, "ms", most=0.1)
    paced = batch_of(2000, url.replace("/v1", "/delay/250/v1"), 32)
    report("2,000 rows at 250 ms, beside the ideal", paced.seconds, 15.625, "s", least=0.9)


def limits(_):
    """400 rows, 64 at a time, against a bucket that allows 20 a second."""
    Path("rows.txt").write_text("".join(f"row {number} {'word ' * 78}\n" for number in range(400)))
    for unit, size in (("requests", 1), ("tokens", 100)):
        for style, least in (("openai", 0.9), (None, 0.8)):
            work = f"A limit on {unit}, {'with' if style else 'no'} headers"
            ours, refusals = under_a_limit(unit, size, style, relay_batch)
            report(f"{work} ({refusals} throttled), beside the ideal", ours, 20, "s", least=least)
    theirs, refusals = under_a_limit("requests", 1, "openai", inspect_batch)
    figures = f"{theirs:,.2f} s | 20.00 s | {20 / theirs:.2f}"
    print(f"| inspect-ai on the first of these ({refusals} throttled) | {figures} | | |")


def inspect_batch(url):
    return measure(BENCH / "peers/bin/python", "-c", peers.INSPECT_EVAL, url, LOCAL_API_KEY="none")


def relay_batch(url):
    return measure(RELAY, "run", "ask", "--each", "rows.txt", "-j", 64, *target(url))


def under_a_limit(unit, size, style, run):
    bucket = Bucket(time.monotonic, 20 * size, 20 * size, unit, style)

    def limited(_):
        is_accepted, headers = bucket.take(size)
        refusal = Failure(429, f"Rate limit reached on {unit}", headers)
        return Reply("ok", delay=0.5, headers=headers) if is_accepted else refusal

    with Upstream(limited) as server:
        return run(server.url).seconds, bucket.refusals


def scaling(url):
    small, large = batch_of(10_000, url, 64), batch_of(100_000, url, 64)
    report("100,000 rows, beside 10,000: time", large.seconds, small.seconds, "s", most=11)
    report("100,000 rows, beside 10,000: memory", large.megabytes, small.megabytes, "MB", most=1.5)


def fixture(url):
    Path("test_relay.py").write_text(peers.RELAY_TESTS)
    Path("test_vcrpy.py").write_text(peers.VCRPY_TESTS)
    model = {"provider": "openai-compatible", "model": "m", "base_url": url}
    Path("fixture.yaml").write_text(json.dumps({"default": "m", "profiles": {"m": model}}))
    with_relay = [*PYTEST, "--relay-profiles=fixture.yaml"]
    with_vcrpy = [f"URL={url}/chat/completions", BENCH / "peers/bin/pytest", "test_vcrpy.py"]
    measure(*with_relay, "test_relay.py", "--relay-record")
    measure("env", "MODE=all", *with_vcrpy)
    ours, theirs = medians(
        [*with_relay, "test_relay.py"], ["env", "MODE=none", *with_vcrpy], runs=7
    )
    report("200 tests of five replays, beside vcrpy", ours.seconds, theirs.seconds, "s", most=1)


def main():
    everything = [start_up, batch, limits, replay, scaling, fixture, pass_through, capture]
    everything += [large_body, comparisons, evals, chat, log, proxy, guard]
    everything += [steps, groups, long_input, agreement, agreement_calls, packing, million]
    everything += [embedded]
    names = sys.argv[1:] or [*(benchmark.__name__ for benchmark in everything), "features"]
    chosen = [globals()[name] for name in names if not name.startswith("features")]
    words = [name.partition(":")[2] for name in names if name.startswith("features")]
    with serving() as port, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        url = f"http://127.0.0.1:{port}/v1"
        if chosen:
            print("| Work | relay | Beside | Ratio | Goal | |\n|---|---|---|---|---|---|")
        for benchmark in chosen:
            benchmark(url)
        if words:
            features(url, words)


main()
