"""Timing whole processes, and printing a row of the table."""

import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).parents[2] / ".bench"
RELAY, PYTHON = BENCH / "relay/bin/relay", BENCH / "relay/bin/python"
LLM = BENCH / "peers/bin/llm"
# Without the plugins of relay's own tests, in case its venv has them.
PYTEST = [BENCH / "relay/bin/pytest"]
PYTEST += [f"-pno:{name}" for name in ("hypothesispytest", "recording", "syrupy", "xdist")]


class Run(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


# A process's peak memory starts at its parent's, so the parent must be a small one.
LAUNCHER = """
import os, sys, time
silent = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in (0, 1)]
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silent), 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""  # noqa: E501


def measure(*command, exits=0, **variables):
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), **variables}
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, env=environment, capture_output=True)
    assert done.returncode == exits, (command, done.stderr)
    return Run(*map(float, done.stdout.split()))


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


@contextmanager
def serving(*tls_files):
    """Run the server that costs next to nothing, and yield its port."""
    program = [sys.executable, "-m", "tests.benchmarks.server", *map(os.path.abspath, tls_files)]
    with subprocess.Popen(program, cwd=BENCH.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def target(url):
    return ["-m", "openai-compatible:m", "--base-url", url]
