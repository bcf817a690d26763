"""The two direct back ends, against a server on loopback."""

import json
import math
from contextlib import aclosing

import anyio
import pytest

from relaycli import (
    ModelInvocationError,
    ModelInvocationOptions,
    ModelInvocationRequest,
    create_anthropic_runtime,
    create_model_runtime_profile,
)
from tests.support.upstream import Drop, Events, Failure, Hang, Raw, Reply

HI = {"role": "user", "content": "hi"}
TOOL = {"name": "f", "description": "Eff.", "inputSchema": {"type": "object"}}
FORCED = {"tools": [TOOL], "toolChoice": {"type": "tool", "name": "f"}}
both_formats = pytest.mark.parametrize("provider", ["openai", "anthropic"])


async def call(runtime, on_text=None, **fields):
    async with aclosing(runtime):
        request = ModelInvocationRequest(**{"messages": [HI], **fields})
        return await runtime.invoke(request, ModelInvocationOptions(on_text=on_text))


def at(upstream, provider="openai", **settings):
    return create_model_runtime_profile(
        provider, "m", api_key="k", base_url=upstream.url, **settings
    )


async def failure_of(runtime, **fields):
    with pytest.raises(ModelInvocationError) as raised:
        await call(runtime, **fields)
    return raised.value


@both_formats
async def test_streamed_and_whole_replies_agree(upstream, provider):
    upstream.script(Reply("héllo wörld", calls=[("f", {"a": 1}), ("f", {})], reasoning="hm"))
    pieces = []
    results = [await call(at(upstream, provider), on_text) for on_text in (None, pieces.append)]
    assert len(pieces) == 4
    assert "".join(pieces) == "héllo wörld"
    for result in results:
        assert result.output_text == "héllo wörld"
        assert result.reasoning == "hm"
        assert [c.input for c in result.tool_calls] == [{"a": 1}, {}]
        assert result.usage.total_tokens == 107
        assert result.model_source == "provider-reported"
    assert results[0].provider_state == results[1].provider_state


@both_formats
async def test_what_is_sent(upstream, provider, snapshot):
    asked = {"type": "tool-call", "id": "f:0", "name": "f", "input": {"a": 1}}
    told = {"type": "tool-result", "id": "f:0", "name": "f", "output": {"b": 2}, "isError": True}
    systems = [{"role": "system", "content": text} for text in ("One.", "Two.")]
    history = [{"role": "assistant", "content": [asked]}, {"role": "tool", "content": [told]}]
    result = await call(
        at(upstream, provider, provider_options={"extra": 1, "model": "ignored"}),
        messages=[*systems, HI, *history],
        tools=[TOOL],
        toolChoice={"type": "required"},
        sampling={"temperature": 0, "topK": 3, "seed": 4},
    )
    assert (upstream.requests[0].body, result.warnings) == snapshot


