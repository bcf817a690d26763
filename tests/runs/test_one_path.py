"""What every kind of task gets from the run: equal rows, blank rows, the budget and dry runs."""

import csv
import json
import sys
from pathlib import Path

import pytest

from relaycli import Project
from tests.support.command import json_lines, relay, start_relay
from tests.support.upstream import Drop, Failure, Raw, Reply

PROGRAM = """
import json, os, sys, urllib.request
body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": sys.stdin.read()}]})
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, body.encode(), {"content-type": "application/json"})
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""  # noqa: E501
LABEL = {"type": "object", "properties": {"label": {"enum": ["bug", "idea"]}}}
RECIPES = {
    "prompt": {"prompt": "{{ input }}"},
    "split": {"prompt": "{{ input }}", "split": 500},
    "steps": {"steps": [{"name": "one", "prompt": "{{ input }}"}]},
    "program": {"command": [sys.executable, "-S", "-c", PROGRAM]},
}
COSTS = {"costs": {"input_per_1m": 0, "output_per_1m": 1_000_000 / 7}}  # A dollar a call.
LIST_PRICES = {"costs": {"input_per_1m": 0.15, "output_per_1m": 0.6}}  # Those of gpt-4o-mini.


@pytest.fixture(autouse=True)
def recipes(server, configure, monkeypatch):
    configure(recipes=RECIPES)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)


def each(recipe, rows, *flags, **options):
    Path("rows.jsonl").write_text("".join(json.dumps({"input": row}) + "\n" for row in rows))
    return relay("run", recipe, "--each", "rows.jsonl", *flags, **options)


@pytest.mark.parametrize("recipe", ["prompt", "split", "steps"])
@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        ([], 2),
        (["--temperature", 0], 2),
        (["--record", "c.jsonl"], 2),
        (["--fresh"], 2),
        (["--temperature", 0.5], 4),
        (["--option", "temperature=0.5"], 4),
        (["--temperature", 0.5, "--unique"], 2),
    ],
    ids=str,
)
def test_equal_rows_share_an_answer_unless_it_is_sampled(server, recipe, flags, calls):
    done = each(recipe, "aaba", *flags)
    assert len(server.requests) == calls
    assert ("2 rows shared an equal row's answer" in done.stderr) == (calls == 2)
    assert len(json_lines(done.stdout)) == 4


@pytest.mark.parametrize(
    ("recipe", "flags"), [("program", []), ("prompt", ["--tool", "read_file"])]
)
def test_programs_and_tools_run_for_each_row(server, recipe, flags):
    each(recipe, "aaa", *flags)
    assert len(server.requests) == 3


def test_equal_rows_do_not_each_pay_for_a_cut_answer(server):
    server.script(Reply("Half", stop="length"))
    assert "6 failed" in each("prompt", "aaaaaa", exits=1).stderr
    assert len(server.requests) == 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_blank_row_is_skipped_and_a_blank_table_refused(server, recipe):
    done = each(recipe, ["a", " ", None])
    assert [line.get("skipped") for line in json_lines(done.stdout)] == [None, True, True]
    assert "1 answered, 2 skipped as blank" in done.stderr
    assert "Every row is blank" in each(recipe, ["", " "], exits=2).stderr
    assert len(server.requests) == 1


def test_only_a_variable_that_is_needed_makes_a_row_blank(server):
    Path("r.yaml").write_text(
        'prompt: "{{ title }}: {{ body }}{% if note %} ({{ note }}){% endif %}"'
    )
    Path("rows.csv").write_text("title,body,note\na,b,\n,b,c\n")
    lines = json_lines(relay("run", "r.yaml", "--each", "rows.csv").stdout)
    assert [line.get("outputText") for line in lines] == ["A: B", None]


@pytest.mark.parametrize("recipe", ["prompt", "split", "steps"])
def test_calls_in_flight_count_against_the_budget(server, configure, recipe):
    configure(COSTS, recipes=RECIPES)
    server.script(Reply("ok", delay=0.05))
    each(recipe, "abcdefghijkl", "--max-cost", 2.5, "-j", 12, exits=1)
    assert len(server.requests) == 3


def test_a_call_whose_input_does_not_fit_is_not_sent(server, configure):
    configure({"costs": {"input_per_1m": 1000, "output_per_1m": 0}})
    done = relay("run", "ask", "word " * 4000, "--max-cost", 1, exits=1)
    assert "the next call would pass it" in done.stderr
    assert server.requests == []


def test_a_line_keeps_the_steps_before_the_one_that_failed(server):
    steps = [{"name": "kind", "prompt": "{{ input }}"}, {"name": "why", "prompt": "? {{ kind }}"}]
    Path("r.yaml").write_text(json.dumps({"steps": steps}))
    server.script(Reply("billing"), Reply("Half", stop="length"))
    each("r.yaml", "a", "-o", "out.csv", exits=1)
    [line] = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (line["kind"], line["why"]) == ("billing", "")
    assert "Step 'why'" in line["error"]


def test_a_line_keeps_a_value_whose_quote_is_false(server):
    schema = {"type": "object", "properties": {"said": {"type": "string"}}}
    server.script(Reply(value={"said": "The moon is cheese."}))
    flags = ("--schema", json.dumps(schema), "--quote", "said")
    [line] = json_lines(each("prompt", ["The sun is hot."], *flags, exits=1).stdout)
    assert line["output"]["said"] == "The moon is cheese."
    assert line["error"]


def test_a_dry_run_goes_as_far_as_the_cache_and_stores_nothing(server):
    one, two = {"name": "one", "prompt": "{{ input }}"}, {"name": "two", "prompt": "2 {{ one }}"}
    three = {"name": "three", "prompt": "3 {{ input }}"}
    Path("r.yaml").write_text(json.dumps({"steps": [one, two, three]}))
    each("prompt", "a")
    stored = {path: path.stat().st_size for path in Path.home().rglob("*.jsonl")}
    done = each("r.yaml", "ab", "--dry-run")
    known, new = (line["steps"] for line in json_lines(done.stdout))
    assert known["two"]["request"]["messages"][0]["content"] == "2 A"
    assert new["two"] == {"awaits": ["one"]}
    assert new["three"]["request"]["messages"][0]["content"] == "3 b"
    assert "two: 1 row, 0 cached; 1 row not known ahead, since it reads one" in done.stderr
    assert {path: path.stat().st_size for path in Path.home().rglob("*.jsonl")} == stored
    assert len(server.requests) == 1


def test_a_dry_run_runs_no_tool_and_no_program(server):
    server.script(Reply(calls=[("add", {"a": 1, "b": 2})]), Reply("Three"))
    each("prompt", "a", "--tool", "add", "--yes")
    Path("runs.log").unlink()
    each("prompt", "a", "--tool", "add", "--dry-run")
    assert "the cost is not known ahead" in each("program", "a", "--dry-run").stderr
    assert not Path("runs.log").exists()
    assert len(server.requests) == 2


@pytest.mark.anyio
async def test_a_dry_run_counts_equal_rows_once_and_sizes_answers_by_their_schema(server):
    rows = [{"input": text} for text in "aab"]
    async with Project() as project:
        free = await project.dry_run("prompt", rows)
        labelled = await project.dry_run("prompt", rows, schema=LABEL)
    assert [line["row"] for line in free.requests] == [1, 2, 3]
    assert free.bill.output_tokens == 2 * 200
    assert labelled.bill.output_tokens < 2 * 20
    assert server.requests == []


def test_a_programs_cut_reply_fails_its_row_and_is_asked_again(server):
    server.script(Reply("Half", stop="length"), Reply("Whole"))
    assert "cut short" in each("program", "a", exits=1).stdout
    assert json_lines(each("program", "a").stdout)[0]["outputText"] == "Whole"


def test_a_programs_rows_get_their_own_answers_under_a_mask(server, configure):
    configure(recipes=RECIPES, mask=["date"])
    server.script(Reply("Sunday"), Reply("Monday"))
    for mode in ("--record", "--replay"):
        done = each("program", ["2026-03-01", "2026-03-02"], mode, "c.jsonl", "-j", 1)
        assert [line["outputText"] for line in json_lines(done.stdout)] == ["Sunday", "Monday"]


@pytest.mark.parametrize("flags", [[], ["--cassette", "c.jsonl"]], ids=["cache", "cassette"])
def test_two_runs_of_a_program_pay_once(server, flags):
    server.script(Reply("ok", delay=0.3))
    Path("rows.txt").write_text("a\nb\nc\n")
    runs = [start_relay("run", "program", "--each", "rows.txt", *flags) for _ in range(2)]
    for run in runs:
        with run:
            run.communicate()
    assert [run.returncode for run in runs] == [0, 0]
    assert len(server.requests) == 3


def test_a_sampled_step_is_asked_for_each_row_and_each_time_that_it_stands(server, configure):
    prompts = {"first": "Vote: {{ input }}", "second": "Vote: {{ input }}", "hi": "Hi {{ name }}"}
    steps = [{"name": name, "prompt": text, "temperature": 1} for name, text in prompts.items()]
    configure(recipes={"votes": {"steps": steps}})
    server.script(lambda _: Reply(f"answer {len(server.requests)}"))
    Path("rows.csv").write_text("input,name\ntea,Ann\ntea,Bob\ncoffee,Ann\n")

    first = relay("run", "votes", "--each", "rows.csv", "-j", 1)
    again = relay("run", "votes", "--each", "rows.csv")

    outputs = [line["output"] for line in json_lines(first.stdout)]
    assert len({answer for output in outputs for answer in output.values()}) == 9
    assert [line["output"] for line in json_lines(again.stdout)] == outputs
    assert len(server.requests) == 9


@pytest.mark.parametrize("recipe", ["prompt", "program"])
def test_a_short_first_answer_does_not_let_long_ones_pass_the_budget(server, configure, recipe):
    configure(LIST_PRICES, recipes=RECIPES)
    choice = {"message": {"role": "assistant", "content": "Long"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 16_000}
    long = Raw({"model": "gpt-4o-mini", "choices": [choice], "usage": usage})
    server.script(Reply("Short"), long)

    each(recipe, "abcdefghij", "-j", 8, "--max-cost", 0.015, exits=1)

    assert len(server.requests) == 3  # A long one costs $0.0096.


def test_a_row_that_keeps_failing_holds_no_room_in_the_budget(server, configure):
    configure(LIST_PRICES, recipes=RECIPES)
    server.script(lambda request: Failure(503) if request.prompt == "b" else Reply("Fine"))

    done = each("prompt", "abcdef", "--max-cost", 0.1, "--wait", 1, exits=None)

    assert sum("error" not in line for line in json_lines(done.stdout)) == 5, done.stderr


@pytest.mark.parametrize(
    "failure", [Failure(503), Failure(429), Drop()], ids=["503", "429", "drop"]
)
def test_a_program_that_hides_an_outage_gives_no_answer_and_no_score(server, configure, failure):
    script = f"try:\n    exec({PROGRAM!r})\nexcept OSError:\n    print('unknown')"
    check = {"name": "known", "that": "text != 'unknown'"}
    configure(recipes={"app": {"command": [sys.executable, "-S", "-c", script], "checks": [check]}})
    server.script(failure)

    assert "last call got no answer" in each("app", "a", exits=1).stdout
    assert "no score yet" in relay("eval", "app", "--each", "rows.jsonl", exits=4).stderr
    server.script(Reply("Fine"))
    relay("eval", "app", "--each", "rows.jsonl", "--min", 1)
