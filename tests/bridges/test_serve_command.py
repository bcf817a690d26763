"""`relay serve` from start to stop: cassettes, tokens, load and signals."""

import asyncio
import json
import signal
import socket
import threading

import anthropic
import httpx2
import openai
import pytest

from relaycli.bridges.server.states import StateMemory
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ProviderState
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.hosting.access import Access
from tests.support.command import relay, wait_until
from tests.support.serving import (
    HELLO,
    TOKEN,
    Stalled,
    adding_model,
    profile,
    profiles_file,
    serving,
    tool_loops,
)
from tests.support.upstream import Hang, Reply


@pytest.fixture
def profiles(upstream, tmp_path):
    return profiles_file(tmp_path, main=profile(upstream), other=profile(upstream, model="other"))


def ask(served, messages=HELLO, **fields):
    return served.openai().chat.completions.create(model="other", messages=messages, **fields)


def test_tool_loops_replay_with_the_back_end_gone_and_no_token(upstream, profiles, tmp_path):
    upstream.script(adding_model)
    with serving(*profiles, "--record", tmp_path / "calls.jsonl") as served:
        recorded = tool_loops(served)
    assert len(upstream.requests) == 8
    upstream.stop()
    with serving(*profiles, "--replay", tmp_path / "calls.jsonl", token="") as served:
        assert tool_loops(served) == recorded == ["They are 5 and 30."] * 4
        assert httpx2.get(f"{served.url}/models").status_code == 200
        wait_until(lambda: served.log.count("replayed") == 8)


def test_one_record_serves_both_formats_streamed_or_not(upstream, profiles, tmp_path):
    upstream.script(adding_model)
    with serving(*profiles, "--cassette", tmp_path / "calls.jsonl") as served:
        assert tool_loops(served) == ["They are 5 and 30."] * 4
    assert len(upstream.requests) == 2


def test_a_miss_shows_the_difference_and_is_not_retried(upstream, profiles, tmp_path):
    relay("run", "ask", "Name a red fruit", *profiles, "--record", tmp_path / "calls.jsonl")
    red, green = ([{"role": "user", "content": f"Name a {c} fruit"}] for c in ("red", "green"))
    with serving(*profiles, "--replay", tmp_path / "calls.jsonl") as served:
        create = served.openai(max_retries=2).chat.completions.create
        assert create(model="main", messages=red).choices[0].message.content == "Hello."
        with pytest.raises(openai.BadRequestError, match=r"\[-red-\]\{\+green\+\}"):
            create(model="main", messages=green, stream=True)
        with pytest.raises(openai.BadRequestError, match="temperature"):
            create(model="main", messages=red, temperature=0.5)
        with pytest.raises(anthropic.BadRequestError, match=r"\[-red-\]\{\+green\+\}"):
            served.anthropic(max_retries=2).messages.create(model="", messages=green, max_tokens=9)
        wait_until(lambda: served.log.count("POST") == 4)
    assert len(upstream.requests) == 1


def test_cassette_calls_again_only_for_what_was_no_answer(upstream, profiles, tmp_path):
    with serving(*profiles, "--cassette", tmp_path / "calls.jsonl") as served:
        upstream.script(Reply("Cu", stop="length"), Reply(" "), Reply("Whole."))
        texts = [ask(served).choices[0].message.content for _ in range(4)]
        assert texts == ["Cu", " ", "Whole.", "Whole."]
        assert len(upstream.requests) == 3
        upstream.script(Reply("Prose."), Reply("More prose."), Reply(value={"a": 1}))
        as_json = {"response_format": {"type": "json_object"}}
        with pytest.raises(openai.UnprocessableEntityError):
            ask(served, **as_json)
        texts = [ask(served, **as_json).choices[0].message.content for _ in range(2)]
        assert texts == ['{"a":1}'] * 2
        assert len(upstream.requests) == 6


def test_the_deepest_request_that_is_taken_can_be_replayed(upstream, profiles, tmp_path):
    call = {"id": "c", "function": {"name": "f", "arguments": '{"a":' * 200 + "1" + "}" * 200}}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}]
    with serving(*profiles, "--cassette", tmp_path / "calls.jsonl") as served:
        assert [ask(served, messages).relay["replayed"] for _ in range(2)] == [False, True]


def test_a_reply_that_cannot_be_recorded_is_still_delivered(profiles, tmp_path):
    with serving(*profiles, "--record", cassette := tmp_path / "calls.jsonl") as served:
        cassette.unlink()
        cassette.mkdir()
        reply = ask(served)
    assert reply.choices[0].message.content == "Hello."
    assert reply.relay["warnings"][0].startswith("NOT_RECORDED")


def test_a_token_is_made_and_printed_and_m_pins_the_target(upstream, profiles):
    with serving(*profiles, "-m", "main:pinned", token="") as served:
        assert served.stdout.splitlines() == [
            f"export OPENAI_BASE_URL={served.url} OPENAI_API_KEY={served.token}",
            f"export ANTHROPIC_BASE_URL={served.origin} ANTHROPIC_API_KEY={served.token}",
        ]
        assert httpx2.get(f"{served.url}/models").status_code == 401
        assert ask(served).model == "pinned"
        assert [model.id for model in served.openai().models.list()] == ["main:pinned"]
        served.logged("'other' is pinned to main:pinned")


