"""What the official SDKs get from one running server."""

import json
import socket
import threading

import anthropic
import httpx2
import openai
import pydantic
import pytest

from tests.support.command import relay
from tests.support.serving import (
    HELLO,
    NUMBERS,
    TOKEN,
    Stalled,
    adding_model,
    anthropic_tool_loop,
    openai_tool_loop,
    profile,
    profiles_file,
    serving,
    tool_loops,
)
from tests.support.upstream import Failure, Hang, Raw, Reply, Upstream

PATHS = ("/chat/completions", "/messages")
ADD = {"type": "function", "function": {"name": "add", "parameters": NUMBERS}}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
either_path = pytest.mark.parametrize("path", PATHS)


class Person(pydantic.BaseModel):
    name: str
    age: int


@pytest.fixture(scope="module")
def shared_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.requests.clear()
    shared_upstream.script(Reply("Hello."))
    return shared_upstream


@pytest.fixture(scope="module")
def served(shared_upstream, tmp_path_factory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        arguments = profiles_file(
            tmp_path_factory.mktemp("profiles"),
            main=profile(shared_upstream),
            thinker=profile(shared_upstream, "anthropic", model="deep"),
            hasty=profile(shared_upstream, request_timeout_ms=50),
            dead=profile(shared_upstream, base_url=nowhere),
            either={"kind": "composite", "candidates": ["dead", "main"]},
        )
        with serving(*arguments) as server:
            yield server


def post(served, path, body=None, headers=None, **fields):
    content = json.dumps({"messages": HELLO, **fields}) if body is None else body
    headers = {"x-api-key": TOKEN} if headers is None else headers
    return httpx2.post(served.url + path, content=content, headers=headers, timeout=120)


def chat(served, **fields):
    return served.openai().chat.completions.create(**{"model": "main", "messages": HELLO} | fields)


def message(served, **fields):
    asked = {"model": "main", "messages": HELLO, "max_tokens": 9} | fields
    return served.anthropic().messages.create(**asked)


def test_both_sdks_complete_tool_loops_and_send_the_same_conversation(served, upstream):
    upstream.script(adding_model)
    assert tool_loops(served) == ["They are 5 and 30."] * 4
    first_steps = [{**r.body, "stream": 0, "stream_options": 0} for r in upstream.requests[::2]]
    assert first_steps == first_steps[:1] * 4


def test_usage_and_who_answered(served, upstream):
    reply = chat(served, model="either")
    assert reply.usage.prompt_tokens == 100
    assert reply.usage.total_tokens == 107
    assert reply.model == "scripted"
    assert reply.relay["profile"] == "main"
    assert "dead failed, so main is next" in served.logged("· either ·")
    chunks = list(chat(served, stream=True, stream_options={"include_usage": True}))
    assert chunks[-1].choices == []
    assert chunks[-1].usage.completion_tokens == 7
    assert all(chunk.choices for chunk in chat(served, stream=True))
    with served.anthropic().messages.stream(model="x", messages=HELLO, max_tokens=9) as events:
        usage = events.get_final_message().usage
    assert usage.input_tokens == 100
    assert usage.output_tokens == 7


@pytest.mark.parametrize("name", ["local:org/model", "thinker:other", "claude-code:x", "\x1b[2J\n"])
def test_a_name_that_is_no_profile_goes_to_the_default(served, upstream, name):
    assert chat(served, model=name).relay["profile"] == "main"
    assert upstream.requests[0].body["model"] == "scripted"
    shown = ascii(name.strip())
    served.logged(f"{shown} is no profile, so it goes to the default, main")


def test_models_are_listed_in_each_format(served):
    names = ["main", "thinker", "hasty", "dead", "either"]
    assert [model.id for model in served.openai().models.list()] == names
    assert [model.display_name for model in served.anthropic().models.list()] == names


def test_sampling_is_passed_on_and_the_rest_is_warned_of(served, upstream):
    extra = {"base_url": served.url, "api_key": "x"}
    reply = chat(
        served, model="thinker", temperature=0, stop="END", seed=3, user="ada", extra_body=extra
    )
    sent = upstream.requests[0].body
    assert sent["temperature"] == 0
    assert sent["stop_sequences"] == ["END"]
    assert not sent.keys() & {"seed", "user", *extra}
    assert reply.relay["warnings"] == [
        "UNSUPPORTED_OPTION: not portable, so left out: user, base_url, api_key",
        "UNSUPPORTED_OPTION: this back end takes no seed",
    ]
    served.logged("left out: user, base_url")


@streamed_or_not
@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_signed_thinking_goes_back_though_the_client_never_saw_it(served, upstream, client, stream):
    upstream.script(Reply(calls=[("add", {"a": 1})], reasoning="Hmm."), Reply("One."))
    loop = openai_tool_loop if client == "openai" else anthropic_tool_loop
    assert loop(getattr(served, client)(), stream=stream, model="thinker") == "One."
    thinking = upstream.requests[1].body["messages"][1]["content"][0]
    assert thinking == {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}


def test_reasoning_is_kept_apart_and_given_to_those_who_expect_it(served, upstream):
    upstream.script(Reply("<think>Hmm.</think>Yes."))
    reply = chat(served).choices[0].message
    assert reply.reasoning_content == "Hmm."
    assert reply.content == "Yes."
    assert [block.text for block in message(served).content] == ["Yes."]
    asked = {"model": "main", "messages": HELLO, "max_tokens": 9, "thinking": {"type": "adaptive"}}
    with served.anthropic().messages.stream(**asked) as events:
        thought, said = events.get_final_message().content
    assert thought.thinking == "Hmm."
    assert said.text == "Yes."


def test_a_value_off_its_schema_is_repaired_once(served, upstream):
    upstream.script(Reply(value={"name": "Ada"}), Reply(value={"name": "Ada", "age": 36}))
    parse = served.openai().chat.completions.parse
    reply = parse(model="main", messages=HELLO, response_format=Person)
    assert reply.choices[0].message.parsed == Person(name="Ada", age=36)
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.total_tokens == 214
    assert "'age' is a required property" in upstream.requests[1].prompt
    asked = {"model": "main", "messages": HELLO, "max_tokens": 9, "output_format": Person}
    with served.anthropic().messages.stream(**asked) as events:
        assert events.get_final_message().parsed_output == Person(name="Ada", age=36)


@streamed_or_not
def test_a_value_that_stays_off_its_schema_is_an_error_and_not_retried(served, upstream, stream):
    upstream.script(Reply("Ada is 36."))
    create = served.openai(max_retries=2).chat.completions.create
    with pytest.raises(openai.UnprocessableEntityError, match="does not match the schema"):
        create(model="main", messages=HELLO, response_format={"type": "json_object"}, stream=stream)
    assert len(upstream.requests) == 2


def test_a_schema_goes_with_tools_even_one_named_answer(served, upstream):
    upstream.script(Reply("Wait.", calls=[("answer", {"a": 1})]), Reply(value={"sum": 1}))
    tool = {"type": "function", "function": {"name": "answer", "parameters": NUMBERS}}
    asked = {"tools": [tool], "response_format": {"type": "json_object"}}
    first, second = (chat(served, **asked).choices[0].message for _ in range(2))
    assert first.content is None
    assert first.tool_calls[0].function.name == "answer"
    assert second.content == '{"sum":1}'
    assert second.tool_calls is None


@pytest.mark.parametrize(
    ("stop", "reasons"),
    [("length", ("length", "max_tokens")), ("refusal", ("content_filter", "refusal"))],
)
def test_a_reply_that_broke_off_says_so(served, upstream, stop, reasons):
    upstream.script(Reply("So", calls=[("add", '{"a": ')], stop=stop))
    assert (chat(served).choices[0].finish_reason, message(served).stop_reason) == reasons


def test_an_empty_answer_and_an_ignored_tool_choice_are_warned_of(served, upstream):
    upstream.script(Reply(""))
    warnings = chat(served, tools=[ADD], tool_choice="required").relay["warnings"]
    assert [w.partition(":")[0] for w in warnings] == ["EMPTY_ANSWER", "TOOL_CHOICE_IGNORED"]
    with served.anthropic().messages.stream(model="x", messages=HELLO, max_tokens=9) as events:
        assert events.get_final_text() == ""


def test_broken_arguments_are_never_mended(served, upstream):
    upstream.script(Reply(calls=[("add", '{"a": 7, "b": ')]))
    call = chat(served, tools=[ADD]).choices[0].message.tool_calls[0]
    assert call.function.arguments == '{"a": 7, "b": '
    with pytest.raises(anthropic.UnprocessableEntityError, match="not JSON"):
        message(served)


@streamed_or_not
@pytest.mark.parametrize(
    ("step", "model", "status", "retry_after", "retries"),
    [
        (Failure(429, headers={"retry-after": 7}), "main", 429, "7", True),
        (Failure(429, error={"code": "insufficient_quota"}), "main", 429, None, False),
        (Failure(401), "main", 401, None, False),
        (Failure(400), "main", 400, None, False),
        (Failure(500), "main", 503, None, True),
        (Raw("<html>", "text/html"), "main", 502, None, False),
        (Hang(), "hasty", 504, None, True),
    ],
)
def test_a_failure_before_the_first_chunk_is_a_status(
    served, upstream, stream, step, model, status, retry_after, retries
):
    upstream.script(step)
    replies = [post(served, path, model=model, stream=stream) for path in PATHS]
    for reply in replies:
        assert reply.status_code == status
        assert reply.headers.get("retry-after") == retry_after
        assert ("x-should-retry" not in reply.headers) == retries
    assert replies[0].json()["error"].keys() == {"message", "type", "param", "code"}
    assert replies[1].json()["type"] == "error"


@pytest.mark.parametrize(("ask", "error"), [(chat, openai.APIError), (message, anthropic.APIError)])
def test_a_failure_after_the_first_chunk_is_raised_by_the_sdk(served, upstream, ask, error):
    upstream.script(Stalled(go := threading.Event()))
    events = iter(ask(served, stream=True))
    next(events)
    go.set()
    with pytest.raises(error, match="stopped before the reply had ended"):
        list(events)


def test_any_text_arrives_as_it_was(served, upstream):
    text = "a\u2028b\x85c\r\n\ndata: [DONE]\n\n😀\ud800"
    upstream.script(Reply(text))
    asked = {"messages": [{"role": "user", "content": text}]}
    assert post(served, PATHS[1], **asked).json()["content"][0]["text"] == text
    assert upstream.requests[0].prompt == text.replace("\ud800", "\ufffd")
    lines = post(served, PATHS[0], stream=True, **asked).text.splitlines()
    chunks = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == text


def huge_body():
    yield from [b" " * 2**20] * 33


@either_path
@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (lambda: b"", 400, "not usable JSON"),
        (lambda: b'{"messages": ', 400, "not usable JSON"),
        (lambda: b'{"a": "\xe9"}', 400, "utf-8"),
        (lambda: b"[]", 400, "must be a JSON object"),
        (lambda: b"[" * 100_000, 400, "200 levels"),
        (lambda: b'{"a":' * 201 + b"1" + b"}" * 201, 400, "200 levels"),
        (lambda: b"".join(huge_body()), 413, "32 MiB"),
        (huge_body, 413, "32 MiB"),
    ],
    ids=["empty", "torn", "latin", "array", "endless", "deep", "huge", "huge-chunked"],
)
def test_a_bad_body_is_refused_and_the_server_stays_up(
    served, upstream, path, body, status, reason
):
    reply = post(served, path, body())
    assert reply.status_code == status
    assert reason in reply.json()["error"]["message"]
    assert not upstream.requests
    assert post(served, path).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"x-api-key": TOKEN[:-1]}, 401),
        ({"x-api-key": b"\xe9"}, 401),
        ({"authorization": f"Basic {TOKEN}"}, 401),
        ({"authorization": f"bearer {TOKEN}", "x-api-key": "left over"}, 200),
        ({"x-api-key": TOKEN, "host": "localhost:1"}, 200),
        ({"x-api-key": TOKEN, "host": "localhost.example.test"}, 403),
        ({"x-api-key": TOKEN, "host": "[::1"}, 403),
        ({"x-api-key": TOKEN, "origin": "http://localhost:3000"}, 200),
        ({"x-api-key": TOKEN, "origin": "https://example.test"}, 403),
        ({"x-api-key": TOKEN, "origin": "null"}, 403),
    ],
)
def test_who_may_call(served, upstream, headers, status):
    assert [post(served, path, headers=headers).status_code for path in PATHS] == [status] * 2
    assert httpx2.get(f"{served.url}/models", headers=headers).status_code == status
    assert len(upstream.requests) == (2 if status == 200 else 0)
    assert TOKEN not in served.log + served.stdout


