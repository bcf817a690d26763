"""Slow replies arrive, and are paid for once."""

import itertools
import json
import os
import signal
import time

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli import ModelInvocationError, ModelInvocationOptions, ModelInvocationRequest
from relaycli.config.schema import ModelProfile
from relaycli.engine.credentials import Credentials
from relaycli.engine.stack import build_stack
from relaycli.models.layers import timeout
from relaycli.models.wire.events import EventParser
from tests.support.chunks import PRICE, chunk, line
from tests.support.clock import run_on_virtual_clock
from tests.support.command import start_relay, wait_until
from tests.support.upstream import Drip, Failure, Reply

IMPATIENT = {"request_timeout_ms": 1500}
WHOLE = json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]})


async def test_a_reply_that_takes_longer_than_the_timeout_is_one_request(ask, upstream):
    upstream.script(Reply('{"price": 1}', pace=0.5))
    targets = {"openai:gpt-4o": {}, "openai:gpt-6-sol": {}, "anthropic:claude-sonnet-4-6": {}}
    async with anyio.create_task_group() as group:
        for target in targets:
            group.start_soon(lambda target=target: ask(target, profile=IMPATIENT, schema=PRICE))
    assert len(upstream.requests) == len(targets)


@pytest.mark.parametrize(
    "reply",
    [
        Drip([": PROCESSING\n\n"] * 20 + [line(chunk("ok", "stop"))]),
        Drip([" "] * 20 + [WHOLE], content_type="application/json"),
    ],
    ids=["comments", "spaces"],
)
async def test_keep_alives_are_activity(ask, upstream, reply):
    upstream.script(reply)
    assert (await ask(profile=IMPATIENT)).text == "ok"
    assert len(upstream.requests) == 1


async def test_empty_deltas_do_not_go_on_for_ever(ask, upstream, monkeypatch):
    monkeypatch.setattr(timeout, "_MIN_STALL_SECONDS", 0)
    monkeypatch.setattr(timeout, "_STALL_FACTOR", 1.5)
    upstream.script(Drip(itertools.repeat(line(chunk()))))
    with pytest.raises(ModelInvocationError, match="kept the connection alive"):
        await ask(profile=IMPATIENT)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("profile", "has_begun", "seconds"),
    [({}, False, 600), ({}, True, 120), ({"request_timeout_ms": 5000}, False, 5)],
)
def test_how_long_silence_may_last(profile, has_begun, seconds):
    class Silent:
        id = "silent"

        async def invoke(self, request, options):
            if has_begun:
                options.on_activity()
            await anyio.sleep_forever()

    async def main():
        settings = ModelProfile(provider="ollama", model="m", **profile)
        stack = build_stack(Silent(), "p", settings, Credentials({}), None)
        with pytest.raises(ModelInvocationError, match=f"silent for {seconds} s"):
            await stack.invoke(ModelInvocationRequest(messages=[]), ModelInvocationOptions())
        return anyio.current_time()

    assert run_on_virtual_clock(main) == pytest.approx(seconds)


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(400, "Your organization must be verified to stream this model."),
        Failure(400, "Unsupported value: 'stream' does not support true with this model."),
        Failure(400, "response_format` does not support streaming"),
        Failure(500, "Cannot use tools with stream"),
    ],
)
@pytest.mark.parametrize("target", ["openai:m", "anthropic:m"])
async def test_a_server_that_will_not_stream_is_asked_once(ask, upstream, target, refusal):
    upstream.script(lambda request: refusal if request.body.get("stream") else Reply("ok"))
    assert [(await ask(target)).text for _ in "12"] == ["ok", "ok"]
    assert len(upstream.requests) == 3


async def test_a_profile_can_turn_streaming_off(ask, upstream):
    await ask(profile={"provider_options": {"stream": False}}, on_text=len)
    assert upstream.requests[0].body["stream"] is False
    assert "stream_options" not in upstream.requests[0].body


@pytest.mark.parametrize(
    ("text", "shown"), [("Half of it", False), ("<think>Half of a long thought, and so on", True)]
)
async def test_a_broken_stream_is_retried_until_text_has_been_shown(ask, upstream, text, shown):
    upstream.script(Reply(text, cut=True), Reply("ok"))
    pieces = []
    result = await ask(on_text=pieces.append if shown else None)
    assert result.text == "ok"
    assert "".join(pieces) == "ok" * shown
    assert len(result.abandoned) == 1


async def test_a_stream_leaves_its_connection_for_the_next_call(ask, upstream):
    ports = set()

    class Framed:
        def write(self, exchange):
            ports.add(exchange.client_address)
            data = f"{line(chunk('ok', 'stop'))}data: [DONE]\n\n".encode()
            exchange.send_body(data, 200, {"content-type": "text/event-stream"})

    upstream.script(Framed())
    for _ in "123":
        await ask()
    assert len(ports) == 1


def test_a_reply_that_came_while_the_process_was_suspended_is_kept(upstream, tmp_path):
    profile = {"provider": "ollama", "model": "m", "base_url": upstream.url, **IMPATIENT}
    (tmp_path / "p.yaml").write_text(json.dumps({"profiles": {"p": profile}}))

    def suspend(_):
        os.kill(process.pid, signal.SIGSTOP)
        return Reply("ok")

    upstream.script(suspend, Reply("paid twice"))
    with start_relay("run", "ask", "hi", "-m", "p", "--profiles", "p.yaml") as process:
        wait_until(lambda: upstream.requests)
        time.sleep(2)
        process.send_signal(signal.SIGCONT)
        assert process.communicate()[0] == "ok\n"


@given(
    st.lists(st.text("ab é\u2028:", min_size=1).filter(str.strip), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 9),
)
def test_events_are_the_same_however_they_are_chunked(texts, newline, size):
    stream = "".join(f": hm\nevent: e\ndata: {text}\ndata:x\n\n" for text in texts)
    data, parser = stream.replace("\n", newline).encode(), EventParser()
    events = [e for at in range(0, len(data), size) for e in parser.feed(data[at : at + size])]
    assert [*events, *parser.close()] == [("e", f"{text}\nx") for text in texts]


async def test_an_outage_teaches_nothing(ask, upstream):
    upstream.script(Failure(500, "Unknown error: the stream is not available"), Reply("ok"))
    await ask()
    assert upstream.requests[1].body["stream"]


@given(st.lists(st.sampled_from([b"data: {}\n\n", b"data: {", b"event: e\n", b"\r", b"\n", b"{"])))
def test_an_event_that_fills_a_chunk_reads_as_it_would_among_others(chunks):
    apart, together = EventParser(), EventParser()
    events = [event for chunk in chunks for event in apart.feed(chunk)]
    assert [*events, *apart.close()] == [*together.feed(b"".join(chunks)), *together.close()]
