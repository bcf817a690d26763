"""The whole promise: exit 0 means the right answer, and nobody pays for the same call twice.

`PROMISE_SEEDS` sets how many seeds run, and `PROMISE_FIRST_SEED` the first. A new kind of recipe
joins in `recipes.py`. A new option or mishap is a field that `scenario.py` draws, and that
`user.py` or `server.py` acts on.
"""

import os
import signal
from collections import Counter
from dataclasses import fields
from pathlib import Path

import pytest

from tests.promise.model import prompt_of
from tests.promise.outputs import as_output
from tests.promise.recipes import RECIPES
from tests.promise.reference import expected
from tests.promise.rows import is_blank
from tests.promise.scenario import Scenario, draw
from tests.promise.server import CALL_USD, Server
from tests.promise.user import User
from tests.support.command import json_lines, relay

DEFAULT_SEEDS = 24
FIRST_SEED = int(os.environ.get("PROMISE_FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PROMISE_SEEDS", DEFAULT_SEEDS)))
MAX_RERUNS = 20


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promise_holds(seed):
    scenario = draw(seed)
    print(scenario)
    if scenario.agreement:
        pytest.importorskip("sklearn")  # The slim package lacks it.
    with Server(scenario) as server:
        user = User(scenario, server)
        meet_mishaps(scenario, user)
        files_before = stored_files()
        dry = user.dry_run()
        assert stored_files() == files_before, "a dry run stored something"
        rerun_until_done(user)
        last = user.run()

    for attempt in user.attempts:
        check_exits_and_outputs(scenario, attempt)
        check_budget(scenario, attempt)
    assert (last.runs[0].exit, last.calls) == (0, []), "the last rerun was not free"
    check_payments(scenario, user.attempts)
    check_log(scenario, user.attempts)
    check_dry_run(scenario, dry, user.attempts)


def test_the_default_seeds_draw_every_recipe_option_and_mishap():
    scenarios = [draw(seed) for seed in range(DEFAULT_SEEDS)]
    for field in fields(Scenario):
        values = {repr(getattr(scenario, field.name)) for scenario in scenarios}
        assert len(values) > 1, f"{field.name} never varies"
    assert {scenario.recipe_name for scenario in scenarios} == set(RECIPES)
    assert {scenario.temperature for scenario in scenarios} == {None, 0, 0.7}
    assert any(is_blank(row) for scenario in scenarios for row in scenario.rows)
    with_equal_rows = [scenario for scenario in scenarios if has_equal_rows(scenario)]
    assert {bool(scenario.temperature) for scenario in with_equal_rows} == {False, True}


def has_equal_rows(scenario):
    inputs = [row["input"] for row in scenario.rows if not is_blank(row)]
    return len(set(inputs)) < len(inputs)


def meet_mishaps(scenario, user):
    if scenario.kill_at:
        user.run_and_kill()
    if scenario.full_disk_at:
        user.run_and_fill_disk()
    if scenario.two_at_once:
        user.run_two_at_once()
    if scenario.edited_rows:
        if not user.attempts:
            user.run()
        user.write_rows(scenario.edited_rows)


def rerun_until_done(user):
    for _ in range(MAX_RERUNS):
        attempt = user.run()
        if attempt.runs[0].exit == 0:
            return
        assert attempt.requests, "a rerun failed without asking anything"
    pytest.fail(f"no exit 0 in {MAX_RERUNS} reruns")