def test_other_routes_say_what_is_served(served):
    with pytest.raises(openai.NotFoundError, match="POST /v1/chat/completions"):
        served.openai().embeddings.create(model="main", input="x")
    assert post(served, "/models").status_code == 405


STRICT_ADD = {"type": "function", "function": ADD["function"] | {"strict": True}}


@streamed_or_not
def test_a_strict_tools_call_is_repaired_once(served, upstream, stream):
    upstream.script(Reply("Adding.", [("add", {"a": "two"})]), Reply("Oh.", [("add", {"a": 2})]))
    asked = {"model": "main", "messages": HELLO, "tools": [STRICT_ADD]}
    if stream:
        with served.openai().chat.completions.stream(**asked) as events:
            reply = events.get_final_completion()
    else:
        reply = chat(served, **asked)
        assert reply.usage.prompt_tokens == 200
    said = reply.choices[0].message
    assert said.content == "Adding."
    assert [call.function.arguments for call in said.tool_calls] == ['{"a":2}']
    assert "$.a: 'two' is not of type 'number'" in upstream.requests[1].prompt


def test_a_strict_tools_call_that_stays_invalid_is_an_error(served, upstream):
    upstream.script(Reply(calls=[("add", {"a": "two"})]))
    with pytest.raises(openai.UnprocessableEntityError, match="off its schema"):
        chat(served, tools=[STRICT_ADD])
    assert len(upstream.requests) == 2
    assert chat(served, tools=[ADD]).choices[0].message.tool_calls


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_relay_as_a_client_does_not_take_an_invalid_answer_for_a_free_rejection(
    served, upstream, provider
):
    upstream.script(Reply("No JSON."))
    target = {"openai": "openai:main", "anthropic": "anthropic:claude-sonnet-4-6"}[provider]
    schema = json.dumps(NUMBERS)
    options = ["-m", target, "--base-url", served.url, "--api-key-env", "KEY", "--schema", schema]
    done = relay("run", "ask", "Add.", *options, env={"KEY": TOKEN}, exits=None)
    assert "does not match the schema" in done.stderr
    assert len(upstream.requests) == 2
