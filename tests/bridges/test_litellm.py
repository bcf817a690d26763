"""The real litellm as a host of relay."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest

from relaycli import Cassette, FakeModelRuntime, Runner
from relaycli.models.backends.litellm.client import import_litellm
from tests.support.command import wait_until
from tests.support.serving import HELLO, NUMBERS, Stalled, adding_model, profile
from tests.support.upstream import Failure, Hang, Reply

pytestmark = pytest.mark.filterwarnings("ignore:::pydantic.*", "ignore:::litellm.*")

ADD = {"type": "function", "function": {"name": "add", "parameters": NUMBERS}}
FINE = {"provider": "fake", "model": "tiny", "outputText": "Fine."}


@pytest.fixture
def litellm():
    return import_litellm()


@pytest.fixture
def register(litellm):
    from relaycli.bridges.litellm import RelayLLM

    providers = []
    yield lambda source: providers.append(RelayLLM(source).register())
    for provider in providers:
        provider.close()


@pytest.fixture
def runner(upstream):
    return Runner({"main": profile(upstream, queue={"max_concurrent": 1})})


@pytest.fixture(params=["sync", "async", "sync-stream", "async-stream"])
def complete(request, litellm):
    """One whole reply, by each of the four ways in."""

    async def collected(**asked):
        return [chunk async for chunk in await litellm.acompletion(**asked)]

    def complete(**fields):
        asked = {"model": "relay/main", "messages": HELLO} | fields
        if request.param == "sync":
            return litellm.completion(**asked)
        if request.param == "async":
            return asyncio.run(litellm.acompletion(**asked))
        asked |= {"stream": True, "stream_options": {"include_usage": True}}
        is_sync = request.param == "sync-stream"
        chunks = list(litellm.completion(**asked)) if is_sync else asyncio.run(collected(**asked))
        return litellm.stream_chunk_builder(chunks)

    return complete


def test_a_tool_loop_is_recorded_and_replayed(register, complete, upstream, tmp_path):
    def loop():
        first = complete(tools=[ADD]).choices[0]
        assert first.finish_reason == "tool_calls"
        assert first.message.content == "Let me add."
        results = [
            {
                "role": "tool",
                "tool_call_id": call.id,
                "content": str(sum(json.loads(call.function.arguments).values())),
            }
            for call in first.message.tool_calls
        ]
        last = complete(tools=[ADD], messages=[*HELLO, first.message, *results])
        return last.choices[0].message.content, last.usage.total_tokens

    upstream.script(adding_model)
    for mode in ("record", "replay"):
        with Cassette(tmp_path / "calls.jsonl", mode) as cassette:
            register(Runner({"main": profile(upstream)}, cassette=cassette))
            assert loop() == ("They are 5 and 30.", 107)
        upstream.stop()


def test_a_value_is_validated_and_a_cut_reply_says_so(register, runner, complete, upstream):
    register(runner)
    upstream.script(Reply(value={"a": "x"}), Reply(value={"a": 1}), Reply("So", stop="length"))
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": NUMBERS}}
    assert complete(response_format=wanted).choices[0].message.content == '{"a":1}'
    assert complete().choices[0].finish_reason == "length"


def test_what_is_not_portable_is_warned_of(register, litellm):
    register(fake := FakeModelRuntime([FINE] * 2))
    strict = {"type": "function", "function": ADD["function"] | {"strict": True}}
    asked = {"model": "relay/any", "messages": HELLO, "tools": [strict], "tool_choice": "none"}
    reply = litellm.completion(**asked, temperature=0.5, logit_bias={"1": 1})
    assert reply.relay["warnings"] == [
        "UNSUPPORTED_OPTION: not portable, so left out:"
        " logit_bias, tool.strict, tools (tool_choice is none)"
    ]
    assert fake.requests[0].to_json() == {"messages": HELLO, "sampling": {"temperature": 0.5}}
    chunks = list(litellm.completion(model="relay/any", messages=HELLO, stream=True))
    assert chunks[0].choices[0].delta.content == "Fine."
    [told] = [chunk.relay for chunk in chunks if hasattr(chunk, "relay")]
    assert told["warnings"] == ["STREAM_BUFFERED: this back end does not stream"]


def test_a_refused_request_is_an_error_of_litellms(register, runner, complete, litellm, upstream):
    register(runner)
    with pytest.raises(litellm.NotFoundError, match="no profile 'main:other'"):
        complete(model="relay/main:other")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    with pytest.raises(litellm.BadRequestError, match="must be a PNG"):
        complete(messages=[{"role": "user", "content": [image]}])
    assert not upstream.requests


def test_a_failure_is_an_error_of_litellms(register, runner, litellm, upstream):
    register(runner)
    asked = {"model": "relay/main", "messages": HELLO}
    upstream.script(Failure(429, headers={"retry-after": 7}), Failure(401), Failure(500), Hang())
    with pytest.raises(litellm.RateLimitError) as caught:
        litellm.completion(**asked)
    assert caught.value.response.headers["retry-after"] == "7"
    for error in (litellm.AuthenticationError, litellm.ServiceUnavailableError):
        with pytest.raises(error, match="scripted failure"):
            litellm.completion(**asked)
    with pytest.raises(litellm.Timeout):
        litellm.completion(**asked, timeout=0.05)


def test_a_stream_that_breaks_never_ends_cleanly(register, runner, complete, litellm, upstream):
    register(runner)
    upstream.script(Reply("Half of it.", cut=True))
    with pytest.raises(litellm.ServiceUnavailableError):
        complete()


def test_a_caller_that_leaves_frees_the_only_slot(register, runner, litellm, upstream):
    async def leave():
        stream = await litellm.acompletion(**asked, stream=True)
        assert (await anext(stream)).choices[0].delta.content == "Half"
        await stream.aclose()
        call = asyncio.create_task(litellm.acompletion(**asked))
        await asyncio.to_thread(wait_until, lambda: len(upstream.requests) == 3)
        call.cancel()

    register(runner)
    asked = {"model": "relay/main", "messages": HELLO, "timeout": 60}
    upstream.script(*[Stalled(threading.Event())] * 2, Hang(), Reply("Free."))
    stream = litellm.completion(**asked, stream=True)
    assert next(stream).choices[0].delta.content == "Half"
    stream.close()
    asyncio.run(leave())
    assert litellm.completion(**asked).choices[0].message.content == "Free."


def test_a_program_that_never_closes_it_still_exits(upstream):
    program = f"""
import litellm
from relaycli import Runner
from relaycli.bridges.litellm import RelayLLM

RelayLLM(Runner({{"main": {profile(upstream)}}})).register()
unfinished = litellm.completion(model="relay/main", messages={HELLO}, stream=True)
print(next(unfinished).choices[0].delta.content)
"""
    upstream.script(Stalled(threading.Event()))
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "True"}
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=offline | {"LITELLM_MODE": "PRODUCTION"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0
    assert done.stdout == "Half\n"
    assert "Traceback" not in done.stderr
