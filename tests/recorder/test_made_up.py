"""`relay.reply`: a made-up reply, in the format of whichever provider is asked."""

import pytest

from relaycli.core.types import ModelInvocationResult, ModelToolCall
from relaycli.recorder.exchange_reading import read_response
from relaycli.recorder.made_up import made_up_response
from tests.recorder.test_capture import SDK_APP, prompts, run_pytest, write_suite
from tests.support.provider import echo, question

TESTS = """
from app import gpt, claude
HI, CALL = [{"role": "user", "content": "Hi"}], ("add", {"a": 2})

def test_chat(relay):
    relay.fail(503)
    relay.reply("Made up.")
    relay.reply(tool_calls=[CALL])
    assert ask("Hi") == "Made up."
    with gpt.chat.completions.stream(model="m", messages=HI) as events:
        said = events.get_final_completion().choices[0].message
    assert said.tool_calls[0].function.arguments == '{"a":2}'
    result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "2"}
    live = gpt.chat.completions.create(model="m", messages=[*HI, said.to_dict(), result])
    assert live.choices[0].message.content == "You said: 2"
    assert [call.tool_calls for call in relay.calls] == [[], [CALL], []]

def test_responses(relay):
    relay.reply("Made up.", tool_calls=[{"name": "add", "input": {"a": 2}}])
    with gpt.responses.stream(model="m", input="Hi") as events:
        response = events.get_final_response()
    assert (response.output_text, response.output[1].name) == ("Made up.", "add")

def test_messages(relay):
    relay.reply("Made up.")
    relay.reply(tool_calls=[CALL])
    assert list(stream("Hi")) == ["Made", " up."]
    said = claude.messages.create(model="m", max_tokens=9, messages=HI)
    assert (said.stop_reason, said.content[0].input) == ("tool_use", {"a": 2})

def test_a_mistake(relay):
    with pytest.raises(Exception, match="tool_calls such as"):
        relay.reply(tool_calls=["add"])
"""


def test_the_official_sdks_take_it_and_only_the_live_call_is_recorded(provider):
    provider.script(echo)
    write_suite(TESTS, SDK_APP)
    said = run_pytest("--relay-record", env=provider.variables)
    assert "4 passed" in said, said
    assert (len(provider.requests), prompts()) == (1, {"test_chat": ["Hi"]})
    assert "4 passed" in run_pytest()


@pytest.mark.parametrize(
    ("path", "body", "query"),
    [
        ("/v1beta/models/m:generateContent", {"contents": []}, {}),
        ("/v1beta/models/m:streamGenerateContent", {"contents": []}, {}),
        ("/v1beta/models/m:streamGenerateContent", {"contents": []}, {"alt": "sse"}),
        ("/api/chat", question("Hi"), {}),
        ("/api/chat", question("Hi", stream=False), {}),
        ("/model/m/converse", {}, {}),
        ("/model/m/converse-stream", {}, {}),
        ("/model/m/invoke-with-response-stream", {"anthropic_version": "", "messages": []}, {}),
    ],
)
def test_other_formats_read_back_as_they_were_given(path, body, query):
    request = {"vendor": "a.example", "method": "POST", "path": path, "json": body, "query": query}
    call = ModelToolCall(id="call_1", name="add", input={"a": 2})
    given = ModelInvocationResult(provider="", model="", output_text="A  b.", tool_calls=[call])
    reply, failure = read_response(request, made_up_response(request, given))
    assert (failure, reply.output_text, reply.cut) == ("", "A  b.", False)
    assert [(each.name, each.input) for each in reply.tool_calls] == [("add", {"a": 2})]


def test_a_request_for_no_message_gets_none():
    request = {"method": "POST", "path": "/embeddings", "json": {"model": "m", "input": "Hi"}}
    given = ModelInvocationResult(provider="", model="", output_text="Hi")
    assert made_up_response(request, given) is None