def stored_files():
    paths = [*Path.cwd().rglob("*"), *Path.home().rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def check_exits_and_outputs(scenario, attempt):
    right = as_output(scenario, expected(scenario, attempt.rows).lines)
    for run in attempt.runs:
        assert "Traceback" not in run.stderr, "relay crashed"
        assert run.exit in (0, 1, -signal.SIGKILL), "an exit that no mishap explains"
        if run.output is not None:
            assert run.output == right, "exit 0 with a wrong output"


def check_budget(scenario, attempt):
    if not scenario.budget:
        return
    call_usd = max((call.usd for call in attempt.calls), default=0)
    allowed = (scenario.budget * CALL_USD + call_usd) * len(attempt.runs)
    # A reply that broke off reports no usage, and this server bills more than its text shows.
    spent = sum(
        call.usd for call in attempt.calls if call.is_billed and call.ending != "broken off"
    )
    assert spent <= allowed + 1e-12, "the budget was passed by more than one call"


def most_in_flight(scenario):
    """How many replies a stop can lose. Those of a batch stay with the provider."""
    if scenario.provider_batch:
        return 0
    return scenario.jobs * scenario.recipe.calls_at_once * (scenario.pack or 1)


def was_stopped(attempt):
    return attempt.kind in ("killed", "full disk") and attempt.runs[0].exit != 0


def whole_replies(attempts):
    calls = [call for attempt in attempts for call in attempt.calls]
    return Counter(call.prompt for call in calls if call.ending == "whole")


def check_payments(scenario, attempts):
    first, final = expected(scenario, scenario.rows), expected(scenario, attempts[-1].rows)
    paid = whole_replies(attempts)
    assert not final.least_calls - paid, "a row got an answer that was not its own"

    needed = first.most_calls | final.most_calls
    assert set(paid) <= set(needed), "a call that no row needs"
    repeats = paid - needed
    stopped = [attempt for attempt in attempts if was_stopped(attempt)]
    assert not repeats - whole_replies(stopped), "paid twice"
    most_lost = len(stopped) * most_in_flight(scenario)
    assert repeats.total() <= most_lost, "paid twice for more than was in flight"


def check_log(scenario, attempts):
    entries = json_lines(relay("log", "--json").stdout)
    logged_calls = sum(entry["calls"] for entry in entries)
    logged_usd = sum(entry["usage"].get("costUsd", 0) for entry in entries)
    ledger = [call for attempt in attempts for call in attempt.calls if call.is_billed]

    may_lack = 0
    for attempt in attempts:
        if attempt.kind == "killed" and was_stopped(attempt):
            may_lack += min(len(attempt.calls), most_in_flight(scenario))
        if attempt.kind == "full disk":  # The log is on that disk too.
            may_lack += len(ledger) if scenario.provider_batch else len(attempt.calls)
    if scenario.provider_batch and scenario.edited_rows and any(map(was_stopped, attempts)):
        # A result is charged when its row takes it, and these wait for rows that are gone,
        # or that now share another row's call.
        wanted = expected(scenario, scenario.edited_rows).least_calls
        may_lack += (Counter(call.prompt for call in ledger) - wanted).total()
    assert len(ledger) - may_lack <= logged_calls <= len(ledger), "the log's calls are wrong"

    # A reply that broke off reports no usage, so the log can only estimate its cost.
    broken_off = sum(call.ending == "broken off" for call in ledger)
    call_usd = ledger[0].usd
    assert logged_usd >= (logged_calls - broken_off) * call_usd - 1e-12, "the log's cost is low"
    if not broken_off:
        assert logged_usd == pytest.approx(logged_calls * call_usd), "the log's cost is wrong"


def check_dry_run(scenario, dry, attempts):
    [run] = dry.runs
    assert (run.exit, dry.requests) == (0, 0), "a dry run failed or sent something"
    shown = set()
    for request in requests_in(json_lines(run.stdout)):
        temperature = request.get("sampling", {}).get("temperature")
        shown.add((prompt_of(request["messages"]), temperature))
    sent = {(call.prompt, call.temperature) for attempt in attempts for call in attempt.calls}
    assert shown <= sent, "a dry run showed a request that was never sent"
    if dry is attempts[0] and "command" not in scenario.recipe.settings:
        assert shown, "a dry run showed no request"


def requests_in(value):
    """Find the requests in a dry run's lines, whether of a row, a step or a part."""
    if isinstance(value, dict) and "messages" in value:
        yield value
    elif isinstance(value, dict):
        yield from requests_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from requests_in(item)
