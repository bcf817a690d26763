"""What each provider is sent, and what happens when it refuses."""

import json
import re

import pytest

from relaycli import (
    DiscoverableTool,
    ModelInvocationError,
    ModelInvocationRequest,
    create_anthropic_runtime,
)
from tests.support.chunks import PRICE, add
from tests.support.sdk_types import assert_valid
from tests.support.upstream import Failure, Raw, Reply, Upstream

CLAUDE = "anthropic:claude-opus-5-5"
ADDING = Reply(calls=[("add", {"a": 1, "b": 2})], reasoning="Hm.")


@pytest.mark.parametrize("target", ["openai:gpt-4o", "anthropic:claude-sonnet-4-6", CLAUDE])
async def test_what_is_sent_fits_the_sdks_types(ask, upstream, target):
    upstream.script(Reply(calls=ADDING.calls), Reply(value={"price": 3}))
    await ask(target, tools=[add], schema=PRICE, system_prompt="Be exact.", stop="END")
    await ask(target, schema=PRICE)
    for request in upstream.requests:
        assert_valid(request)
    upstream.requests[0].body["messages"][0]["rôle"] = "user"
    with pytest.raises(AssertionError):
        assert_valid(upstream.requests[0])


@pytest.mark.parametrize("provider", ["ollama", "lm-studio", "openai-compatible", "openai"])
async def test_the_model_sees_a_schema_that_a_grammar_would_hide(ask, upstream, provider):
    upstream.script(Reply(value={"price": 3}))
    await ask(f"{provider}:m", schema=PRICE)
    body = upstream.requests[0].body
    assert "response_format" in body
    assert "in cents" in json.dumps(body["messages"])


async def test_a_model_with_no_system_role_gets_the_schema_from_the_user(ask, upstream):
    refusal = Failure(400, "System role not supported")
    upstream.script(lambda r: refusal if len(r.body["messages"]) > 1 else Reply(value={"price": 3}))
    await ask("openai-compatible:gemma", schema=PRICE)
    assert "in cents" in upstream.requests[-1].prompt


async def test_claude_gets_a_schema_in_the_form_that_it_takes(ask, upstream):
    upstream.script(Reply(value={"price": 3}))
    await ask(
        CLAUDE, schema=PRICE, profile={"provider_options": {"output_config": {"effort": "low"}}}
    )
    config = upstream.requests[0].body["output_config"]
    assert config["effort"] == "low"
    assert config["format"]["schema"]["additionalProperties"] is False
    price = {"type": "integer", "description": 'in cents Also: {"minimum":0}'}
    assert config["format"]["schema"]["properties"]["price"] == price


async def test_what_claudes_structured_output_cannot_take_is_an_unforced_tool(ask, upstream):
    tree = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}
    upstream.script(
        Reply(value={}),
        Failure(400, "The compiled grammar is too large"),
        Reply(value={"price": 3}),
    )
    for schema in (tree, PRICE):
        await ask(CLAUDE, schema=schema)
        assert upstream.requests[-1].body.keys() & {"tools", "tool_choice", "output_config"} == {
            "tools"
        }


async def test_gemini_gets_its_own_structured_output(ask, upstream):
    upstream.script(Reply(value={"price": 3}))
    assert (await ask("google:gemini-2.5-flash", schema=PRICE)).output == {"price": 3}
    assert "in cents" in json.dumps(upstream.requests[0].body["generationConfig"])


async def test_a_profiles_cap_is_generous_and_shrinks_to_fit(ask, upstream):
    refusal = Failure(400, "max_tokens: 32000 > 8192, which is the maximum allowed")
    upstream.script(lambda r: refusal if r.body["max_tokens"] > 8192 else Reply("ok"))
    for _ in "12":
        await ask("anthropic:m")
    bare = create_anthropic_runtime(model="m", api_key="", base_url=upstream.origin)
    await bare.invoke(ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}]))
    await bare.aclose()
    assert [r.body["max_tokens"] for r in upstream.requests] == [32000, 16384, 8192, 8192, 2048]
    with pytest.raises(ModelInvocationError, match="maximum allowed"):
        await ask("anthropic:m", max_output_tokens=9000)


async def test_thinking_that_is_bound_to_another_conversation_is_dropped(ask, upstream):
    def bound(request):
        system = request.body["system"]
        if set(re.findall(r'"signature": "(\w+)"', json.dumps(request.body))) - {system}:
            return Failure(400, "The block is bound to a different conversation.")
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": system}
        return Raw(
            {"content": [thinking, {"type": "text", "text": "ok"}], "stop_reason": "end_turn"}
        )

    upstream.script(bound)
    history = []
    for system in ("old", "new", "new"):
        history = (await ask(CLAUDE, [*history, "hi"], system_prompt=system)).messages
    assert len(upstream.requests) == 4
    assert '"signature": "new"' in json.dumps(upstream.requests[-1].body)


