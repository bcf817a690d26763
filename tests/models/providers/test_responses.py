"""The Responses API, against a server that refuses what OpenAI refuses."""

import json

import pytest

from relaycli import ModelInvocationError, UsageError
from tests.support.chunks import PRICE, add
from tests.support.responses import NO_TOOLS_ON_CHAT, like_gpt_6
from tests.support.sdk_types import assert_valid
from tests.support.upstream import ROUTES, Events, Failure, Raw, Reply

GPT = "openai:gpt-6.2-sol"
RESPONSES = {"api": "responses"}
CALL = Reply(calls=[("add", {"a": 1, "b": 2})], reasoning="I should add.")


def routes(upstream):
    return [request.path.rpartition("/")[2] for request in upstream.requests]


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{text}", "role": "assistant", "status": "completed"}
    return item | {"content": content, **fields}


async def test_a_tool_loop_carries_its_reasoning(ask, upstream):
    upstream.script(like_gpt_6(CALL, CALL, Reply("3", reasoning="Done.")))
    first = await ask(GPT, tools=[add], system_prompt="Be brief.", max_output_tokens=500)
    await ask(GPT, [*first.messages, "Thanks"], tools=[add])
    assert first.text == "3"
    assert first.warnings == []
    assert routes(upstream) == ["responses"] * 4
    step = ["reasoning", "function_call", "function_call_output"]
    last = upstream.requests[-1].body
    assert [i["type"] for i in last["input"]] == [
        "message",
        *step * 2,
        "reasoning",
        "message",
        "message",
    ]
    assert last["store"] is False
    assert last["tools"][0]["strict"] is False
    assert first.usage.input_tokens == 300
    assert first.usage.cache_read_tokens == 90
    for request in upstream.requests:
        assert_valid(request)


async def test_a_schema_is_strict_and_keeps_its_meaning(ask, upstream):
    upstream.script(like_gpt_6(Reply(value={"price": 250, "note": None})))
    assert (await ask(GPT, schema=PRICE)).output == {"price": 250}
    [request] = upstream.requests
    sent = request.body["text"]["format"]
    assert sent["strict"] is True
    assert sent["schema"]["required"] == ["price", "note"]
    assert_valid(request)


async def test_a_schema_that_strict_rules_cannot_hold_is_a_tool(ask, upstream):
    upstream.script(like_gpt_6(Reply(calls=[("answer", {"any": 1})])))
    for schema in ({"type": "object"}, {"properties": {"a": PRICE}, "additionalProperties": True}):
        assert (await ask(GPT, schema=schema)).output == {"any": 1}
        assert upstream.requests[-1].tool_names == ["answer"]
        assert_valid(upstream.requests[-1])


@pytest.mark.parametrize(
    ("model", "options", "tools", "route"),
    [
        ("gpt-6.2-sol", {}, [], "completions"),
        ("gpt-6.2-sol", {"reasoning": {"effort": "low"}}, [], "responses"),
        ("gpt-7", {}, [add], "responses"),
        ("gpt-5.6-luna", {}, [add], "responses"),
        ("gpt-5.6-luna", {"reasoning_effort": "none"}, [add], "completions"),
        ("gpt-5.4-mini", {}, [add], "completions"),
        ("gpt-5.4-mini", {"reasoning_effort": "high"}, [add], "responses"),
        ("gpt-5.5-pro", {}, [], "responses"),
        ("gpt-5.3-codex", {}, [], "responses"),
        ("gpt-4o-mini", {}, [add], "completions"),
    ],
)
async def test_a_known_model_gets_its_route_at_once(ask, upstream, model, options, tools, route):
    await ask(f"openai:{model}", profile={"provider_options": options}, tools=tools)
    assert routes(upstream) == [route]


async def test_an_unknown_name_is_learnt_once(ask, upstream):
    upstream.script(like_gpt_6(CALL, Reply("3")))
    result = await ask("openai-compatible:my-deployment", tools=[add])
    assert routes(upstream) == ["completions", "responses", "responses"]
    assert result.warnings == []


@pytest.mark.parametrize("target", [GPT, "openai-compatible:m"])
async def test_a_server_with_only_chat_completions_keeps_working(
    ask, upstream, monkeypatch, target
):
    monkeypatch.delitem(ROUTES, "/responses")
    refusal = Failure(400, NO_TOOLS_ON_CHAT)
    upstream.script(lambda r: Reply("ok") if "reasoning_effort" in r.body else refusal)
    assert "reasoning was off" in (await ask(target, tools=[add])).warnings[0]


