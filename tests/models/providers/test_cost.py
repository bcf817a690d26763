"""Every charge is counted, wherever a reply puts it."""

import json
from pathlib import Path

import pytest

from relaycli.engine.pricing import Bill
from tests.support.chunks import chunk, said
from tests.support.command import relay
from tests.support.upstream import Drip, Events, Failure, Hang, Raw, Reply

MILLION = 1_000_000
COSTS = {"input_per_1m": 1, "output_per_1m": 10, "cache_read_per_1m": 0.1, "cache_write_per_1m": 2}
PLAIN = {"prompt_tokens": MILLION, "completion_tokens": MILLION}


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        (PLAIN | {"prompt_tokens_details": {"cached_tokens": MILLION}}, 10.1),
        (PLAIN | {"cache_creation_input_tokens": 2 * MILLION}, 15),
        (PLAIN | {"total_tokens": 3 * MILLION}, 21),
        (PLAIN | {"completion_tokens_details": {"reasoning_tokens": 2 * MILLION}}, 31),
        (
            PLAIN
            | {"total_tokens": 2 * MILLION, "completion_tokens_details": {"reasoning_tokens": 9}},
            11,
        ),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 2, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": {"total_cost": 3}}, 3),
        ({"cost_in_usd_ticks": 4e10}, 4),
    ],
)
async def test_chat_completions(ask, upstream, usage, usd):
    upstream.script(said("ok", usage=usage))
    result = await ask(profile={"costs": COSTS})
    assert result.usage.cost_usd == pytest.approx(usd)
    assert result.usage.output_tokens == usage.get("completion_tokens")


@pytest.mark.parametrize("place", ["x_groq", "choice"])
async def test_usage_in_a_place_of_its_own(ask, upstream, place):
    choice = {"delta": {"content": "ok"}, "finish_reason": "stop"}
    event = {"choices": [choice], "x_groq": {}}
    (choice if place == "choice" else event[place])["usage"] = PLAIN
    upstream.script(Events([event]))
    assert (await ask(profile={"costs": COSTS})).usage.cost_usd == 11


async def test_anthropics_cache_at_a_profiles_prices_and_at_long_context_rates(ask, upstream):
    usage = {"input_tokens": 4 * MILLION, "output_tokens": 0}
    usage |= {"cache_read_input_tokens": MILLION, "cache_creation_input_tokens": 2 * MILLION}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": MILLION}
    upstream.script(Raw({"content": [{"type": "text", "text": "ok"}], "usage": usage}))
    own = await ask("anthropic:m", profile={"costs": COSTS})
    assert own.usage.cost_usd == pytest.approx(8.1)
    assert own.usage.input_tokens == 4 * MILLION
    listed = await ask("anthropic:claude-sonnet-4-5")
    assert Bill.of([listed.steps[0].reply]).usd == pytest.approx(4 * 6 + 0.6 + 7.5 + 12)


def configure(upstream, provider):
    profile = {"provider": provider, "model": "m", "base_url": upstream.url}
    profile |= {"costs": {"input_per_1m": 10_000, "output_per_1m": 0}, "request_timeout_ms": 3000}
    Path("p.yaml").write_text(json.dumps({"default": "p", "profiles": {"p": profile}}))
    return ["run", "ask", "--profiles", "p.yaml"]


def test_an_abandoned_call_counts_toward_the_budget(upstream):
    upstream.script(Reply("ok"), Hang(), Reply("ok"))
    each = ["--each", "-", "-j", 1, "--max-cost", 2.5]
    done = relay(*configure(upstream, "openai"), *each, stdin="a\nb\nc\n", exits=1)
    assert "about $3.00, with 1 abandoned call" in done.stderr
    assert len(upstream.requests) == 3


def test_an_abandoned_call_shows_what_its_server_had_reported(upstream):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 500}}}
    upstream.script(Drip([f"data: {json.dumps(start)}\n\n"], pace=0), Reply("ok"))
    done = relay(*configure(upstream, "anthropic"), "hi", "--json")
    assert json.loads(done.stdout)["abandonedUsage"]["costUsd"] == 5
    assert "about $6.00" in done.stderr


@pytest.mark.parametrize(
    "reply",
    [
        Events([{"error": {"message": "boom"}, "usage": {"prompt_tokens": 500}}]),
        Raw({"choices": [{"message": {"content": "ha"}}], "usage": PLAIN | {"prompt_tokens": 500}}),
    ],
    ids=["error", "no finish reason"],
)
def test_a_run_that_fails_says_what_it_cost(upstream, reply):
    upstream.script(reply, Failure(400))
    said = relay(*configure(upstream, "ollama"), "hi", exits=5).stderr
    assert "No answer, at a cost of about $5.00" in said


async def test_open_routers_charge_through_litellm(ask, upstream):
    usage = PLAIN | {"cost": 0, "cost_details": {"upstream_inference_cost": 2.5}}
    head = {"id": "c", "created": 1, "model": "m"}
    upstream.script(
        Events([head | chunk("ok"), head | chunk(None, "stop") | {"usage": usage}, "[DONE]"])
    )
    assert (await ask("litellm:openrouter/openai/gpt-4o")).usage.cost_usd == 2.5
