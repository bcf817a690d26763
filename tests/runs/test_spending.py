"""The meter and the budget: all that is billed is counted, and a limit is kept."""

import os
import random
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.support.batch_services import OpenAIBatches
from tests.support.command import json_lines, relay, start_relay, wait_until
from tests.support.upstream import Events, Failure, Hang, Reply

A_DOLLAR_A_CALL = {"costs": {"input_per_1m": 10_000, "output_per_1m": 0}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
ADDING = Reply(calls=[("add", {"a": 1, "b": 2})])


class Biller:
    """A server's script that fails in many ways by chance, and keeps the provider's own bill."""

    def __init__(self, dice):
        self.dice, self.usd, self.hanging, self.answers_left = dice, 0, 0, None
        self.tries = Counter()

    def __call__(self, request):
        model, is_batched = request.body["model"], not request.headers
        if self.answers_left == 0:
            self.hanging += 1
            return Hang()
        attempt = self.tries[model, str(request.body["messages"])] = (
            self.tries[model, str(request.body["messages"])] + 1
        )
        is_risky = attempt == 1 and self.answers_left is None
        luck = self.dice.random() if is_risky else 1
        if model == "broken" or luck < 0.15:
            status = 400 if model == "broken" else self.dice.choice([429, 500, 503])
            return Failure(status, headers={"retry-after-ms": "1"})
        self.usd += 0.5 if is_batched else 1
        if self.answers_left:
            self.answers_left -= 1
        if not request.tool_names and "response_format" not in request.body:
            return Reply("Some words.", cut=luck < 0.3 and not is_batched)
        if luck < 0.5 or ("verdict of its own" in str(request.body) and attempt % 2):
            return Reply(value={"wrong": True})
        is_judge = "rubric" in str(request.body)
        return Reply(value={"reason": "Fine.", "pass": True} if is_judge else {"n": 1})


@pytest.mark.parametrize("seed", range(int(os.environ.get("BILLING_SEEDS", "2"))))
def test_the_log_has_what_the_server_billed(configure, monkeypatch, seed):
    dice = random.Random(seed)
    with OpenAIBatches() as service:
        service.script(biller := Biller(dice))
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        model = {"provider": "openai", "model": "gpt-4o-mini", "max_retries": 3} | A_DOLLAR_A_CALL
        profiles = {
            "main": model,
            "broken": model | {"model": "broken"},
            "either": {"candidates": ["broken", "main"]},
        }
        checks = [{"name": "kind", "judge": "It is kind."}]
        count = {"prompt": "Count {{ input }}", "schema": SCHEMA, "checks": checks}
        configure(profiles=profiles, recipes={"count": count})

        def rows():
            Path("rows.txt").write_text("".join(f"{dice.randrange(99)}\n" for _ in range(8)))
            return ["--each", "rows.txt", "-j", 3]

        def stopped_by(number):
            biller.answers_left, biller.hanging = dice.randrange(4), 0
            with start_relay("run", "ask", *rows(), "--fresh") as run:
                wait_until(lambda: biller.hanging == 3)
                run.send_signal(number)
            biller.answers_left = None

        jobs = [
            lambda: relay("run", "ask", f"text {dice.random()}", exits=None),
            lambda: relay("run", "count", "this", "-m", "either", exits=None),
            lambda: relay("run", "ask", *rows(), "-m", "either", exits=None),
            lambda: relay("run", "count", *rows(), "--max-cost", 4, exits=None),
            lambda: relay("run", "count", *rows(), "--provider-batch", exits=None),
            lambda: relay("eval", "count", *rows(), exits=None),
            lambda: relay("eval", "count", *rows(), "--provider-batch", exits=None),
            lambda: relay("chat", stdin="one\ntwo\n", exits=None),
            lambda: stopped_by(signal.SIGKILL),
        ]
        for job in dice.sample(jobs, len(jobs)):
            job()
            days = json_lines(relay("log", "--by", "day", "--json").stdout)
            assert sum(day["costUsd"] for day in days) == pytest.approx(biller.usd)
    assert biller.usd > 40


def test_a_judge_that_gives_no_verdict_is_billed(server, configure):
    server.script(
        lambda r: Reply(value={"wrong": True}) if "rubric" in str(r.body) else Reply("Hi")
    )
    checks = [{"name": "kind", "judge": "It is kind."}]
    configure(A_DOLLAR_A_CALL, recipes={"greet": {"prompt": "{{ input }}", "checks": checks}})
    [score] = json_lines(relay("eval", "greet", "--each", "-", "--json", stdin="a\nb\n").stdout)
    assert len(server.requests) == 6
    assert score["costUsd"] == 6
    by_recipe = json_lines(relay("log", "--by", "recipe", "--json").stdout)
    assert {line["key"]: line["costUsd"] for line in by_recipe} == {"greet": 2, "judge": 4}


def test_a_warm_up_call_is_billed(server, configure):
    configure(A_DOLLAR_A_CALL | {"queue": {"warmup": True}})
    assert "$3.00" in relay("run", "ask", "--each", "-", stdin="a\nb\n").stderr


def test_a_budget_stops_a_single_runs_steps(server, configure):
    configure(A_DOLLAR_A_CALL)
    server.script(ADDING, ADDING, ADDING, Reply("3"))
    command = ["run", "ask", "add", "--tool", "add", "--yes", "--cassette", "calls.jsonl"]
    stopped = relay(*command, "--max-cost", 1.5, exits=1)
    assert stopped.stdout == ""
    assert "No answer, at a cost of $2.00" in stopped.stderr
    assert "Stopped by --max-cost: it is spent" in stopped.stderr
    assert len(server.requests) == 2
    assert relay(*command, "--max-cost", 1.5).stdout == "3\n"
    assert relay(*command, "--max-cost", 0).stdout == "3\n"
    assert len(server.requests) == 4


def test_a_budget_stops_a_single_runs_retries(server, configure):
    configure({"costs": {"input_per_1m": 1_000_000, "output_per_1m": 0}, "max_retries": 9})
    server.script(Reply("Some words.", cut=True))
    relay("run", "ask", "hi", "--max-cost", 0.5, exits=1)
    assert server.requests == []
    configure({"costs": {"input_per_1m": 0, "output_per_1m": 1_000_000}, "max_retries": 9})
    relay("run", "ask", "hi", "--max-cost", 0.5, exits=1)
    assert len(server.requests) == 1


def test_a_single_run_with_nothing_to_spend_or_no_price_sends_nothing(server):
    assert "Stopped by --max-cost" in relay("run", "ask", "hi", "--max-cost", 0, exits=1).stderr
    assert "needs a price" in relay("run", "ask", "hi", "--max-cost", 1, exits=2).stderr
    assert server.requests == []


def test_a_reply_with_no_usage_stops_a_run_that_has_a_budget(server, configure):
    configure(A_DOLLAR_A_CALL)
    choice = {"index": 0, "delta": {"content": "ok"}, "finish_reason": "stop"}
    server.script(Events([{"choices": [choice]}, "[DONE]"]))
    each = ["--each", "-", "-j", 1, "--max-cost", 100]
    stopped = relay("run", "ask", *each, stdin="a\nb\nc\n", exits=1)
    assert "no usage to price" in stopped.stderr
    assert len(server.requests) == 1


def test_a_row_that_keeps_breaking_off_is_not_paid_for_again_and_again(server, configure):
    server.script(lambda request: Reply("Some words.", cut=request.prompt == "b"))
    relay("run", "ask", "--each", "-", "-j", 1, stdin="a\nb\nc\n", exits=1)
    assert [request.prompt for request in server.requests].count("b") == 3
