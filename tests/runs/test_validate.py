"""`validate`: an answer that fails goes back to the model once, and then fails its row."""

import csv
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from relaycli import IncompleteAnswerError, Project
from tests.support.command import json_lines, relay
from tests.support.reader import asked
from tests.support.upstream import Reply

SCHEMA = {
    "type": "object",
    "properties": {
        "lines": {"type": "array", "items": {"type": "number"}},
        "total": {"type": "number"},
    },
    "required": ["lines", "total"],
}
ADDS_UP = {"name": "adds-up", "that": "output.total == output.lines | sum"}
INVOICE = {"prompt": "Read this. {{ input }}", "schema": SCHEMA, "validate": [ADDS_UP]}
RIGHT, WRONG = {"lines": [1, 2], "total": 3}, {"lines": [1, 2], "total": 30}


def reader(request):
    """Misreads what is blurred at first, and what is torn always."""
    is_correction = "failed these checks" in request.prompt
    is_wrong = "torn" in asked(request) or ("blurred" in asked(request) and not is_correction)
    return Reply(value=WRONG if is_wrong else RIGHT)


@pytest.fixture
def recipe(server, configure):
    def write(**changes):
        settings = {name: value for name, value in (INVOICE | changes).items() if value}
        configure(recipes={"invoice": settings})

    server.script(reader)
    write()
    return write


def test_a_wrong_answer_goes_back_once_with_the_reason(server, recipe):
    assert json.loads(relay("run", "invoice", "blurred").stdout) == RIGHT
    _, said, objection = server.requests[1].body["messages"][-3:]
    assert json.loads(said["content"]) == WRONG
    assert f"adds-up: not true: {ADDS_UP['that']}" in objection["content"]


@pytest.mark.parametrize("flags", [[], ["--allow-partial"]])
def test_a_second_failure_is_exit_5(server, recipe, flags):
    failed = relay("run", "invoice", "torn", *flags, exits=5)
    assert (failed.stdout, len(server.requests)) == ("", 2)
    assert "adds-up" in failed.stderr


@pytest.mark.parametrize(
    "that",
    [
        ADDS_UP["that"],
        "output.total % 0.1 == 0 and (50 * 0.0535) | round(2) == 2.68",
        "output.total - output.lines[0] == output.lines[1]",
        "output.lines[0] * 3 == output.total and output.total / 3 == 0.1",
    ],
)
def test_cents_add_up_as_on_paper(server, recipe, that):
    recipe(validate=[{"name": "adds-up", "that": that}])
    server.script(Reply(value={"lines": [0.1, 0.2], "total": 0.3}))
    relay("run", "invoice", "x")
    server.script(Reply(value={"lines": [0.1, 0.2], "total": 0.31}))
    relay("run", "invoice", "y", exits=5)


def test_a_failed_row_keeps_its_value_and_nothing_is_paid_twice(server, recipe):
    Path("rows.csv").write_text("input\nclean\nblurred\ntorn\ntorn\n")
    for _ in range(2):
        relay("run", "invoice", "--each", "rows.csv", "-o", "out.csv", exits=1)
        lines = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
        assert [line["total"] for line in lines] == ["3", "3", "30", "30"]
        assert ["adds-up" in line["error"] for line in lines] == [False, False, True, True]
        assert len(server.requests) == 1 + 2 + 2


def test_a_new_check_costs_only_the_corrections(server, recipe):
    Path("rows.csv").write_text("input\nclean\nblurred\n")
    recipe(validate=None)
    relay("run", "invoice", "--each", "rows.csv")
    recipe()
    assert "1 cached" in relay("run", "invoice", "--each", "rows.csv", "--dry-run").stderr
    lines = json_lines(relay("run", "invoice", "--each", "rows.csv").stdout)
    assert [(line["output"], line["steps"]) for line in lines] == [(RIGHT, 1), (RIGHT, 2)]
    assert len(server.requests) == 3


def test_a_correction_replays(server, recipe):
    relay("run", "invoice", "blurred", "--record", "calls.jsonl")
    assert json.loads(relay("run", "invoice", "blurred", "--replay", "calls.jsonl").stdout) == RIGHT
    assert len(server.requests) == 2


def test_a_check_sees_cells_that_the_model_does_not(server, recipe):
    recipe(validate=[{"name": "as-ordered", "that": "output.total == ordered"}])
    Path("rows.csv").write_text('Input;Ordered\nclean;"3,00"\nclean;"4,50"\n')
    lines = json_lines(relay("run", "invoice", "--each", "rows.csv", exits=1).stdout)
    assert ["error" in line for line in lines] == [False, True]
    assert "4,50" not in json.dumps([each.body for each in server.requests])
    Path("rows.csv").write_text("input\nclean\n")
    assert (
        "the check 'as-ordered' needs"
        in relay("run", "invoice", "--each", "rows.csv", exits=2).stderr
    )


