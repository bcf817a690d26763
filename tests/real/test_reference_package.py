"""The npm package `@kontourai/relay` must replay what is recorded here."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.command import DATA, ROOT, json_lines, relay

SCRIPT = """
import { readFileSync } from "node:fs";
import { ReplayModelRuntime } from "@kontourai/relay";
const lines = JSON.parse(readFileSync(0, "utf8"));
const runtime = new ReplayModelRuntime(lines);
const calls = lines.filter((line) => line.request).map((line) => runtime.invoke(line.request));
console.log(JSON.stringify(await Promise.all(calls)));
"""


@pytest.mark.quick
def test_it_finds_each_of_our_records(upstream):
    awkward = {
        "type": "object",
        "properties": {"10": {"const": 1e-7}, "9": {"maximum": 1e21}, "😀": {}},
    }
    target = ["-m", "openai:m", "--base-url", upstream.url, "--record", "c.jsonl"]
    relay("run", "ask", "naïve\u2028\x1b", "--schema", json.dumps(awkward), *target, exits=5)
    for path in (
        Path("c.jsonl"),
        DATA / "stored/cassette-v1.jsonl",
        *ROOT.glob("cassettes/*.jsonl"),
    ):
        lines = json_lines(path)
        replayed = subprocess.run(
            ["node", "--input-type=module", "--eval", SCRIPT],
            input=json.dumps(lines).encode(),
            cwd=ROOT / ".real",
            stdout=subprocess.PIPE,
            check=True,
        )
        assert json.loads(replayed.stdout) == [line["result"] for line in lines if "result" in line]
