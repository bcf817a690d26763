"""What the translating server must keep as the back end and the client had it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest

from tests.support.chunks import PRICE, chunk, said
from tests.support.command import json_lines, relay, wait_until
from tests.support.provider import counting
from tests.support.serving import HELLO, profile, profiles_file, serving
from tests.support.upstream import Events, Failure, Raw, Reply


@pytest.fixture
def profiles(upstream, tmp_path):
    return profiles_file(tmp_path, main=profile(upstream))


@pytest.fixture
def cassette(tmp_path):
    return tmp_path / "calls.jsonl"


def chat(served, **fields):
    return served.openai().chat.completions.create(model="gpt-4o", messages=HELLO, **fields)


def answers(served, count):
    return [chat(served).choices[0].message.content for _ in range(count)]


def test_repeats_replay_in_order_and_prune_keeps_them(upstream, profiles, cassette):
    upstream.script(counting())
    with serving(*profiles, "--record", cassette) as served:
        assert answers(served, 3) == ["1", "2", "3"]
    relay("cassette", "prune", cassette)
    for mode in ("--replay", "--cassette"):
        with serving(*profiles, mode, cassette) as served:
            assert answers(served, 4) == ["1", "2", "3", "3"]
    assert len(upstream.requests) == 3


def test_a_file_of_one_model_replays_with_no_model_named(profiles, cassette):
    with serving(*profiles, "--record", cassette) as served:
        chat(served)
    with serving("--replay", cassette) as served:
        assert answers(served, 1) == ["Hello."]


def test_a_client_that_gives_up_and_asks_again_pays_once(upstream, profiles, cassette):
    go = threading.Event()
    upstream.script(lambda _: go.wait(60) and Reply("Late."))
    with serving(*profiles, "--cassette", cassette) as served, ThreadPoolExecutor() as pool:

        def has_given_up():
            with pytest.raises(openai.APITimeoutError):
                chat(served, timeout=0.3)
            return upstream.requests

        wait_until(has_given_up)
        has_given_up()
        last = pool.submit(answers, served, 1)
        go.set()
        assert last.result() == ["Late."]
    assert len(upstream.requests) == len(json_lines(cassette)) == 1


def test_a_refusal_and_an_errors_code_are_kept(upstream, profiles):
    refusal = {"content": None, "refusal": "I cannot."}
    upstream.script(
        Raw({"choices": [{"message": refusal, "finish_reason": "stop"}]}),
        Events([{"choices": [{"delta": refusal, "finish_reason": "stop"}]}, "[DONE]"]),
        Failure(400, "Too long.", error={"code": "context_length_exceeded"}),
    )
    with serving(*profiles) as served:
        message = chat(served).choices[0].message
        assert message.content is None
        assert message.refusal == "I cannot."
        deltas = [chunk.choices[0].delta for chunk in chat(served, stream=True)]
        assert "".join(delta.refusal or "" for delta in deltas) == "I cannot."
        assert not any(delta.content for delta in deltas)
        with pytest.raises(openai.BadRequestError) as caught:
            chat(served)
    assert caught.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    "events", [[chunk("Half a")], [chunk("Here", "stop", images=[{"url": "data:,"}])]]
)
def test_a_client_is_not_told_that_a_partial_reply_is_whole(upstream, profiles, events):
    upstream.script(Events([*events, "[DONE]"]))
    with serving(*profiles) as served:
        assert chat(served).choices[0].finish_reason == "length"
        assert list(chat(served, stream=True))[-1].choices[0].finish_reason == "length"
        assert served.openai().responses.create(model="m", input="Hi").status == "incomplete"
        message = served.anthropic().messages.create(model="m", messages=HELLO, max_tokens=9)
        assert message.stop_reason == "max_tokens"


def test_a_lost_call_and_a_cut_prompt_are_errors(upstream, profiles):
    upstream.script(said("Let me see.", "tool_calls"), said("ok", usage={"prompt_tokens": 2048}))
    long = [{"role": "user", "content": "word " * 5000}]
    with serving(*profiles) as served:
        with pytest.raises(openai.UnprocessableEntityError, match="meant to call"):
            chat(served)
        with pytest.raises(openai.BadRequestError, match="cut the prompt"):
            served.openai().chat.completions.create(model="m", messages=long)


def test_a_client_that_takes_one_call_at_a_time_gets_one(upstream, profiles):
    upstream.script(Reply(calls=[("pay", {"price": 1}), ("pay", {"price": 2})]))
    tools = [{"type": "function", "function": {"name": "pay", "parameters": PRICE}}]
    with serving(*profiles) as served:
        assert len(chat(served, tools=tools).choices[0].message.tool_calls) == 2
        reply = chat(served, tools=tools, parallel_tool_calls=False)
    assert [c.function.arguments for c in reply.choices[0].message.tool_calls] == ['{"price":1}']
    assert reply.relay["warnings"] == []


def test_sources_are_passed_on(upstream, profiles):
    page = {"url": "https://example.org/tides", "title": "Tides"}
    upstream.script(Events([chunk("At six.", "stop", annotations=[page]), "[DONE]"]))
    with serving(*profiles) as served:
        assert chat(served).relay["citations"] == [page]


def test_a_stream_names_the_model_as_a_whole_reply_does(profiles):
    with serving(*profiles) as served:
        names = {chat(served).model, *(chunk.model for chunk in chat(served, stream=True))}
        with served.anthropic().messages.stream(model="m", messages=HELLO, max_tokens=9) as events:
            names.add(events.get_final_message().model)
    assert names == {"scripted"}


def test_the_anthropic_tool_runner_works_and_a_thread_is_refused(upstream, profiles):
    @anthropic.beta_tool
    def add(a: int, b: int) -> str:
        """Add two numbers."""
        return str(a + b)

    upstream.script(Reply(calls=[("add", {"a": 2, "b": 3})]), Reply("Five."))
    asked = {"model": "m", "messages": HELLO, "max_tokens": 9}
    with serving(*profiles) as served:
        runner = served.anthropic().beta.messages.tool_runner(**asked, tools=[add])
        assert runner.until_done().content[0].text == "Five."
        threaded = asked | {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
        key = {"x-api-key": served.token}
        refused = httpx2.post(f"{served.url}/messages", json=threaded, headers=key)
    assert [m["role"] for m in upstream.requests[-1].body["messages"]] == [
        "user",
        "assistant",
        "tool",
    ]
    assert refused.status_code == 400
    assert refused.json()["error"]["details"] == {"error_code": "thread_unsupported_request"}


def test_a_session_that_tries_other_shapes_is_told_its_first_miss(profiles, cassette):
    def ask(served, text):
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": 9}
        headers = {"x-api-key": served.token, "x-claude-code-session-id": "one"}
        return httpx2.post(f"{served.url}/messages", json=body, headers=headers).text

    with serving(*profiles, "--record", cassette) as served:
        ask(served, "Yes")
    with serving(*profiles, "--replay", cassette) as served:
        assert "[-Yes-]{+No+}" in ask(served, "No")
        assert "[-Yes-]{+No+}" in ask(served, "Another shape")
