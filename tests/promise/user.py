"""A user who runs a scenario's command through its mishaps, and notes what came of each try."""

import csv
import os
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.promise.model import short
from tests.promise.outputs import read_output
from tests.promise.rows import COLUMNS
from tests.promise.server import CALL_USD, COSTS, MODEL
from tests.support.command import RELAY, forked_relay
from tests.support.system import resource
from tests.support.upstream import Drop

TIMEOUT_SECONDS = 120


class Run(NamedTuple):
    exit: int
    stdout: str
    stderr: str
    output: list | None  # The file's lines, after exit 0.


class Attempt(NamedTuple):
    """One run of the command, or two at once."""

    kind: str
    rows: list
    runs: list
    calls: list  # Its lines of the ledger.
    requests: int  # Of every kind, billed or not.


class User:
    def __init__(self, scenario, server):
        self.attempts = []
        self._scenario, self._server = scenario, server
        self._has_ended = threading.Event()
        self._output = Path(f"out.{scenario.format}")
        self.write_rows(scenario.rows)
        profile = {"provider": "openai", "model": MODEL, "costs": COSTS}
        config = {
            "default": "main",
            "profiles": {"main": profile},
            "recipes": {"job": scenario.recipe.settings},
            "mask": ["email"] if scenario.masks else [],
        }
        Path("profiles.yaml").write_text(yaml.safe_dump(config))
        self._variables = {**os.environ, **server.env, "RELAY_PROFILES": "profiles.yaml"}

    def write_rows(self, rows):
        self.rows = rows
        with Path("rows.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS)
            writer.writeheader()
            writer.writerows(rows)

    def run(self):
        return self._attempt("plain", [self._output])

    def dry_run(self):
        return self._attempt("dry", [self._output], flags=["--dry-run"])

    def run_and_kill(self):
        def kill(process):
            process.kill()
            self._has_ended.wait()  # So that no further reply reaches it.
            return Drop()

        return self._attempt("killed", [self._output], at=self._scenario.kill_at, action=kill)

    def run_and_fill_disk(self):
        def fill(process):
            limit = self._scenario.file_size_limit
            if process.poll() is None:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))

        at = self._scenario.full_disk_at
        return self._attempt("full disk", [self._output], at=at, action=fill, cold=True)

    def run_two_at_once(self):
        self._server.delay = 0.05  # It makes the two meet more often. No check depends on it.
        attempt = self._attempt("two at once", [self._output, self._output.with_stem("copy")])
        self._server.delay = 0
        return attempt

    def _arguments(self, output):
        scenario = self._scenario
        arguments = ["run", "job", "--each", "rows.csv", "-o", output, "-j", scenario.jobs]
        if scenario.temperature is not None:
            arguments += ["--temperature", scenario.temperature]
        if scenario.cassette:
            arguments += ["--cassette", "calls.jsonl"]
        if scenario.budget:
            arguments += ["--max-cost", f"{scenario.budget * CALL_USD:.10f}"]
        if scenario.provider_batch:
            arguments += ["--provider-batch"]
        if scenario.agreement:
            arguments += ["--agreement", "95%"]
        if scenario.pack:
            arguments += ["--pack", scenario.pack]
        if scenario.where:
            arguments += ["--where", "team != 'east'"]
        if scenario.html:
            arguments += ["--html", output.with_suffix(".html")]
        if scenario.only_failed and output.exists():
            arguments += ["--only-failed"]
        return list(map(str, arguments))

    def _attempt(self, kind, outputs, *, flags=(), at=None, action=None, cold=False):
        server = self._server
        calls_before = len(server.ledger)
        requests_before = len(server.requests) + len(server.operations)
        commands = [[*self._arguments(output), *flags] for output in outputs]
        processes, has_started = [], threading.Event()
        self._has_ended.clear()

        def act():
            has_started.wait()
            return action(processes[0])

        server.on_request(at, act)
        try:
            processes += [self._start(command, cold) for command in commands]
            has_started.set()
            streams = [process.communicate(timeout=TIMEOUT_SECONDS) for process in processes]
        finally:
            for process in processes:
                process.kill()
            self._has_ended.set()
        server.settle()

        runs = []
        for process, (stdout, stderr), output in zip(processes, streams, outputs, strict=True):
            has_output = process.returncode == 0 and kind != "dry"
            lines = read_output(output) if has_output else None
            runs.append(Run(process.returncode, stdout, stderr, lines))
        requests = len(server.requests) + len(server.operations) - requests_before
        attempt = Attempt(kind, self.rows, runs, server.ledger[calls_before:], requests)
        self.attempts.append(attempt)
        print_attempt(attempt, commands[0])
        return attempt

    def _start(self, arguments, cold):
        """A forked command is no child of ours, so one that is to get a limit starts from cold."""
        command, variables = forked_relay(self._variables), self._variables
        if cold:
            # Under a limit on file sizes, Python would leave truncated bytecode in the checkout.
            command, variables = RELAY, variables | {"PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.Popen(
            [*command, *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )


def print_attempt(attempt, arguments):
    """pytest shows this for a seed that fails."""
    print(f"\n[{attempt.kind}] relay {' '.join(arguments)}")
    for call in attempt.calls:
        print(f"  billed, {call.ending}: {short(call.prompt)}")
    for run in attempt.runs:
        print(f"  exit {run.exit}")
        for line in run.stderr.splitlines():
            print(f"  | {line}")
