"""A budget holds back what would pass it and no more, and a summary says what happened."""

import json
import sys
import threading
from pathlib import Path

import pytest

from tests.support.command import json_lines, relay
from tests.support.prompt_cache import CachingServer
from tests.support.upstream import Failure, Reply

PROGRAM = """
import json, os, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.read()}]
body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, body, {"content-type": "application/json"})
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
RECIPES = {
    "prompt": {"prompt": "{{ input }}"},
    "steps": {"steps": [{"name": "one", "prompt": "{{ input }}"}]},
    "program": {"command": [sys.executable, "-S", "-c", PROGRAM]},
}
A_DOLLAR_A_CALL = {"costs": {"input_per_1m": 0, "output_per_1m": 1_000_000 / 7}}


@pytest.fixture(autouse=True)
def recipes(server, configure, monkeypatch):
    configure(A_DOLLAR_A_CALL, recipes=RECIPES)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)


def each(recipe, rows, *flags, **options):
    Path("rows.jsonl").write_text("".join(json.dumps({"input": row}) + "\n" for row in rows))
    return relay("run", recipe, "--each", "rows.jsonl", *flags, **options)


def test_a_budget_of_nothing_gives_just_the_cached_rows(server):
    each("prompt", "b")
    done = each("prompt", "abc", "--max-cost", 0, exits=1)
    assert [line["outputText"] for line in json_lines(done.stdout)] == ["B"]
    assert len(server.requests) == 1


def test_a_budget_with_no_price_is_refused_before_any_call(server, configure):
    configure(recipes=RECIPES)
    assert "costs:" in each("prompt", "ab", "--max-cost", 5, exits=2).stderr
    assert server.requests == []


def test_calls_that_fit_the_budget_go_together(server):
    all_three = threading.Barrier(3)

    def answer(request):
        all_three.wait(timeout=10)
        return Reply("ok")

    server.script(answer)
    each("prompt", "abc", "--max-cost", 1000, "--max-output-tokens", 7, "-j", 3)
    assert len(server.requests) == 3


def test_a_programs_calls_pass_the_budget_by_at_most_one(server):
    server.script(Reply("ok", delay=0.3))
    usd_a_call = (100 * 0.15 + 7 * 0.6) / 1_000_000  # The listed price of the program's model.
    each("program", "abcdefgh", "--max-cost", f"{2.5 * usd_a_call:.8f}", "-j", 8, exits=1)
    assert 2 <= len(server.requests) <= 3


def test_with_unique_a_programs_equal_rows_get_the_first_ones_answer(server):
    each("program", "a")
    done = each("program", "aa", "--unique")
    assert len(server.requests) == 1
    assert "1 row shared an equal row's answer" in done.stderr


def test_a_steps_line_counts_its_failures_and_only_new_costs(server):
    each("steps", "a")
    server.script(lambda request: Failure(400, "no") if request.prompt == "c" else Reply("ok"))
    summary = each("steps", "abc", exits=1).stderr
    [line] = (line for line in summary.splitlines() if line.strip().startswith("one: "))
    assert "2 answered (1 cached), 1 failed" in line
    assert "$1.00" in line


def test_the_inputs_of_calls_in_flight_count_against_the_budget(server, configure):
    configure({"costs": {"input_per_1m": 10_000, "output_per_1m": 0}}, recipes=RECIPES)
    server.script(Reply("ok", delay=0.1))
    # The server bills 100 tokens, which is a dollar. These rows look somewhat shorter.
    rows = [f"{number} " + "word " * 55 for number in range(12)]
    each("prompt", rows, "--max-cost", 7.5, "-j", 12, exits=1)
    assert 7 <= len(server.requests) <= 8


@pytest.mark.parametrize(("rows", "writers"), [("a", 0), ("abcdef", 1)])
def test_what_the_rows_of_a_step_share_is_paid_for_once(server, configure, rows, writers):
    step = {"name": "one", "prompt": "Be brief with the customer.\n" * 800 + "{{ input }}"}
    sonnet = {"provider": "anthropic", "model": "claude-sonnet-4-6"}
    configure(sonnet, recipes={"job": {"steps": [step]}})
    server.script(cache := CachingServer("anthropic"))
    each("job", rows)
    assert cache.writers == writers
