"""Every billed token at its own price, or the cost unknown."""

import pytest
from genai_prices import Usage, calc_price

from relaycli.engine.pricing import Bill
from relaycli.models.backends.prices import listed_rates
from tests.support.gemini import response
from tests.support.upstream import Raw

WHOLE = {"provider_options": {"stream": False}}


def listed(model, vendor, tier=None, **counts):
    """The price library's own sum."""
    context = {"service_tier": tier} if tier else None
    price = calc_price(Usage(**counts), model, provider_id=vendor, price_context=context)
    return pytest.approx(float(price.total_price))


def claude(**usage):
    content = [{"type": "text", "text": "Hi."}]
    usage = {"input_tokens": 100, "output_tokens": 20} | usage
    return Raw(
        {
            "model": "claude-sonnet-4-6",
            "content": content,
            "stop_reason": "end_turn",
            "usage": usage,
        }
    )


def completion(usage=(), **envelope):
    choices = [{"message": {"content": "Hi."}, "finish_reason": "stop"}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, **dict(usage)}
    return Raw({"choices": choices, "usage": usage, **envelope})


def gemini(total=1100, **usage):
    usage |= {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": total}
    return Raw(response([{"text": "Hi."}], "STOP", usageMetadata=usage))


@pytest.fixture
def bill(ask, upstream):
    async def bill(target, reply, profile=None):
        upstream.script(reply)
        return Bill.of((await ask(target, profile=profile)).replies)

    return bill


async def test_a_compaction_is_paid_for(bill):
    passes = [
        {"type": "compaction", "input_tokens": 90_000, "output_tokens": 2000},
        {"type": "message", "input_tokens": 100, "output_tokens": 20},
    ]
    paid = await bill("anthropic:m", claude(iterations=passes))
    assert paid.usd == listed(
        "claude-sonnet-4-6", "anthropic", input_tokens=90_100, output_tokens=2020
    )


async def test_searches_are_paid_for(bill):
    paid = await bill("anthropic:m", claude(server_tool_use={"web_search_requests": 3}))
    counts = {"input_tokens": 100, "output_tokens": 20, "web_searches": 3}
    assert paid.usd == listed("claude-sonnet-4-6", "anthropic", **counts)


async def test_counts_under_other_names_are_read(ask, upstream):
    upstream.script(claude(output_tokens_details={"thinking_tokens": 12}))
    assert (await ask("anthropic:m")).usage.reasoning_tokens == 12
    upstream.script(completion({"num_cached_tokens": 32}))
    assert (await ask()).usage.cache_read_tokens == 32


@pytest.mark.parametrize(
    ("model", "reply", "counts"),
    [
        (
            "gemini-2.5-flash-image",
            gemini(candidatesTokensDetails=[{"modality": "IMAGE", "tokenCount": 90}]),
            {"output_image_tokens": 90},
        ),
        (
            "gemini-2.5-pro",
            gemini(1600, toolUsePromptTokenCount=500),
            {"input_tokens": 1500},
        ),
        (
            "gemini-2.0-flash",
            gemini(promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 900}]),
            {"input_audio_tokens": 900},
        ),
    ],
)
async def test_geminis_kinds_of_token(bill, model, reply, counts):
    paid = await bill(f"google:{model}", reply, WHOLE)
    assert paid.usd == listed(
        model, "google", **{"input_tokens": 1000, "output_tokens": 100} | counts
    )


async def test_a_service_tier_has_its_own_prices(bill):
    paid = await bill("openai:gpt-5.4", completion(service_tier="priority"))
    counts = {"input_tokens": 1000, "output_tokens": 20}
    assert paid.usd == listed("gpt-5.4", "openai", "priority", **counts)
    assert paid.usd != listed("gpt-5.4", "openai", **counts)


def test_a_vertex_model_has_googles_prices():
    rates = listed_rates("litellm", "vertex_ai/gemini-2.5-flash")
    assert rates
    assert rates == listed_rates("google", "gemini-2.5-flash")


ADVISED = [
    {"input_tokens": 100, "output_tokens": 20},
    {"model": "claude-opus-4-7", "input_tokens": 900, "output_tokens": 300},
]


@pytest.mark.parametrize(
    ("target", "reply"),
    [
        ("anthropic:m", claude(iterations=ADVISED)),
        ("openai:gpt-5.4", completion({"completion_tokens_details": {"audio_tokens": 15}})),
        ("openai:gpt-5.4", completion(service_tier="not-yet-invented")),
    ],
)
async def test_a_charge_with_no_listed_price_makes_the_cost_unknown(bill, target, reply):
    paid = await bill(target, reply)
    assert (paid.usd, paid.unpriced_calls) == (0, 1)