async def test_reasoning_goes_back_only_to_its_own_server(ask, upstream):
    upstream.script(Reply("one", reasoning="private"))
    history = [*(await ask("openai-compatible:m")).messages, "more"]
    await ask("openai-compatible:m", history)
    with Upstream() as other:
        await ask("openai-compatible:m", history, {"base_url": other.url})
    assert ["private" in json.dumps(s.requests[-1].body) for s in (upstream, other)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("target", "shape"),
    [
        ("anthropic:m", r"[\w-]+"),
        ("openai-compatible:m", "[a-zA-Z0-9]{9}"),
        ("openai:gpt-6-sol", ".+"),
    ],
)
async def test_another_providers_call_ids_are_rewritten(ask, upstream, target, shape):
    def strict(request):
        ids = re.findall(
            r'"(?:id|call_id|tool_use_id|tool_call_id)": "(.*?)"', json.dumps(request.body)
        )
        is_paired = ids[0] == ids[1] != ids[2] == ids[3]
        if is_paired and all(re.fullmatch(shape, each) for each in ids):
            return Reply("ok")
        return Failure(
            400, "Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9."
        )

    call = {"id": "call_0", "name": "add"}
    step = [
        {"role": "assistant", "content": [{"type": "tool-call", **call, "input": {}}]},
        {"role": "tool", "content": [{"type": "tool-result", **call, "output": 3}]},
    ]
    upstream.script(strict)
    assert (await ask(target, ["hi", *step, *step], tools=[add])).text == "ok"


async def test_a_call_that_the_model_botched_is_tried_again(ask, upstream):
    botched = Failure(400, "Parameters did not match schema", error={"code": "tool_use_failed"})
    upstream.script(botched, Reply("ok"))
    await ask(tools=[add])
    assert upstream.requests[0].body == upstream.requests[1].body


async def test_a_bad_key_that_is_a_400(ask, upstream):
    error = {"code": 400, "message": "Bad key.", "details": [{"reason": "API_KEY_INVALID"}]}
    upstream.script(Raw([{"error": error}], status=400))
    with pytest.raises(ModelInvocationError, match="400: Bad key") as raised:
        await ask()
    assert raised.value.code == "AUTHENTICATION_FAILED"


@pytest.mark.parametrize(
    ("provider", "options"),
    [
        ("open-router", {"openrouter": {"user": "u"}}),
        ("open-router", {"openRouter": {"user": "u"}, "anthropic": {"top_k": 1}}),
        ("lm-studio", {"lmstudio": {}, "user": "u"}),
        ("openai-compatible", {"openaiCompatible": {"user": "u"}}),
    ],
)
async def test_nested_options_are_unwrapped(ask, upstream, provider, options):
    await ask(f"{provider}:m", profile={"provider_options": options})
    assert upstream.requests[0].body.keys() == {
        "model",
        "messages",
        "stream",
        "stream_options",
        "user",
    }


async def test_a_tools_option_is_kept_beside_relays_own(ask, upstream):
    search = {"type": "web_search_20250305", "name": "web_search"}
    await ask("anthropic:m", profile={"provider_options": {"tools": [search]}}, tools=[add])
    assert upstream.requests[0].tool_names == ["add", "web_search"]


@pytest.mark.parametrize(
    ("target", "refuses", "requests"),
    [
        ("openai:m", r'"array"}|"oneOf":', 1),
        ("anthropic:m", r'"filter\[a\]":', 2),
        ("openai-compatible:gemini", r'"(\$schema|\$ref|exclusiveMinimum|oneOf)":', 2),
    ],
)
async def test_a_legal_tool_schema_that_a_provider_refuses(
    ask, upstream, target, refuses, requests
):
    fields = {"tags": {"type": "array"}, "n": {"$ref": "#/$defs/n"}, "filter[a]": {}}
    schema = {
        "properties": fields,
        "oneOf": [{"required": ["n"]}],
        "$defs": {"n": {"type": "integer", "exclusiveMinimum": 0}},
    }
    refusal = Failure(400, "Invalid schema for function 'find'")
    upstream.script(lambda r: refusal if re.search(refuses, json.dumps(r.body)) else Reply("ok"))
    await ask(target, tools=[DiscoverableTool(name="find", input_schema=schema, execute=None)])
    sent = json.dumps(upstream.requests[-1].body["tools"])
    assert len(upstream.requests) == requests
    assert '"tags":' in sent
    assert "oneOf" in sent


@pytest.mark.parametrize("target", ["openai:m", "anthropic:m", "litellm:openai/m"])
async def test_headers_are_sent_and_their_secrets_masked(ask, upstream, target):
    headers = {"X-Project": "p1", "Authorization": {"env": "TOKEN_A", "prefix": "Bearer "}}
    given = {"profile": {"headers": headers}, "secrets": {"TOKEN_A": "very-secret-1"}}
    upstream.script(Reply("It is very-secret-1"), Failure(401, "very-secret-1 is wrong"))
    assert (await ask(target, **given)).text == "It is [redacted]"
    sent = upstream.requests[0].headers
    assert sent["x-project"] == "p1"
    assert sent["authorization"] == "Bearer very-secret-1"
    with pytest.raises(ModelInvocationError, match="redacted. is wrong"):
        await ask(target, **given)
    with pytest.raises(ModelInvocationError, match="UNSET is not set"):
        await ask(target, profile={"headers": {"api-key": {"env": "UNSET"}}})


@pytest.mark.parametrize(
    "options", [{}, {"target": "anthropic:m"}, {"profile": {"api": "responses"}}]
)
async def test_a_request_is_valid_unicode(ask, upstream, options):
    await ask(messages=["caf\udce9 \ud83d\ude00"], **options)
    assert upstream.requests[0].prompt == "caf\ufffd 😀"
