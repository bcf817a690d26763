"""`relay eval`, and comparing fields of recordings."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest

from tests.support.command import json_lines, relay, steady
from tests.support.upstream import Failure, Reply

EVAL = ("eval", "v1", "--each", "cases.csv", "--expect", "label")
BOTH = (*EVAL, "-m", "small", "-m", "big")
MARKUP = '</div><script>alert(1)</script><img src=x> ]]> & \x1b[31m "'


def test_the_report(configure, snapshot):
    configure(checks=[{"name": "kind", "that": "'ticket 4:' not in output.reason"}])
    done = relay(*BOTH)
    assert re.sub(r"TIME +", "TIME", steady(done.stderr + done.stdout)) == snapshot


def test_json_has_a_line_for_each_pair_with_recipes_outermost(configure):
    lines = json_lines(relay(*BOTH, "v2", "--json", "-o", "out.xlsx").stdout)
    pairs = [(line.pop("recipe"), line.pop("target")) for line in lines]
    assert pairs == [("v1", "small"), ("v1", "big"), ("v2", "small"), ("v2", "big")]
    assert lines[0]["errors"] == 1
    assert lines[0]["versusFirst"] is None
    assert lines[1].pop("medianLatencyMs") > 0
    confusion = {"bug": {"bug": 10}, "question": {"bug": 1, "question": 9}}
    f1 = pytest.approx((20 / 21 + 18 / 19) / 2)
    assert lines[1] == {
        "cases": 20,
        "passed": 19,
        "errors": 0,
        "score": 0.95,
        "checks": {},
        "costUsd": 0.2,
        "interval": pytest.approx([0.7639, 0.9911], abs=1e-4),
        "fields": {"label": {"accuracy": 0.95, "macroF1": f1, "confusion": confusion}},
        "versusFirst": {"better": 9, "worse": 0, "p": 2 / 2**9},
    }
    header, *rows = openpyxl.load_workbook("out.xlsx").active.values
    assert header == ("row", "recipe", "target", "input", "Label", "output", "passed", "failures")
    assert sum(row[6] for row in rows) == sum(line["passed"] for line in lines)


def test_a_recording_gates_with_no_server_and_a_changed_prompt_is_a_miss(configure, upstream):
    judged = [{"name": "polite", "judge": "It is polite.", "profile": "judge"}]
    configure(checks=judged)
    gate = (*EVAL, "-m", "big", "--json")
    recorded = relay(*gate, "--record", "calls.jsonl").stdout
    upstream.stop()
    assert relay(*gate, "--replay", "calls.jsonl", "--min", "90%").stdout == recorded
    assert "18 of 20" in relay(*gate, "--replay", "calls.jsonl", "--min", 0.91, exits=1).stderr
    for change in ({"system": "Be brief."}, {"checks": [judged[0] | {"judge": "It is kind."}]}):
        configure(**{"checks": judged} | change)
        assert relay(*gate, "--replay", "calls.jsonl", exits=6).stdout == ""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, _attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_markup_stays_text_and_disagreements_come_first(configure, upstream):
    upstream.script(lambda r: Reply(MARKUP if r.body["model"] == "small" else "=1+1"))
    with Path("cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("input", "label"), ("both fail", "x"), (MARKUP, "=1+1")])
    done = relay("eval", "ask", *BOTH[2:], "--html", "p.html", "--junit", "j.xml", "-o", "out.csv")
    page = Page(Path("p.html").read_text())
    assert not page.tags & {"script", "img"}
    assert MARKUP.replace("\x1b", "\\x1b") in page.texts
    assert page.texts.index("Disagreements: 1") < page.texts.index("both fail")
    assert "\x1b" not in done.stdout
    suites = ElementTree.parse("j.xml").getroot()
    assert [suite.get("failures") for suite in suites] == ["2", "1"]
    assert "<script>" in suites.find(".//failure").get("message")
    assert ",=1+1" not in Path("out.csv").read_text()


def test_a_run_that_stops_gives_no_score(configure, upstream):
    upstream.script(Failure(401))
    assert relay(*BOTH, "--html", "p.html", exits=3).stdout == ""
    assert not Path("p.html").exists()
    assert "20 rows, 0 cached" in relay(*BOTH, "--dry-run").stderr
    assert "from 0 to 1" in relay(*BOTH, "--min", 90, exits=2).stderr


def test_a_python_check_in_a_file_that_was_found_needs_approval_even_on_replay(configure):
    relay(*EVAL, "-m", "big", "--record", "calls.jsonl")
    Path("checks.py").write_text("open('ran', 'w')\ndef sound(output): return True")
    configure(checks=[{"name": "own", "python": "checks.py:sound"}])
    replay = (*EVAL, "-m", "big", "--replay", "calls.jsonl")
    assert "recipes.v1.checks.own" in relay(*replay, exits=2).stderr
    assert not Path("ran").exists()
    relay(*replay, "--profiles", "relay.yaml")


def test_recordings_are_compared_by_a_field(configure, upstream):
    upstream.script(lambda r: Reply(value={"label": "bug", "reason": r.body["model"]}))
    relay("run", "v1", "--each", "cases.csv", "--limit", 2, "-m", "big", "--record", "old.jsonl")
    against = ("replay", "old.jsonl", "--against", "small")
    assert "Did you mean 'label'" in relay(*against, "--field", "lable", exits=2).stderr
    assert len(upstream.requests) == 2
    done = relay(*against, "--field", "label", "--record", "new.jsonl", "--json")
    assert [line["verdict"] for line in map(json.loads, done.stdout.splitlines())] == ["same"] * 2
    diff = ("cassette", "diff", "old.jsonl", "new.jsonl", "--field", "label")
    assert "100% identical" in relay(*diff).stdout
    assert "2 changed" in relay(*diff, "--field", "reason", exits=1).stdout
