"""The real litellm against the scripted server. One process pays for its import once."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import ModelInvocationError, RequestCancelledError, UsageError
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelMessage, ModelUsage, Sampling
from relaycli.models.backends.litellm.client import KEY_ONLY_VENDORS, LitellmRuntime
from relaycli.models.backends.settings import ProviderSettings
from tests.support import gemini
from tests.support.upstream import Drop, Events, Failure, Raw, Reply

KEY = "sk-given-0123456789"
HELLO = ModelInvocationRequest(messages=[{"role": "user", "content": "Hello"}])
NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}}, "additionalProperties": False}
WITH_TOOLS = ModelInvocationRequest(
    messages=HELLO.messages,
    tools=[{"name": name, "inputSchema": NUMBERS} for name in ("add", "negate")],
)
GEMINI, CLAUDE, GPT = "gemini/gemini-2.5-flash", "anthropic/claude-sonnet-4-6", "openai/scripted"

pytestmark = pytest.mark.filterwarnings("ignore:::pydantic.*", "ignore:::litellm.*")
any_model = pytest.mark.parametrize("model", [GEMINI, CLAUDE, GPT])
streamed_or_not = pytest.mark.parametrize("on_text", [None, len], ids=["whole", "streamed"])


@pytest.fixture
def call(upstream):
    async def call(model, request=HELLO, on_text=None, cancel=None, **settings):
        settings = {"provider": "litellm", "base_url": upstream.origin, **settings}
        runtime = LitellmRuntime(ProviderSettings(model=model, **settings))
        return await runtime.invoke(request, ModelInvocationOptions(on_text=on_text, cancel=cancel))

    return call


async def failure(invocation):
    with pytest.raises(ModelInvocationError) as caught:
        await invocation
    return caught.value


def answered(request, result):
    results = [
        {"type": "tool-result", "id": c.id, "name": c.name, "output": 2} for c in result.tool_calls
    ]
    turn = [result.to_message(), ModelMessage(role="tool", content=results)]
    return request.replace(messages=[*request.messages, *turn])


@any_model
async def test_text_streams_and_equals_the_whole_reply(call, upstream, model):
    upstream.script(Reply("Good morning.", reasoning="Greet."))
    pieces = []
    for result in (await call(model), await call(model, on_text=pieces.append)):
        assert result.provider == "litellm"
        assert result.model == model
        assert result.output_text == "Good morning."
        assert result.reasoning == "Greet."
        assert result.usage.input_tokens == 100
        assert result.usage.output_tokens == 7
        assert result.usage.cost_usd is None
    assert len(pieces) > 1
    assert "".join(pieces) == "Good morning."


@any_model
@streamed_or_not
async def test_a_token_limit_or_a_refusal_shows(call, upstream, model, on_text):
    upstream.script(Reply("Good", stop="length"), Reply("No", stop="refusal"))
    assert (await call(model, on_text=on_text)).cut
    assert (await call(model, on_text=on_text)).refused


@any_model
async def test_any_text_that_json_can_carry_goes_through(call, upstream, model):
    odd = "half \ud83d of \u2028 \x00"
    upstream.script(Reply(odd))
    result = await call(model, HELLO.replace(messages=[ModelMessage(role="user", content=odd)]))
    assert result.output_text == odd
    assert r"half \ufffd of \u2028" in json.dumps(upstream.requests[0].body)


async def test_google_sends_its_key_and_options(call, upstream):
    thinking = {"thinkingConfig": {"thinkingBudget": 0}}
    options = {"google": thinking, "openai": {"store": True}, "temperature": 1}
    request = HELLO.replace(max_output_tokens=9, sampling=Sampling(temperature=0, top_k=3))
    result = await call(
        "gemini-2.5-flash", request, provider="google", api_key=KEY, provider_options=options
    )
    assert result.provider == "google"
    assert result.model == "gemini-2.5-flash"
    (sent,) = upstream.requests
    assert sent.path == "/models/gemini-2.5-flash:streamGenerateContent?alt=sse"
    assert sent.headers["x-goog-api-key"] == KEY
    expected = {"temperature": 0, "top_k": 3, "max_output_tokens": 9, **thinking}
    assert sent.body["generationConfig"] == expected


async def test_an_option_that_a_vendor_lacks_is_a_warning(call):
    result = await call(CLAUDE, HELLO.replace(sampling=Sampling(seed=1)))
    assert result.warnings == ["UNSUPPORTED_OPTION: this back end takes no seed"]


@streamed_or_not
async def test_a_thought_signature_is_state_and_goes_back(call, upstream, on_text):
    upstream.script(Reply(calls=[("negate", {"a": 1}), ("add", {"a": 2})]), Reply("Done."))
    digest = invocation_digest(WITH_TOOLS)
    result = await call(GEMINI, WITH_TOOLS, on_text)
    assert [(c.name, c.input) for c in result.tool_calls] == [
        ("negate", {"a": 1}),
        ("add", {"a": 2}),
    ]
    assert gemini.SIGNATURE not in json.dumps(result.to_json())
    assert invocation_digest(WITH_TOOLS) == digest

    await call(GEMINI, answered(WITH_TOOLS, result))
    signed = upstream.requests[1].body["contents"][1]["parts"][0]
    assert signed["thoughtSignature"] == gemini.SIGNATURE
    await call(GPT, answered(WITH_TOOLS, result))
    assert gemini.SIGNATURE not in json.dumps(upstream.requests[2].body)


@streamed_or_not
async def test_a_thinking_block_goes_back_whole(call, upstream, on_text):
    upstream.script(Reply(calls=[("add", {"a": 1})], reasoning="Add."), Reply("Done."))
    await call(CLAUDE, answered(WITH_TOOLS, await call(CLAUDE, WITH_TOOLS, on_text)))
    block = upstream.requests[1].body["messages"][1]["content"][0]
    assert block == {"type": "thinking", "thinking": "Add.", "signature": "signed"}


async def test_absent_usage_stays_absent(call, upstream):
    message = {"role": "assistant", "content": "Hi"}
    # A server that never streams is found out by its first reply.
    upstream.script(
        *[Raw({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})] * 2,
        Events([{"choices": [{"index": 0, "delta": message, "finish_reason": "stop"}]}, "[DONE]"]),
    )
    for result in (await call(GPT), await call(GPT, on_text=len)):
        assert result.output_text == "Hi"
        assert result.usage == ModelUsage()


@any_model
@streamed_or_not
@pytest.mark.parametrize(
    ("status", "code"),
    [
        (400, "INVALID_REQUEST"),
        (401, "AUTHENTICATION_FAILED"),
        (429, "RATE_LIMITED"),
        (500, "PROVIDER_UNAVAILABLE"),
    ],
)
async def test_a_refusal_is_one_request_and_holds_no_key(
    call, upstream, model, on_text, status, code
):
    upstream.script(Failure(status, f"not with {KEY}", {"retry-after": "3600"}))
    error = await failure(call(model, on_text=on_text, api_key=KEY))
    assert error.code == code
    assert error.status == status
    assert error.retry_after == 3600
    assert error.message.startswith(f"litellm:{model} answered {status}: not with ")
    assert KEY not in repr(error)
    assert len(upstream.requests) == 1


async def test_geminis_own_ways_to_refuse(call, upstream):
    upstream.script(
        Failure(400, "API key not valid.", error={"details": [{"reason": "API_KEY_INVALID"}]}),
        Failure(429, error={"details": [{"retryDelay": "37s"}]}),
    )
    assert (await failure(call(GEMINI))).code == "AUTHENTICATION_FAILED"
    assert (await failure(call(GEMINI))).retry_after == 37


@any_model
async def test_faults_that_litellm_calls_a_500(call, upstream, closed_url, model):
    error = await failure(call(model, base_url=closed_url))
    assert error.code == "PROVIDER_UNAVAILABLE"
    assert error.status is None
    assert error.unreachable is True
    upstream.script(Drop())
    error = await failure(call(model))
    assert error.code == "PROVIDER_UNAVAILABLE"
    assert error.unreachable is False
    for body in (Raw("<html>", "text/html"), Raw({})):
        upstream.script(body)
        error = await failure(call(model))
        assert error.code in ("RUNTIME_FAILURE", "PROVIDER_UNAVAILABLE")
        assert "Traceback" not in error.message


@any_model
@pytest.mark.parametrize("step", [Reply("Good morning.", cut=True), Events([])])
async def test_a_stream_with_no_end_is_a_failure(call, upstream, model, step):
    upstream.script(step)
    assert (await failure(call(model, on_text=len))).code == "PROVIDER_UNAVAILABLE"


async def test_a_stream_ends_when_its_reader_does(call, upstream):
    upstream.script(Reply("Good morning.", pace=3600))
    token = CancelToken()
    error = await failure(call(GEMINI, on_text=lambda _: token.cancel(), cancel=token))
    assert isinstance(error, RequestCancelledError)

    def closed_pipe(_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        await call(GEMINI, on_text=closed_pipe)


@pytest.mark.parametrize("vendor", KEY_ONLY_VENDORS)
async def test_no_key_from_the_environment_reaches_a_base_url(call, upstream, monkeypatch, vendor):
    for name in (
        *(f"{other.upper()}_API_KEY" for other in (*KEY_ONLY_VENDORS, "google", "togetherai")),
        *("ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN", "AZURE_OPENAI_AD_TOKEN", "OR_API_KEY"),
        *("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        *("AWS_SESSION_TOKEN", "AZURE_OPENAI_API_KEY", "OPENAI_ADMIN_KEY"),
    ):
        monkeypatch.setenv(name, "from-the-environment")
    for route in ("/converse", "/converse-stream", "/api/chat", "/api/generate"):
        monkeypatch.setitem(gemini.ROUTES, route, lambda *_: None)
    upstream.script(Failure(401))
    model = "amazon.nova-lite-v1:0" if vendor == "bedrock" else "scripted"
    await failure(call(f"{vendor}/{model}"))
    (sent,) = upstream.requests
    assert "from-the-environment" not in repr(sent)


async def test_with_no_base_url_litellm_finds_its_own_key(call, upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_BASE", upstream.origin)
    assert (await failure(call(CLAUDE, base_url=None))).code == "AUTHENTICATION_FAILED"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "found-0123456789")
    upstream.script(lambda request: Failure(403, request.headers["x-api-key"]))
    error = await failure(call(CLAUDE, base_url=None))
    assert upstream.requests[-1].headers["x-api-key"] == "found-0123456789"
    assert "found-0123456789" not in error.message


async def test_google_never_looks_up_a_key(call, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    error = await failure(call("gemini-2.5-flash", provider="google", base_url=None))
    assert error.code == "AUTHENTICATION_FAILED"


@pytest.mark.parametrize(
    ("model", "phrase"), [("no-such-model", "PROVIDER/MODEL"), ("sagemaker/x", "credentials")]
)
async def test_a_model_that_cannot_be_routed_sends_nothing(call, upstream, model, phrase):
    error = await failure(call(model))
    assert error.code == "INVALID_REQUEST"
    assert upstream.requests == []
    assert phrase in error.message


@pytest.mark.parametrize("name", ["api_base", "base_url", "aws_bedrock_runtime_endpoint"])
def test_provider_options_cannot_move_the_host(upstream, name):
    for options in ({name: upstream.url}, {"google": {name: upstream.url}}):
        with pytest.raises(UsageError, match=name):
            LitellmRuntime(ProviderSettings(model="x", provider="google", provider_options=options))


SCRIPT = """
import os, sys, anyio
from relaycli.core.types import ModelInvocationRequest
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.models.backends.litellm.client import LitellmRuntime
from relaycli.models.backends.settings import ProviderSettings

