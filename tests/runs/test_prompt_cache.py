import json
import re
from pathlib import Path

import pytest

from tests.support.command import relay
from tests.support.documents import write_image
from tests.support.prompt_cache import MARKS, CachingServer
from tests.support.upstream import Failure, Reply

RULES = "".join(f"Rule {n:04}: be brief with the customer, and kind.\n" for n in range(410))
SONNET = {"provider": "anthropic", "model": "claude-sonnet-4-6"}
MODELS = {
    "anthropic": ("anthropic", SONNET),
    "router": ("anthropic", {"provider": "open-router", "model": "anthropic/claude-sonnet-4.6"}),
    "gpt-5.6": ("gpt-5.6", {"provider": "openai", "model": "gpt-5.6"}),
    "responses": ("gpt-5.6", {"provider": "openai", "model": "gpt-5.6", "api": "responses"}),
    "gpt-5.4": ("automatic", {"provider": "openai", "model": "gpt-5.4"}),
}
RECIPES = {
    "in-system": {"system": RULES, "prompt": "{{ input }}"},
    "in-prompt": {"prompt": RULES + "Ticket: {{ input }}"},
    "one-line": {"prompt": RULES.replace("\n", " ") + "{{ input }}"},
    "system-varies": {"system": RULES + "Ticket: {{ input }}", "prompt": "Answer it."},
    "examples": {"prompt": "{{ input }}", "examples": [{"input": RULES, "output": "Fine."}]},
    "variable-first": {"prompt": "Ticket: {{ input }}\n" + RULES},
    "short": {"system": "Be brief.", "prompt": "{{ input }}"},
}
every_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture
def serve(upstream, configure):
    def serve(model="anthropic", rows=100, recipes=RECIPES, profile=None, **script):
        rules, fields = MODELS[model]
        configure(fields | (profile or {}), recipes=recipes)
        Path("rows.csv").write_text("input\n" + "".join(f"{n} is late\n" for n in range(rows)))
        upstream.script(cache := CachingServer(rules, **script))
        return cache

    return serve


def has_marks(upstream):
    return any(mark in json.dumps(request.body) for request in upstream.requests for mark in MARKS)


def dollars(summary, before="about "):
    return float(re.search(rf"{before}\$([\d.]+)", summary)[1])


@every_model
@pytest.mark.parametrize("recipe", ["in-system", "in-prompt"])
def test_a_batch_pays_once_for_what_its_rows_share(serve, model, recipe):
    cache = serve(model)
    relay("run", recipe, "--each", "rows.csv", "-j", "32")
    assert len(cache.usages) == 100
    assert cache.writers == 1
    assert cache.share_of_plain_price < 0.14


@pytest.mark.parametrize("model", ["anthropic", "responses"])
@pytest.mark.parametrize("recipe", ["one-line", "system-varies", "examples"])
def test_the_shared_part_may_end_anywhere(serve, upstream, model, recipe):
    cache = serve(model, rows=20)
    relay("run", recipe, "--each", "rows.csv", "-j", "8")
    assert cache.writers == 1
    assert cache.share_of_plain_price < 0.2


def test_the_model_reads_the_same_text(serve, upstream):
    serve(rows=2)
    relay("run", "in-prompt", "--each", "rows.csv")
    [message] = upstream.requests[0].body["messages"]
    assert "".join(block["text"] for block in message["content"]) == RULES + "Ticket: 0 is late"


def test_tools_alone_are_cached(serve, configure):
    cache = serve(rows=20)
    configure(
        SONNET,
        add={"description": RULES},
        recipes={"r": {"prompt": "{{ input }}", "tools": ["add"]}},
    )
    relay("run", "r", "--each", "rows.csv", "-j", "8", "--yes")
    assert cache.share_of_plain_price < 0.2


def test_a_file_that_every_row_has_is_cached(serve, upstream):
    serve(rows=2)
    write_image("chart.png")
    relay("run", "short", "--each", "rows.csv", "-f", "chart.png")
    image, text = upstream.requests[0].body["messages"][0]["content"]
    assert "cache_control" in image
    assert "cache_control" not in text


def test_a_judges_rubric_is_cached(serve):
    def answer(request):
        is_judge = "Rule 0001" in json.dumps(request.body)
        return Reply(value={"reason": "ok", "pass": True}) if is_judge else Reply(request.prompt)

    recipe = {"prompt": "{{ input }}", "checks": [{"name": "kind", "judge": RULES}]}
    cache = serve(rows=20, recipes={"r": recipe}, answer=answer)
    relay("eval", "r", "--each", "rows.csv")
    assert cache.writers == 1
    assert cache.share_of_plain_price < 0.2


@every_model
@pytest.mark.parametrize("recipe", ["in-system", "examples"])
def test_a_single_call_is_not_marked(serve, upstream, model, recipe):
    cache = serve(model)
    relay("run", recipe, "It is late")
    assert not has_marks(upstream)
    assert cache.share_of_plain_price == 1


