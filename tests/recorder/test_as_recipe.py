"""A program as a recipe: run for each row, under the recorder."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.command import is_running, json_lines, relay, wait_until
from tests.support.provider import KEY, echo
from tests.support.upstream import Failure, Reply

ASK = """
import json, os, sys, urllib.request

def ask(text):
    body = {"model": "gpt-5.4-mini", "messages": [{"role": "user", "content": text}]}
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
    headers = {"content-type": "application/json", "authorization": "Bearer " + key}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"] or "tool"

text = sys.stdin.read()
"""
TWO_CALLS = "print(ask('2 ' + ask('1 ' + text)))"


@pytest.fixture
def program(provider, monkeypatch):
    provider.script(echo)
    for name, value in provider.variables.items():
        monkeypatch.setenv(name, value)
    Path("rows.txt").write_text("a\nb\n")

    def write(source=TWO_CALLS, **settings):
        Path("app.py").write_text(ASK + source)
        recipe = {"command": [sys.executable, "app.py"], **settings}
        Path("app.yaml").write_text(yaml.safe_dump(recipe))

    return write


def each(*flags, **settings):
    done = relay("run", "app.yaml", "--each", "rows.txt", *flags, **settings)
    return [line.get("outputText") or line["error"]["message"] for line in json_lines(done.stdout)]


def test_stdin_is_the_prompt_and_stdout_the_answer(program):
    program("print(text.upper())", prompt="Say {{ input }}")
    assert relay("run", "app.yaml", "hi").stdout == "SAY HI\n"


def test_a_second_run_pays_only_for_the_calls_that_changed(program, provider):
    program()
    assert each() == ["You said: 2 You said: 1 a", "You said: 2 You said: 1 b"]
    program(TWO_CALLS.replace("2", "3"))
    each()
    assert sorted(r.prompt for r in provider.requests[4:]) == ["3 You said: 1 a", "3 You said: 1 b"]
    each("--fresh")
    assert len(provider.requests) == 10


@pytest.mark.parametrize("flags", [[], ["--cassette", "c.jsonl"]])
def test_equal_rows_have_their_own_calls_unless_they_are_to_share(program, provider, flags):
    program("print(ask(text))")
    numbers = iter(range(100))
    provider.script(lambda _: Reply(str(next(numbers))))
    Path("rows.txt").write_text("a\n" * 4)
    first = each(*flags)
    assert sorted(first) == ["0", "1", "2", "3"]
    assert each(*flags) == first
    assert each(*flags, "--unique") == first[:1] * 4


def test_a_cassette_replays_with_no_key_and_a_miss_cannot_be_hidden(program, provider, monkeypatch):
    program()
    recorded = each("--record", "c.jsonl")
    assert KEY not in Path("c.jsonl").read_text()
    for name in provider.variables:
        monkeypatch.delenv(name)
    assert each("--replay", "c.jsonl") == recorded
    program("try: ask('other')\nexcept OSError: print('fine')")
    relay("run", "app.yaml", "a", "--replay", "c.jsonl", exits=6)
    assert len(provider.requests) == 4


def test_a_failure_shows_the_end_of_stderr_without_the_key(program):
    lines = "print('early', *range(50), sep='\\n', file=sys.stderr)"
    program(f"{lines}; sys.exit(os.environ['OPENAI_API_KEY'])")
    message = each(exits=1)[0]
    assert "app.py exited with 1\n" in message
    assert "\n49\n" in message
    assert "early" not in message
    assert KEY not in message


@pytest.mark.parametrize("stdout", ["", "not JSON", '{"n": "one"}'])
def test_an_answer_must_fit_the_schema(program, stdout):
    program(f"print({stdout!r})", schema={"properties": {"n": {"type": "integer"}}})
    relay("run", "app.yaml", "a", exits=5)


@pytest.mark.parametrize(("ending", "exits"), [("time.sleep(600)", 1), ("print('done')", 0)])
def test_no_child_is_left_behind(program, ending, exits):
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
    start = f"child = subprocess.Popen({sleeper}); open('pid', 'w').write(str(child.pid))"
    program(f"import subprocess, time; {start}; {ending}", timeout_ms=4000)
    Path("rows.txt").write_text("a\n")
    assert ("past its timeout of 4 s" if exits else "done") in each(exits=exits)[0]
    wait_until(lambda: not is_running(int(Path("pid").read_text())))


def test_the_budget_stops_a_program_that_would_never_end(program, provider):
    program("for n in range(10**6): ask(str(n))")
    done = relay("run", "app.yaml", "--each", "rows.txt", "--max-cost", 0.001, exits=1)
    assert "2 not started" in done.stderr
    [entry] = json_lines(relay("log", "--json").stdout)
    assert entry["calls"] == len(provider.requests) < 30
    assert entry["usage"]["costUsd"] >= 0.001


def test_a_found_program_needs_approval_even_on_replay(program):
    program("open('ran', 'w'); print('ok')")
    recipes = {"app": yaml.safe_load(Path("app.yaml").read_text())}
    recipes["job"] = {"steps": [{"name": "own", "command": [sys.executable, "app.py"]}]}
    Path("relay.yaml").write_text(yaml.safe_dump({"recipes": recipes}))
    Path("c.jsonl").touch()
    for name in recipes:
        assert "relay trust" in relay("run", name, "a", "--replay", "c.jsonl", exits=2).stderr
    assert not Path("ran").exists()
    relay("trust")
    assert relay("run", "app", "a", "--replay", "c.jsonl").stdout == "ok\n"


def test_a_check_sees_the_programs_tool_calls_and_cost(program, provider):
    checks = {
        "looks-first": "run.tool_calls[0].name == 'lookup' and run.tool_calls[0].input.id == 7",
        "cheap": "run.calls == 2 and 0 < run.cost_usd < 0.01 and run.seconds > 0",
    }
    program(checks=[{"name": name, "that": that} for name, that in checks.items()])
    provider.script(
        lambda r: Reply(calls=[("lookup", {"id": 7})]) if r.prompt == "1 a" else echo(r)
    )
    for _ in ("live", "cached"):
        relay("eval", "app.yaml", "--each", "rows.txt", "-o", "out.jsonl", exits=None)
        assert [line["passed"] for line in json_lines(Path("out.jsonl"))] == [True, False]
    assert len(provider.requests) == 4


def test_a_program_can_stand_between_model_calls(program, provider):
    program("print(text[::-1])")
    steps = [
        {"name": "first", "prompt": "{{ input }}"},
        {"name": "mirrored", "recipe": "app.yaml", "vars": {"input": "{{ first }}"}},
        {"name": "last", "prompt": "{{ mirrored }}"},
    ]
    Path("job.yaml").write_text(yaml.safe_dump({"steps": steps}))
    job = ["run", "job.yaml", "ab", "-m", "openai:gpt-5.4-mini"]
    recorded = relay(*job, "--record", "c.jsonl").stdout
    assert json.loads(recorded)["last"] == "You said: ba :dias uoY"
    provider.script(Failure(500))
    assert relay(*job, "--replay", "c.jsonl").stdout == recorded


def test_a_dry_run_starts_nothing_and_a_missing_program_is_named(program):
    program("open('ran', 'w')")
    assert json.loads(relay("run", "app.yaml", "a", "--dry-run").stdout)["stdin"] == "a"
    assert not Path("ran").exists()
    Path("app.yaml").write_text("command: [no-such-program]")
    assert "no-such-program" in relay("run", "app.yaml", "a", exits=2).stderr