def test_a_function_checks_and_needs_trust_even_in_a_replay(server, monkeypatch):
    Path("sums.py").write_text(
        "def adds_up(output):\n    assert output['total'] == sum(output['lines']), 'off by a lot'\n"
        "    return True\n"
    )
    checked = INVOICE | {"validate": [{"name": "sum", "python": "sums.py:adds_up"}]}
    Path("invoice.yaml").write_text(yaml.safe_dump(checked))
    server.script(reader)
    relay("run", "invoice.yaml", "blurred", "--record", "calls.jsonl")
    assert "off by a lot" in server.requests[1].prompt

    settings = yaml.safe_load(Path("profiles.yaml").read_text())
    found = {"profiles": settings["profiles"], "recipes": {"invoice": checked}}
    Path("relay.yaml").write_text(yaml.safe_dump(found))
    monkeypatch.delenv("RELAY_PROFILES")
    for flags in (["--replay", "calls.jsonl"], ["--dry-run"]):
        refused = relay("run", "invoice", "blurred", "-m", "main", *flags, exits=2)
        assert "has not been approved" in refused.stderr


def test_a_judge_checks_a_text(server, recipe):
    def model(request):
        if "You judge" in json.dumps(request.body):
            is_polite = "Dear" in json.loads(request.prompt)["answer"]
            return Reply(value={"reason": "It has no greeting.", "pass": is_polite})
        return Reply("Dear Ada, no." if "no greeting" in request.prompt else "No.")

    recipe(schema=None, validate=[{"name": "polite", "judge": "It is polite."}])
    server.script(model)
    assert relay("run", "invoice", "May I?", "--stream").stdout == "Dear Ada, no.\n"
    assert len(server.requests) == 4


def test_a_step_is_validated_before_the_next_reads_it(server, configure):
    steps = [{"name": "read", **INVOICE}, {"name": "note", "prompt": "Note {{ read.total }}"}]
    configure(recipes={"job": {"steps": steps}})
    server.script(lambda r: Reply(r.prompt) if r.prompt.startswith("Note") else reader(r))
    Path("rows.csv").write_text("input\nblurred\ntorn\n")
    lines = json_lines(relay("run", "job", "--each", "rows.csv", exits=1).stdout)
    assert [line["output"] for line in lines] == [
        {"read": RIGHT, "note": "Note 3"},
        {"read": WRONG},
    ]


def test_a_split_input_is_validated_whole_and_read_again(server, recipe):
    def model(request):
        text = asked(request)
        lines = [int(found) for found in re.findall(r"Line (\d+)", text)]
        if "adds-up" not in text:
            lines = [each for each in lines if each != 2]
        return Reply(value={"lines": lines, "total": 3 if "Total" in text else None})

    filler = "There is nothing here. " * 30
    text = f"[Page 1]\nLine 1. {filler}\n[Page 2]\n{filler} Line 2. Total 3.\n"
    server.script(model)
    assert json.loads(relay("run", "invoice", "--split", "1 page", stdin=text).stdout) == RIGHT
    assert len(server.requests) == 4


def test_a_program_fails_with_no_second_run(configure):
    command = [
        sys.executable,
        "-c",
        f"print('.', file=open('runs', 'a')); print({json.dumps(WRONG)!r})",
    ]
    configure(recipes={"job": {"command": command, "schema": SCHEMA, "validate": [ADDS_UP]}})
    assert "adds-up" in relay("run", "job", "x", exits=5).stderr
    assert Path("runs").read_text() == ".\n"


async def test_python_gets_the_value_with_the_error(recipe):
    async with Project() as project:
        assert (await project.run("invoice", "blurred")).output == RIGHT
        with pytest.raises(IncompleteAnswerError, match="adds-up") as caught:
            await project.run("invoice", "torn")
    assert caught.value.partial_output == WRONG


def test_an_eval_scores_the_corrected_answer(recipe):
    Path("rows.csv").write_text("input,total\nblurred,3\ntorn,30\n")
    done = relay("eval", "invoice", "--each", "rows.csv", "--expect", "total", "--json")
    assert json.loads(done.stdout)["passed"] == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"validate": [{"name": "a", "that": "output.totl > 0"}]}, "Did you mean 'total'?"),
        ({"validate": [{"name": "a", "that": "outptu.total > 0"}]}, "outptu"),
        ({"validate": [{"name": "a", "judge": "Is {{ text }} fine?"}]}, "rubric cannot use"),
        ({"validate": [{"name": "a", "python": "missing.py:check"}]}, "missing"),
        ({"validate": [ADDS_UP, ADDS_UP]}, "two checks are named"),
        (
            {"prompt": None, "schema": None, "steps": [{"name": "a", "prompt": "{{ input }}"}]},
            "'validate' belongs in one of the steps",
        ),
    ],
)
def test_a_mistake_is_refused_before_any_call(server, recipe, changes, cause):
    recipe(**changes)
    assert cause in relay("run", "invoice", "clean", exits=2).stderr
    assert server.requests == []