def test_the_one_row_that_is_left_is_not_marked(serve, upstream):
    serve(rows=3)
    relay("run", "in-system", "--each", "rows.csv")
    serve(rows=4)
    upstream.requests.clear()
    relay("run", "in-system", "--each", "rows.csv")
    assert len(upstream.requests) == 1
    assert not has_marks(upstream)


@pytest.mark.parametrize(
    ("recipe", "profile"),
    [("short", {}), ("in-system", {"prompt_cache": "off"}), ("in-system", {"prompt_cache": False})],
)
def test_nothing_is_marked_that_is_short_or_turned_off(serve, upstream, recipe, profile):
    serve(rows=3, profile=profile)
    relay("run", recipe, "--each", "rows.csv")
    assert not has_marks(upstream)


def test_a_recording_fits_with_or_without_the_cache(serve, upstream):
    serve(rows=3, profile={"prompt_cache": "off"})
    relay("run", "in-prompt", "--each", "rows.csv", "--record", "c.jsonl")
    serve(rows=3)
    relay("run", "in-prompt", "--each", "rows.csv", "--cassette", "c.jsonl")
    assert len(upstream.requests) == 3


def test_a_server_that_rejects_marks_is_asked_without(serve, upstream):
    serve(rows=10)
    refusal = Failure(400, "system.0.cache_control: Extra inputs are not permitted")
    upstream.script(lambda r: refusal if "cache_control" in json.dumps(r.body) else Reply("Fine."))
    relay("run", "in-system", "--each", "rows.csv", "-j", "1")
    assert len(upstream.requests) == 11


def test_when_the_first_row_fails_another_goes_first(serve, upstream):
    cache = serve(rows=20)
    upstream.script(Failure(400, "No."), cache)
    relay("run", "in-system", "--each", "rows.csv", "-j", "8", exits=1)
    assert (len(cache.usages), cache.writers) == (19, 1)


def test_the_summary_and_the_dry_run_count_with_the_cache(serve):
    cache = serve()
    foreseen = relay(
        "run", "in-system", "--each", "rows.csv", "--dry-run", "--max-output-tokens", "2"
    ).stderr
    summary = relay(
        "run", "in-system", "--each", "rows.csv", "-j", "32", "--max-cost", "0.25"
    ).stderr
    sent, read = sum(map(sum, cache.usages)), sum(usage[1] for usage in cache.usages)
    plain_usd = sent * 3 / 1e6
    paid_usd = plain_usd * cache.share_of_plain_price
    assert f"{sent:,} → 200 tokens" in summary
    assert f"{read:,} tokens cached" in summary
    assert dollars(summary) == pytest.approx(paid_usd + 200 * 15 / 1e6, abs=1e-6)
    assert dollars(summary, "saving ") == pytest.approx(plain_usd - paid_usd, abs=0.01)
    assert dollars(foreseen) == pytest.approx(dollars(summary), rel=0.05)


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_variable_before_long_instructions_gets_a_hint(serve, flags):
    serve(rows=3)
    hint = "Put the variables last"
    assert hint in relay("run", "variable-first", "--each", "rows.csv", *flags).stderr
    assert hint not in relay("run", "in-prompt", "--each", "rows.csv", *flags).stderr


def chat(turns=50, *flags):
    lines = "".join(f"Turn {n}: {'more words ' * 70}\n" for n in range(turns))
    return relay("chat", *flags, stdin=lines)


@every_model
def test_a_chat_pays_once_for_its_history(serve, model):
    cache = serve(model, delay=0)
    chat()
    assert len(cache.usages) == 50
    assert cache.share_of_plain_price < 0.2


def test_a_trimmed_chat_keeps_its_beginning_for_many_turns(serve, upstream):
    cache = serve(profile={"context_window_tokens": 12_000}, delay=0)
    assert "Trimmed" in chat(100, "--record", "c.jsonl").stderr
    assert max(map(sum, cache.usages)) < 12_000
    assert cache.share_of_plain_price < 0.25
    serve(profile={"context_window_tokens": 12_000, "prompt_cache": "off"})
    chat(100, "--replay", "c.jsonl")


@every_model
def test_a_tool_loop_pays_once_for_its_history(serve, model):
    def answer(request):
        is_done = len(cache.usages) == 10
        return (
            Reply("Done.") if is_done else Reply(calls=[("add", {"a": len(cache.usages), "b": 1})])
        )

    recipe = {"system": RULES, "prompt": "{{ input }}", "tools": ["add"]}
    cache = serve(model, recipes={"r": recipe}, answer=answer, delay=0)
    relay("run", "r", "Count.", "--max-steps", "10", "--yes")
    assert len(cache.usages) == 10
    assert cache.share_of_plain_price < 0.33


def test_claude_is_cached_through_litellm(serve, upstream):
    profile = {"provider": "litellm", "model": "anthropic/claude-sonnet-4-6"}
    cache = serve(
        rows=20,
        profile=profile | {"base_url": upstream.origin, "provider_options": {"stream": False}},
    )
    relay("run", "in-prompt", "--each", "rows.csv", "-j", "8")
    assert cache.writers == 1
    assert cache.share_of_plain_price < 0.2