@both_formats
@pytest.mark.parametrize(
    ("step", "code", "retryable"),
    [
        *((Failure(status), "AUTHENTICATION_FAILED", False) for status in (401, 403)),
        *((Failure(status), "PROVIDER_UNAVAILABLE", True) for status in (408, 409, 500, 529)),
        *((Failure(status), "INVALID_REQUEST", False) for status in (400, 404, 413, 422)),
        (Failure(429), "RATE_LIMITED", True),
        (Failure(501), "RUNTIME_FAILURE", False),
        (Failure(307, headers={"location": "http://127.0.0.1:1"}), "RUNTIME_FAILURE", False),
        (Raw("<h1>Bad gateway</h1>", "text/html", 502), "PROVIDER_UNAVAILABLE", True),
        (Raw({"status": "ok"}), "RUNTIME_FAILURE", False),
        (Raw("[" * 100_000), "RUNTIME_FAILURE", False),
        (Raw({"error": {"message": "busy", "code": 429}}), "RATE_LIMITED", True),
        (
            Events([{"type": "error", "error": {"type": "overloaded_error"}}]),
            "PROVIDER_UNAVAILABLE",
            True,
        ),
        (
            Events([{"type": "error", "error": {"type": "timeout_error"}}]),
            "PROVIDER_UNAVAILABLE",
            True,
        ),
        (Failure(402), "RUNTIME_FAILURE", False),
        (Reply("cut off", cut=True), "PROVIDER_UNAVAILABLE", True),
        (Drop(), "PROVIDER_UNAVAILABLE", True),
    ],
)
async def test_failures_are_typed(upstream, provider, step, code, retryable):
    upstream.script(step)
    error = await failure_of(at(upstream, provider), on_text=len)
    assert error.code == code
    assert error.retryable == retryable
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (Failure(429, headers={"retry-after": "7"}), 7),
        (Failure(429, headers={"retry-after-ms": "1500", "retry-after": "2"}), 1.5),
        (Failure(429, headers={"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), 0),
        (Failure(429, headers={"retry-after": "soon"}), None),
        (Failure(429, error={"code": "insufficient_quota"}), math.inf),
        (Failure(429, error={"code": "project_spend_limit_exceeded"}), math.inf),
        (Failure(429, error={"details": {"error_code": "enforced_spend_limit_reached"}}), math.inf),
        (Failure(429, error={"details": {"error_code": "ramp_limit_exceeded"}}), None),
        (Failure(400, "Your credit balance is too low to access the Anthropic API."), math.inf),
        (Failure(402), math.inf),
        (Raw({"error": {"type": "billing_error"}}), math.inf),
        (Failure(402, headers={"retry-after": "3"}), 3),
    ],
)
async def test_retry_after(upstream, step, seconds):
    upstream.script(step)
    assert (await failure_of(at(upstream))).retry_after == seconds


async def test_the_token_parameter_is_learnt_once(upstream):
    complaint = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    upstream.script(lambda r: Failure(400, complaint) if "max_tokens" in r.body else Reply("ok"))
    runtime = at(upstream)
    for _ in "12":
        await call(runtime, maxOutputTokens=5)
    sent = [
        (r.body.get("max_tokens"), r.body.get("max_completion_tokens")) for r in upstream.requests
    ]
    assert sent == [(5, None), (None, 5), (None, 5)]


async def test_a_forced_tool_is_a_response_format_on_a_local_server(upstream):
    upstream.script(Reply(value={"a": 1}))
    pieces = []
    result = await call(at(upstream, "ollama"), pieces.append, **FORCED)
    assert upstream.requests[0].body["response_format"]["json_schema"]["schema"] == {
        "type": "object"
    }
    assert result.tool_calls[0].input == {"a": 1}
    assert result.output_text == ""
    assert pieces == []


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
async def test_a_server_that_will_not_be_forced(upstream, provider):
    def picky(request):
        refused = {"response_format", "tool_choice"} & set(request.body)
        return Failure(400, f"{refused} is not supported") if refused else Reply(value={"a": 1})

    upstream.script(picky)
    assert (await call(at(upstream, provider), **FORCED)).tool_calls[0].input == {"a": 1}
    assert "Always reply by calling this tool" in json.dumps(upstream.requests[-1].body["tools"])


def refusing(word, failure):
    """A server that refuses every request that holds `word` as a JSON string."""
    return lambda r: failure if f'"{word}"' in json.dumps(r.body) else Reply("ok")


WRAPPED = {"metadata": {"raw": '{"error": {"message": "tool_choice: not for this model"}}'}}


@pytest.mark.parametrize(
    "failure",
    [
        Failure(404, "No endpoints found that support the provided 'tool_choice' value."),
        Failure(400, "Provider returned error", error=WRAPPED),
    ],
)
async def test_open_routers_ways_to_refuse_a_forced_tool(upstream, failure):
    upstream.script(refusing("tool_choice", failure))
    assert (await call(at(upstream, "open-router"), **FORCED)).output_text == "ok"


@pytest.mark.parametrize(
    ("provider", "complaint"),
    [
        ("openai", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("anthropic", "`temperature` is deprecated for this model."),
    ],
)
async def test_an_option_that_a_model_refuses_is_left_out_with_a_warning(
    upstream, provider, complaint
):
    upstream.script(refusing("temperature", Failure(400, complaint)))
    runtime = at(upstream, provider)
    for _ in "12":
        result = await call(runtime, sampling={"temperature": 0, "topP": 0.5})
        assert result.warnings == ["UNSUPPORTED_OPTION: this back end takes no temperature"]
    assert [r.body["top_p"] for r in upstream.requests] == [0.5] * 3
    insisting = at(upstream, provider, provider_options={"temperature": 0})
    assert complaint in str(await failure_of(insisting))


@both_formats
async def test_an_option_out_of_range_is_an_error(upstream, provider):
    upstream.script(refusing("temperature", Failure(400, "Invalid 'temperature': above 2")))
    error = await failure_of(at(upstream, provider), sampling={"temperature": 9})
    assert error.code == "INVALID_REQUEST"
    assert len(upstream.requests) == 1


@both_formats
async def test_a_union_at_a_schemas_root_moves_to_the_description(upstream, provider):
    complaint = "input_schema does not support oneOf, allOf, or anyOf at the top level"
    upstream.script(refusing("oneOf", Failure(400, complaint)))
    schema = {"properties": {"a": {}}, "oneOf": [{"required": ["a"]}]}
    await call(at(upstream, provider), tools=[TOOL | {"inputSchema": schema}])
    [tool] = upstream.requests[-1].body["tools"]
    _, description, sent = tool.get("function", tool).values()
    assert sent == {"type": "object", "properties": {"a": {}}}
    assert json.loads(description.partition("Schema: ")[2]) == {"oneOf": schema["oneOf"]}


async def test_a_model_that_takes_tools_only_without_reasoning(upstream):
    complaint = "To use function tools, use /v1/responses or set reasoning_effort to 'none'."

    def picky(request):
        clash = request.tool_names and request.body.get("reasoning_effort") != "none"
        return Failure(400, complaint) if clash else Reply("ok")

    upstream.script(picky)
    runtime = at(upstream, api="chat")
    assert "reasoning was off" in (await call(runtime, **FORCED)).warnings[0]
    await call(runtime)
    assert [r.body.get("reasoning_effort") for r in upstream.requests] == [None, "none", None]
    insisting = at(upstream, api="chat", provider_options={"reasoning_effort": "high"})
    assert complaint in str(await failure_of(insisting, **FORCED))


async def test_deepseek_wants_reasoning_even_of_a_turn_that_had_none(upstream):
    complaint = "The `reasoning_content` in the thinking mode must be passed back to the API."
    upstream.script(Reply("one", reasoning="mine"), Failure(400, complaint), Reply("ok"))
    own = (await call(at(upstream, "deepseek"))).to_message()
    foreign = {"role": "assistant", "content": "two"}
    await call(at(upstream, "deepseek"), messages=[HI, own, HI, foreign, HI])
    sent = [message.get("reasoning_content") for message in upstream.requests[-1].body["messages"]]
    assert sent == [None, "mine", None, " ", None]


async def test_a_refusal_after_the_first_text_is_final(upstream):
    refusal = {"error": {"code": 400, "message": "stream_options is not supported"}}
    upstream.script(Events([{"choices": [{"delta": {"content": "hi"}}]}, refusal]))
    await failure_of(at(upstream), on_text=len)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("provider", "reason"), [("ollama", None), ("deepseek", "aborted"), ("openai", "network_error")]
)
async def test_a_reply_that_the_server_gave_up_on(upstream, provider, reason):
    upstream.script(Raw({"choices": [{"message": {"content": "ha ha"}, "finish_reason": reason}]}))
    assert "broke off its reply" in str(await failure_of(at(upstream, provider)))


async def test_a_prompt_that_ollama_cut_gets_a_warning(upstream):
    long = [{"role": "user", "content": "word " * 5000}]
    assert "PROMPT_TRUNCATED" in (await call(at(upstream, "ollama"), messages=long)).warnings[0]
    assert (await call(at(upstream, "ollama"))).warnings is None


async def test_a_stream_under_the_wrong_content_type(upstream):
    chunk = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}
    upstream.script(Raw(f"data: {json.dumps(chunk)}\n\n", "text/plain"))
    result = await call(at(upstream))
    assert result.output_text == "hi"
    assert result.model_source == "configured"
    assert result.usage.to_json() == {}


