"""Timing whole processes, and printing a row of the table."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).parents[2] / ".bench"
RELAY, PYTHON = BENCH / "relay/bin/relay", BENCH / "relay/bin/python"
LLM = BENCH / "peers/bin/llm"


class Run(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def measure(*command, cwd=None, exits=0, **variables):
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
        assert os.waitstatus_to_exitcode(status) == exits, (command, errors.read())
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def medians(*commands, runs):
    """The commands take turns, so that a busy moment hits them all alike."""
    rounds = [[measure(*command) for command in commands] for _ in range(runs + 1)][1:]
    by_command = zip(*rounds, strict=True)
    return [Run(*map(statistics.median, zip(*each, strict=True))) for each in by_command]


def report(work, ours, theirs, unit, *, most=None, least=None):
    """With no goal, the row is only there for comparison."""
    ratio = theirs / ours if least else ours / theirs
    goal = outcome = ""
    if most or least:
        goal, is_met = (f"≤ {most}", ratio <= most) if most else (f"≥ {least}", ratio >= least)
        outcome = "met" if is_met else "MISSED"
    figures = f"{ours:,.2f} {unit} | {theirs:,.2f} {unit} | {ratio:.3g}"
    print(f"| {work} | {figures} | {goal} | {outcome} |", flush=True)


def target(url):
    return ["-m", "openai-compatible:m", "--base-url", url]
