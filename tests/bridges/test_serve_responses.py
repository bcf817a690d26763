"""The Responses route of `relay serve`, with the official SDK as its client."""

import json
import re

import httpx2
import openai
import pydantic
import pytest
from hypothesis import given
from openai.types.responses import Response, ResponseStreamEvent

from relaycli.models.wire.responses import server as responses_server
from relaycli.models.wire.serving import ApiError
from tests.support.serving import (
    NUMBERS,
    QUESTION,
    SUMS,
    adding_model,
    damaged,
    profile,
    profiles_file,
    read_or_refuse,
    serving,
)
from tests.support.upstream import Reply, Upstream

ADD = {"type": "function", "name": "add", "parameters": NUMBERS}
FULL = {
    "model": "m",
    "instructions": "Add.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 1}'},
        {
            "type": "custom_tool_call",
            "call_id": "c2",
            "name": "run",
            "namespace": "n",
            "input": "x",
        },
        {"type": "function_call_output", "call_id": "c1", "output": "1"},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "2"},
    ],
    "tools": [
        ADD,
        {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "run"}]},
    ],
    "tool_choice": {"type": "function", "name": "add"},
    "text": {"format": {"type": "json_schema", "name": "sum", "schema": NUMBERS}},
    "max_output_tokens": 99,
    "temperature": 0.5,
}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def served(upstream, tmp_path_factory):
    with serving(*profiles_file(tmp_path_factory.mktemp("p"), main=profile(upstream))) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(served, upstream, stream):
    def respond(items):
        asked = {"model": "main", "input": items, "tools": [ADD]}
        if not stream:
            return served.openai().responses.create(**asked)
        with served.openai().responses.stream(**asked) as events:
            return events.get_final_response()

    upstream.script(adding_model)
    items = [{"role": "user", "content": QUESTION}]
    items += (first := respond(items)).output
    for call in first.output[1:]:
        total = str(sum(json.loads(call.arguments).values()))
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": total})
    last = respond(items)
    assert last.output_text == "They are 5 and 30."
    assert last.usage.total_tokens == 107


def test_replies_and_events_have_the_sdks_types(served, upstream):
    upstream.script(Reply("Let me add.", calls=SUMS, reasoning="Hmm."))
    asked, key = {"input": QUESTION, "tools": [ADD]}, {"x-api-key": served.token}
    whole, stream = (
        httpx2.post(f"{served.url}/responses", json=asked | {"stream": s}, headers=key)
        for s in (False, True)
    )
    kinds = [item.type for item in Response.model_validate(whole.json()).output]
    assert kinds == ["reasoning", "message", "function_call", "function_call"]
    read = pydantic.TypeAdapter(ResponseStreamEvent).validate_json
    events = list(map(read, re.findall(r"^data: (.*)", stream.text, re.MULTILINE)))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [item.type for item in events[-1].response.output] == kinds


def test_a_value_is_held_to_its_schema(served, upstream):
    upstream.script(Reply(value={"name": 7}), Reply(value={"name": "Ada"}))
    person = pydantic.create_model("Person", name=str)
    reply = served.openai().responses.parse(model="main", input="Who?", text_format=person)
    assert reply.output_parsed.name == "Ada"


def test_a_cut_reply_is_incomplete_and_a_broken_stream_raises(served, upstream):
    upstream.script(Reply("Half", stop="length"), Reply("Hello there.", cut=True))
    reply = served.openai().responses.create(model="main", input="Hi")
    assert reply.status == "incomplete"
    assert reply.incomplete_details.reason == "max_output_tokens"
    with pytest.raises(openai.APIError):
        list(served.openai().responses.create(model="main", input="Hi", stream=True))


@pytest.mark.parametrize(
    "fields",
    [
        {"previous_response_id": "resp_1"},
        {"conversation": "conv_1"},
        {"background": True},
        {"input": [{"type": "item_reference", "id": "msg_unknown"}]},
    ],
)
def test_a_request_that_needs_stored_state_is_a_clear_400(served, upstream, fields):
    before = len(upstream.requests)
    with pytest.raises(openai.BadRequestError, match="needs a server that stores conversations"):
        served.openai().responses.create(**{"model": "main", "input": "Hi"} | fields)
    assert len(upstream.requests) == before


def test_a_full_request_is_read():
    request = responses_server.read_request(FULL).request
    assert [message.role for message in request.messages] == ["system", "user", "assistant", "tool"]
    assert [tool.name for tool in request.tools] == ["add", "n__run"]


@given(damaged(FULL))
def test_a_damaged_request_is_read_or_refused(body):
    try:
        read_or_refuse(responses_server, body)
    except ApiError as error:
        status = error.status
    else:
        return
    assert status == 400