async def main():
    model = "anthropic/claude-sonnet-4-6"
    settings = ProviderSettings(provider="litellm", model=model, base_url=sys.argv[1])
    runtime = LitellmRuntime(settings)
    assert "litellm" not in sys.modules
    request = ModelInvocationRequest(messages=[{"role": "user", "content": "Hello"}])
    await runtime.start(ModelInvocationOptions(on_status=lambda s: print(s.label, flush=True)))
    for on_text in (None, len, None):
        try:
            result = await runtime.invoke(request, ModelInvocationOptions(on_text=on_text))
            print(result.output_text)
        except Exception as error:
            print(error.code)
    print(os.environ.get("FROM_DOTENV"))

anyio.run(main)
"""


def test_a_whole_process_is_quiet_and_loads_no_dotenv(upstream):
    Path(".env").write_text("FROM_DOTENV=1\n")
    upstream.script(Failure(429), Reply("Hi."))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, upstream.origin], capture_output=True, text=True, timeout=120
    )
    assert done.stderr == ""
    assert done.stdout.splitlines() == ["Loading litellm", "RATE_LIMITED", "Hi.", "Hi.", "None"]


def test_ctrl_c_does_not_wait_for_the_import(upstream, tmp_path):
    (tmp_path / "litellm.py").write_text("import time; print('in', flush=True); time.sleep(3600)")
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, upstream.origin],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            assert b"in\n" in process.stdout
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