async def test_options_for_chat_completions_are_restated(ask, upstream):
    upstream.script(like_gpt_6(Reply(value={"price": 1})))
    options = {
        "reasoning_effort": "high",
        "verbosity": "low",
        "max_completion_tokens": 99,
        "seed": 1,
    }
    result = await ask(GPT, profile={"provider_options": options}, schema=PRICE, temperature=0)
    body = upstream.requests[-1].body
    assert body["reasoning"] == {"effort": "high"}
    assert body["max_output_tokens"] == 99
    assert body["text"].keys() == {"verbosity", "format"}
    assert [warning.split()[-1] for warning in result.warnings] == ["temperature", "seed"]
    assert_valid(upstream.requests[-1])


async def test_commentary_is_not_the_answer_and_goes_back(ask, upstream):
    items = [message("Looking.", phase="commentary"), message("Pear", phase="final_answer")]
    events = [
        event
        for item in items
        for event in (
            {"type": "response.output_item.added", "item": item | {"content": []}},
            {"type": "response.output_text.delta", "delta": item["content"][0]["text"]},
            {"type": "response.output_item.done", "item": item},
        )
    ]
    ending = {"type": "response.completed", "response": {"output": []}}
    for reply in (Events([*events, ending]), Raw({"status": "completed", "output": items})):
        upstream.script(reply)
        pieces = []
        result = await ask(profile=RESPONSES, on_text=pieces.append)
        assert result.text == "Pear"
        assert pieces == ["Pear"]
        assert result.steps[0].reply.reasoning == "Looking."
        await ask(messages=[*result.messages, "more"], profile=RESPONSES)
        assert upstream.requests[-1].body["input"][1:3] == items


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "cut"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "refused"),
        ({"status": "incomplete"}, "cut"),
        ({"status": "cancelled"}, "cut"),
        ({"status": "completed", "usage": {"output_tokens": 20}}, "cut"),
        ({"output": [message("", content=[{"type": "refusal", "refusal": "No."}])]}, "refused"),
    ],
)
async def test_what_is_no_whole_answer(ask, upstream, response, kind):
    upstream.script(Raw({"output": [message("Half")], **response}))
    assert (await ask(profile=RESPONSES, max_output_tokens=20)).shortfall.kind == kind


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (
            {"type": "response.failed", "response": {"error": {"code": "server_error"}}},
            "PROVIDER_UNAVAILABLE",
        ),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "slow"}, "RATE_LIMITED"),
    ],
)
async def test_a_stream_that_fails(ask, upstream, ending, code):
    upstream.script(Events([{"type": "response.output_text.delta", "delta": "Half"}, ending]))
    with pytest.raises(ModelInvocationError) as raised:
        await ask(profile=RESPONSES | {"max_retries": 0})
    assert raised.value.code == code


async def test_reasoning_that_is_refused_is_dropped_with_its_ids(ask, upstream):
    upstream.script(like_gpt_6(CALL, Reply("3")))
    history = (await ask(GPT, tools=[add])).messages
    history[1].provider_state.data["items"][0]["encrypted_content"] = "another account's"
    assert (await ask(GPT, [*history, "again"], tools=[add])).text == "3"
    assert '"id"' not in json.dumps(upstream.requests[-1].body["input"])


async def test_only_some_providers_have_an_api(ask):
    with pytest.raises(UsageError, match="no use for this"):
        await ask("anthropic:m", profile=RESPONSES)


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(400, "This model does not support this API"),
        Failure(401, "Missing scopes: api.responses.write"),
        Failure(500, "not implemented"),
    ],
)
async def test_a_gateways_ways_to_refuse_the_route(ask, upstream, refusal):
    upstream.script(
        lambda r: refusal if r.path.endswith("/responses") else Reply(value={"price": 1})
    )
    for _ in "12":
        await ask(GPT, schema=PRICE)
    assert routes(upstream) == ["responses", "completions", "completions"]


async def test_a_reply_that_has_begun_is_not_asked_for_in_the_other_format(ask, upstream):
    failure = {"type": "error", "code": "not_found_error", "message": "responses is gone"}
    upstream.script(Events([{"type": "response.output_text.delta", "delta": "Pea"}, failure]))
    with pytest.raises(ModelInvocationError, match="is gone"):
        await ask("openai:gpt-5-codex", on_text=len)
    assert routes(upstream) == ["responses"]