def test_a_runtime_outlives_an_event_loop(upstream):
    runtime, request = at(upstream), ModelInvocationRequest(messages=[HI])
    assert [anyio.run(runtime.invoke, request).output_text for _ in "12"] == ["Hello."] * 2


async def test_the_bare_anthropic_runtime_finds_its_key(upstream, monkeypatch):
    error = await failure_of(create_anthropic_runtime(model="m", base_url=upstream.origin))
    assert str(error) == "No Anthropic-compatible API key supplied"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-env")
    ticks = iter([1.0, 1.25])
    runtime = create_anthropic_runtime(
        model="m", base_url=upstream.origin, default_max_output_tokens=9, now=lambda: next(ticks)
    )
    assert runtime.id == "anthropic-compatible:m"
    assert (await call(runtime)).latency_ms == 250
    [request] = upstream.requests
    assert request.headers["x-api-key"] == "from-env"
    assert request.body["max_tokens"] == 9


async def test_the_anthropic_runtimes_own_retries_and_timeout(upstream):
    upstream.script(Failure(529, headers={"retry-after": "0"}), Reply("ok"), Hang())
    assert (await call(at(upstream, "anthropic", max_retries=1))).output_text == "ok"
    error = await failure_of(at(upstream, "anthropic", timeout_ms=50))
    assert error.code == "PROVIDER_UNAVAILABLE"
    assert error.retryable is True


async def test_the_official_sdk_as_an_injected_client(upstream):
    from anthropic import AsyncAnthropic

    blocks = [{"type": "text", "text": text} for text in ("one", "two")]
    upstream.script(Raw({"content": blocks, "usage": {"cache_read_input_tokens": 3}}), Failure(429))
    async with AsyncAnthropic(api_key="k", base_url=upstream.origin, max_retries=0) as sdk:
        runtime = create_anthropic_runtime(model="m", client=sdk.messages)
        result = await call(runtime)
        assert result.output_text == "onetwo"
        assert result.usage.cache_read_tokens == 3
        assert (await failure_of(runtime)).code == "RATE_LIMITED"
