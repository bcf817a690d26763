"""A score depends only on each case's first answers."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from relaycli import ModelInvocationError, Project
from tests.support import profiles
from tests.support.command import json_lines, relay
from tests.support.upstream import Failure, Hang, Reply

configure = profiles.configure
EVAL = ("eval", "ask", "--each", "cases.csv", "--expect", "gold", "--json")
BATCH = ("run", "ask", "--each", "cases.csv")
TAPE, RECORD, REPLAY = ((flag, "c.jsonl") for flag in ("--cassette", "--record", "--replay"))
FILTERED = Failure(400, "The prompt was turned down.", error={"code": "content_filter"})
YES, CUT = Reply("yes"), Reply("yes", stop="length")


@pytest.fixture(autouse=True)
def cases():
    Path("cases.csv").write_text("input,gold\na,yes\nb,yes\n")


def for_b(server, step):
    server.script(lambda request: step if request.prompt == "b" else YES)


def score(*flags):
    return json.loads(relay(*EVAL, *flags).stdout)["score"]


@pytest.mark.parametrize("failure", [Failure(500), Failure(503), Failure(429), Hang()])
def test_an_outage_gives_no_score_until_it_is_answered(server, configure, failure):
    if isinstance(failure, Hang):
        configure({"request_timeout_ms": 1000})
    for_b(server, failure)
    done = relay(*EVAL, "--wait", "0s", "-j", 1, "-o", "out.csv", "--junit", "j.xml", exits=4)
    assert done.stdout == ""
    assert not Path("out.csv").exists()
    assert not Path("j.xml").exists()
    server.script(YES)
    assert score() == 1
    assert [request.prompt for request in server.requests].count("a") == 1


@pytest.mark.anyio
async def test_a_judges_outage_raises(server):
    recipe = {"prompt": "{{ input }}", "checks": [{"name": "kind", "judge": "It is kind."}]}
    server.script(lambda request: Failure(500) if "answer" in request.prompt else YES)
    async with Project() as project:
        with pytest.raises(ModelInvocationError, match="no score yet, since 2 calls"):
            await project.eval(recipe, "cases.csv")
        server.script(Reply(value={"reason": "Fine.", "pass": True}))
        assert [each.score for each in await project.eval(recipe, "cases.csv")] == [1]


@pytest.mark.parametrize("first", [CUT, FILTERED])
@pytest.mark.parametrize("batch", [TAPE, RECORD])
def test_only_an_eval_replaces_an_evals_answers_in_a_cassette(server, first, batch):
    for_b(server, first)
    assert score(*TAPE) == 0.5
    server.script(YES)
    relay(*BATCH, *batch)
    assert score(*TAPE) == 0.5
    relay("cassette", "prune", "c.jsonl")
    assert score(*REPLAY) == 0.5
    relay(*BATCH, *REPLAY)
    relay("replay", "c.jsonl")
    assert score(*RECORD) == score(*REPLAY) == 1
    relay("cassette", "prune", "c.jsonl")
    assert score(*REPLAY) == 1
    assert len(json_lines(Path("c.jsonl"))) == 2


def test_a_batchs_second_try_is_not_scored(server):
    for_b(server, CUT)
    relay(*BATCH, *TAPE, exits=1)
    server.script(YES)
    relay(*BATCH, *TAPE)
    relay("cassette", "merge", "c.jsonl", "-o", "merged.jsonl")
    assert score(*REPLAY) == score("--replay", "merged.jsonl") == 0.5


@pytest.mark.parametrize(("error", "later"), [(FILTERED, 0.5), (Failure(400, "Not loaded."), 1)])
def test_a_filters_refusal_is_kept_and_another_error_is_not(server, error, later):
    for_b(server, error)
    assert score("-o", "live.jsonl") == 0.5
    server.script(YES)
    relay(*BATCH)
    assert score("-o", "again.jsonl") == later
    assert (Path("live.jsonl").read_text() == Path("again.jsonl").read_text()) == (later == 0.5)
    assert score("--fresh") == 1


def test_a_repeat_that_was_not_recorded_is_a_miss(server):
    server.script(YES)
    score(*RECORD, "--repeat", 2)
    assert score(*REPLAY, "--repeat", 2) == 1
    assert "not its repeat 3" in relay(*EVAL, *REPLAY, "--repeat", 3, exits=6).stderr


def test_repeats_replay_for_other_masked_values(server, configure):
    configure(mask=["date"])
    Path("cases.csv").write_text("input,gold\nDue 2024-05-01,yes\n")
    server.script(Reply("no"), YES)
    assert score(*RECORD, "--repeat", 2, "-j", 1) == 0
    Path("cases.csv").write_text("input,gold\nDue 2025-06-02,yes\n")
    assert json.loads(relay(*EVAL, *REPLAY, "--repeat", 2).stdout)["unsteady"] == 1
    relay(*EVAL, *REPLAY, "--repeat", 3, exits=6)


def test_with_nothing_to_check_there_is_no_score(server):
    command = ("eval", "ask", "--each", "cases.csv")
    assert "--expect" in relay(*command, "--min", 0, exits=2).stderr
    assert not server.requests
    assert "%" not in relay(*command).stdout.replace("95% INTERVAL", "")
    line = json.loads(relay(*command, "--json", "--junit", "j.xml").stdout)
    assert [line[name] for name in ("score", "interval", "passed")] == [None] * 3
    assert ElementTree.parse("j.xml").getroot().get("skipped") == "2"


def test_pairs_with_nothing_to_check_are_compared_by_their_answers(server):
    def reply(request):
        if request.body["model"] == "m":
            return Reply(value={"label": "Bug", "tags": ["x", "y"]})
        return Reply(
            value={"label": "bug" if request.prompt == "a" else "idea", "tags": ["y", "x"]}
        )

    server.script(reply)
    command = ("eval", "ask", "--each", "cases.csv", "--schema", '{"type": "object"}')
    command += ("-m", "main", "-m", "main:new")
    done = relay(*command, "-o", "out.csv", "--html", "page.html")
    assert "main:new agrees with main on 1 of 2 cases" in done.stdout
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        marks = [(row["differs"].lower(), row["passed"]) for row in csv.DictReader(file)]
    assert marks == [("false", "")] * 2 + [("true", "")] * 2
    assert "Disagreements: 1" in Path("page.html").read_text()
    assert "✓" not in Path("page.html").read_text()
    second = json_lines(relay(*command, "--json").stdout)[1]
    assert second["agreesWithFirst"] == {"cases": 1, "fields": {"label": 1, "tags": 2}}


def test_a_case_that_is_blank_for_one_recipe_is_left_out_of_all(server, configure):
    configure(recipes={"noted": {"prompt": "{{ note }}"}})
    Path("cases.csv").write_text("input,note,gold\na,,no\nb,n,yes\n")
    server.script(YES)
    done = relay(*EVAL, "noted", "--repeat", 2, "-o", "out.jsonl", "--junit", "j.xml")
    assert [(line["cases"], line["score"]) for line in json_lines(done.stdout)] == [(1, 1)] * 2
    assert "Left out 1 case" in done.stderr
    assert [line["row"] for line in json_lines(Path("out.jsonl"))] == [2, 2]
    assert {test.get("name") for test in ElementTree.parse("j.xml").iter("testcase")} == {"row 2"}