def test_wrong_usage_stops_it_before_it_serves(profiles, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = relay("serve", *profiles, "--port", taken.getsockname()[1], exits=2)
    assert "Address already in use" in done.stderr
    assert "Did you mean 'main'" in relay("serve", *profiles, "-m", "mian", exits=2).stderr
    (tmp_path / "relay.yaml").write_text("profiles: {x: {provider: claude-code, model: opus}}")
    assert "relay trust" in relay("serve", "--port", 0, exits=2).stderr


def test_200_streams_of_which_a_third_leave(upstream, tmp_path):
    """Those who leave get a reply that never ends, so only cancelling it frees its slot."""
    never, slots = threading.Event(), 8

    def model(request):
        leaves = int(request.prompt) % 3 == 0
        return Stalled(never, request.prompt) if leaves else Reply(f"<{request.prompt}>" * 20)

    async def client(http, number):
        path = "/messages" if number % 2 else "/chat/completions"
        body = {"messages": [{"role": "user", "content": str(number)}], "stream": True}
        text = ""
        async with http.stream("POST", path, json=body) as response:
            async for line in response.aiter_lines():
                event = json.loads(line[5:]) if line.startswith("data: {") else {}
                delta = event.get("choices", [event])[0].get("delta", {})
                text += delta.get("content") or delta.get("text", "")
                if text and number % 3 == 0:
                    break
        return text

    async def crowd(numbers):
        limits, headers = httpx2.Limits(max_connections=None), {"x-api-key": TOKEN}
        async with httpx2.AsyncClient(
            base_url=served.url, headers=headers, limits=limits, timeout=120
        ) as http:
            return await asyncio.gather(*(client(http, number) for number in numbers))

    def all_at_once(_):
        together.wait(60)
        return Reply("Free.")

    upstream.script(model)
    together = threading.Barrier(slots)
    limited = profile(upstream, queue={"max_concurrent": slots})
    with serving(*profiles_file(tmp_path, main=limited)) as served:
        expected = [f"<{n}>" * 20 if n % 3 else str(n) for n in range(200)]
        assert asyncio.run(crowd(range(200))) == expected
        wait_until(lambda: served.log.count("POST") == 200)
        assert served.log.count("the client left") == 67
        upstream.script(all_at_once)
        assert asyncio.run(crowd([1] * slots)) == ["Free."] * slots


def test_a_client_that_leaves_before_the_headers_cancels_its_call(upstream, profiles):
    upstream.script(Hang())
    with serving(*profiles) as served:
        body = json.dumps({"messages": HELLO})
        head = f"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\nx-api-key: {TOKEN}\r\n"
        address = ("127.0.0.1", int(served.origin.rpartition(":")[2]))
        with socket.create_connection(address) as client:
            client.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
            wait_until(lambda: upstream.requests)
        with socket.create_connection(address) as client:
            client.sendall(f"{head}content-length: 999\r\n\r\n{{".encode())
        wait_until(lambda: served.log.count("the client left") == 2)


def test_sigterm_lets_a_short_call_finish_and_ends_a_long_one(upstream, profiles, tmp_path):
    upstream.script(Stalled(go := threading.Event(), ends=True), Stalled(threading.Event()))
    with serving(*profiles, "--record", tmp_path / "calls.jsonl") as served:
        short, long = ask(served, stream=True), ask(served, stream=True)
        served.process.terminate()
        go.set()
        assert "".join(c.choices[0].delta.content or "" for c in short) == "Half and half"
        with pytest.raises(openai.APIError, match="relay is stopping"):
            list(long)
        assert served.process.wait(60) == 0
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 1


def test_ctrl_c_exits_130(profiles):
    with serving(*profiles) as served:
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(60) == 130


def test_off_loopback_it_answers_to_addresses_and_its_own_name():
    for host, header in [("0.0.0.0", "192.0.2.7:80"), ("::", "[2001:db8::1]"), ("Box", "box:80")]:
        Access(host, None).check({"host": header})
    for host, header in [("0.0.0.0", "example.test"), ("127.0.0.1", "192.0.2.7"), ("::1", "")]:
        with pytest.raises(ApiError, match="Host"):
            Access(host, None).check({"host": header})


def reply_with(call_id, arguments, state):
    return ModelInvocationResult(
        provider="p",
        model="m",
        output_text="",
        tool_calls=[{"id": call_id, "name": "f", "input": arguments}],
        provider_state=state and ProviderState("p", {"state": state}),
    )


def restored(memory, call_id, arguments):
    echoed = ModelInvocationRequest(messages=[reply_with(call_id, arguments, None).to_message()])
    return memory.restore(echoed).messages[0].state_for("p").get("state")


def test_state_is_bounded_and_what_is_in_use_stays():
    memory = StateMemory(max_bytes=20_000)
    for number in range(100):
        memory.keep(reply_with(f"call_{number}", {}, "x" * 1000))
        assert restored(memory, "call_0", {})
    assert restored(memory, "call_99", {})
    assert not restored(memory, "call_50", {})


def test_state_survives_reused_ids_and_edited_arguments():
    memory = StateMemory()
    memory.keep(reply_with("call_0", {"a": 1}, "first"))
    memory.keep(reply_with("call_0", {"a": 2}, "second"))
    found = [restored(memory, "call_0", a) for a in ({"a": 1}, {"a": 2}, {"a": 2, "b": 0})]
    assert found == ["first", "second", "second"]
