"""relay beside its peers, on loopback. `make bench`, or `make bench ONLY="start_up batch"`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import peers
from tests.support.limits import Bucket
from tests.support.upstream import Failure, Reply, Upstream

BENCH = Path(__file__).parents[2] / ".bench"
RELAY, PYTHON = BENCH / "relay/bin/relay", BENCH / "relay/bin/python"
LLM = BENCH / "peers/bin/llm"


class Run(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def measure(*command, cwd=None, **variables):
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), **variables}
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        errors.seek(0)
        assert status == 0, (command, errors.read())
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def medians(*commands, runs):
    """The commands take turns, so that a busy moment hits them all alike."""
    rounds = [[measure(*command) for command in commands] for _ in range(runs + 1)][1:]
    by_command = zip(*rounds, strict=True)
    return [Run(*map(statistics.median, zip(*each, strict=True))) for each in by_command]


def report(work, ours, theirs, unit, *, most=None, least=None):
    ratio = ours / theirs if most else theirs / ours
    goal, met = (f"≤ {most}", ratio <= most) if most else (f"≥ {least}", ratio >= least)
    figures = f"{ours:,.2f} {unit} | {theirs:,.2f} {unit} | {ratio:.2f} | {goal}"
    print(f"| {work} | {figures} | {'met' if met else 'MISSED'} |", flush=True)


def target(url):
    return ["-m", "openai-compatible:m", "--base-url", url]


def batch_of(rows, url, jobs):
    Path("rows.txt").write_text("".join(f"row {number}\n" for number in range(rows)))
    Path("batch.jsonl").unlink(missing_ok=True)
    each = ["--each", "rows.txt", "-j", jobs, "--record", "batch.jsonl"]
    return measure(RELAY, "run", "ask", *each, *target(url))


def start_up(url):
    models = Path(".config/io.datasette.llm/extra-openai-models.yaml")
    models.parent.mkdir(parents=True)
    models.write_text(json.dumps([{"model_id": "m", "model_name": "m", "api_base": url}]))
    asking = [RELAY, "run", "ask", "hi", *target(url)], [LLM, "-m", "m", "--no-stream", "hi"]
    ours, theirs = medians(*asking, runs=15)
    report("`relay run ask hi`, beside `llm`", ours.seconds, theirs.seconds, "s", most=0.4)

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
    ours = batch_of(5064, url, 64).cpu - batch_of(64, url, 64).cpu
    loop = [measure(PYTHON, "-c", peers.LITELLM_LOOP, url, calls).cpu for calls in (5064, 64)]
    report("CPU a row, beside litellm", ours / 5, (loop[0] - loop[1]) / 5, "ms", most=0.33)
    paced = batch_of(2000, url.replace("/v1", "/delay/250/v1"), 32)
    report("2,000 rows at 250 ms, beside the ideal", paced.seconds, 15.625, "s", least=0.9)


def limits(_):
    """400 rows, 64 at a time, against a bucket that allows 20 a second."""
    Path("rows.txt").write_text("".join(f"row {number} {'word ' * 78}\n" for number in range(400)))
    for unit, size in (("requests", 1), ("tokens", 100)):
        for style, least in (("openai", 0.9), (None, 0.8)):
            work = f"A limit on {unit}, {'with' if style else 'no'} headers"
            ours, refusals = under_a_limit(unit, size, style, relay_batch)
            report(f"{work} ({refusals} refusals), beside the ideal", ours, 20, "s", least=least)
    theirs, refusals = under_a_limit("requests", 1, "openai", inspect_batch)
    figures = f"{theirs:,.2f} s | 20.00 s | {20 / theirs:.2f}"
    print(f"| inspect-ai on the first of these ({refusals} refusals) | {figures} | | |")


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


WRITE_CASSETTES = """
import json
from relaycli import invocation_digest
with open("large.jsonl", "w") as large, open("one.jsonl", "w") as one:
    for number in range(100_000):
        request = {"messages": [{"role": "user", "content": f"{number} " + "word " * 30}]}
        result = {"provider": "p", "model": "m", "modelSource": "configured", "outputText": "word " * 20,
                  "toolCalls": [], "usage": {"inputTokens": 9, "outputTokens": 2}, "latencyMs": 12.5}
        record = {"schemaVersion": 1, "requestDigest": invocation_digest(request), "request": request, "result": result}
        print(json.dumps(record), file=large)
    print(json.dumps(record), file=one)
"""  # noqa: E501


def replay(url):
    measure(PYTHON, "-c", WRITE_CASSETTES)
    large = Path("large.jsonl").absolute()
    node = ["env", "-C", BENCH, "node", "--input-type=module", "--eval", peers.NODE_REPLAY, large]
    ours, theirs = medians([RELAY, "replay", "--json", large], node, runs=3)
    work = f"Replay of {large.stat().st_size / 1e6:.0f} MB, beside the npm package"
    report(f"{work}: time", ours.seconds, theirs.seconds, "s", most=1)
    report(f"{work}: memory", ours.megabytes, theirs.megabytes, "MB", most=0.5)
    lookup = [RELAY, "run", "ask", "99999 " + "word " * 30, *target(url), "--replay"]
    among_many, alone = medians([*lookup, large], [*lookup, "one.jsonl"], runs=7)
    report("One lookup in it, beside one record", among_many.seconds, alone.seconds, "s", most=3)


def fixture(url):
    Path("test_relay.py").write_text(peers.RELAY_TESTS)
    Path("test_vcrpy.py").write_text(peers.VCRPY_TESTS)
    with_relay = ["env", "RELAY_MODEL=ollama:m", f"OLLAMA_HOST={url}", BENCH / "relay/bin/pytest"]
    with_vcrpy = [f"URL={url}/chat/completions", BENCH / "peers/bin/pytest", "test_vcrpy.py"]
    measure(*with_relay, "test_relay.py", "--relay-record")
    measure("env", "MODE=all", *with_vcrpy)
    ours, theirs = medians(
        [*with_relay, "test_relay.py"], ["env", "MODE=none", *with_vcrpy], runs=7
    )
    report("200 tests of five replays, beside vcrpy", ours.seconds, theirs.seconds, "s", most=1)


def main():
    chosen = [globals()[name] for name in sys.argv[1:]] or [
        start_up,
        batch,
        limits,
        replay,
        scaling,
        fixture,
    ]
    print("| Work | relay | Beside | Ratio | Goal | |\n|---|---|---|---|---|---|")
    program = [sys.executable, Path(__file__).with_name("server.py")]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                for benchmark in chosen:
                    benchmark(url)
        finally:
            server.kill()


main()
