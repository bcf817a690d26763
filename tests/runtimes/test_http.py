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
    assert (len(pieces), "".join(pieces)) == (4, "héllo wörld")
    for result in results:
        assert (result.output_text, result.reasoning) == ("héllo wörld", "hm")
        assert [c.input for c in result.tool_calls] == [{"a": 1}, {}]
        assert (result.usage.total_tokens, result.model_source) == (107, "provider-reported")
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
        (Reply("cut off", cut=True), "PROVIDER_UNAVAILABLE", True),
        (Drop(), "PROVIDER_UNAVAILABLE", True),
    ],
)
async def test_failures_are_typed(upstream, provider, step, code, retryable):
    upstream.script(step)
    error = await failure_of(at(upstream, provider), on_text=len)
    assert (error.code, error.retryable, len(upstream.requests)) == (code, retryable, 1)


async def test_a_reply_past_the_limit(upstream):
    upstream.script(Raw(b" " * (64 * 2**20 + 1)))
    assert "64 MiB" in str(await failure_of(at(upstream)))


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (Failure(429, headers={"retry-after": "7"}), 7),
        (Failure(429, headers={"retry-after-ms": "1500", "retry-after": "2"}), 1.5),
        (Failure(429, headers={"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), 0),
        (Failure(429, headers={"retry-after": "soon"}), None),
        (Failure(429, error={"code": "insufficient_quota"}), math.inf),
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
    assert (result.tool_calls[0].input, result.output_text, pieces) == ({"a": 1}, "", [])


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
async def test_a_server_that_will_not_be_forced(upstream, provider):
    def picky(request):
        refused = {"response_format", "tool_choice"} & set(request.body)
        return Failure(400, f"{refused} is not supported") if refused else Reply(value={"a": 1})

    upstream.script(picky)
    assert (await call(at(upstream, provider), **FORCED)).tool_calls[0].input == {"a": 1}


async def test_a_prompt_that_ollama_cut_gets_a_warning(upstream):
    long = [{"role": "user", "content": "word " * 500}]
    assert "PROMPT_TRUNCATED" in (await call(at(upstream, "ollama"), messages=long)).warnings[0]
    assert (await call(at(upstream, "ollama"))).warnings is None


async def test_a_stream_under_the_wrong_content_type(upstream):
    chunk = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}
    upstream.script(Raw(f"data: {json.dumps(chunk)}\n\n", "text/plain"))
    result = await call(at(upstream))
    assert (result.output_text, result.model_source, result.usage.to_json()) == (
        "hi",
        "configured",
        {},
    )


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
    assert (runtime.id, (await call(runtime)).latency_ms) == ("anthropic-compatible:m", 250)
    [request] = upstream.requests
    assert (request.headers["x-api-key"], request.body["max_tokens"]) == ("from-env", 9)


async def test_the_anthropic_runtimes_own_retries_and_timeout(upstream):
    upstream.script(Failure(529, headers={"retry-after": "0"}), Reply("ok"), Hang())
    assert (await call(at(upstream, "anthropic", max_retries=1))).output_text == "ok"
    error = await failure_of(at(upstream, "anthropic", timeout_ms=50))
    assert (error.code, error.retryable) == ("PROVIDER_UNAVAILABLE", True)


async def test_the_official_sdk_as_an_injected_client(upstream):
    from anthropic import AsyncAnthropic

    blocks = [{"type": "text", "text": text} for text in ("one", "two")]
    upstream.script(Raw({"content": blocks, "usage": {"cache_read_input_tokens": 3}}), Failure(429))
    async with AsyncAnthropic(api_key="k", base_url=upstream.origin, max_retries=0) as sdk:
        runtime = create_anthropic_runtime(model="m", client=sdk.messages)
        result = await call(runtime)
        assert (result.output_text, result.usage.cache_read_tokens) == ("one\ntwo", 3)
        assert (await failure_of(runtime)).code == "RATE_LIMITED"
