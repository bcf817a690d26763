import re

import pytest
from hypothesis import given

from relaycli.core.runtime import DEFAULT_OPTIONS
from relaycli.core.types import ModelInvocationResult
from relaycli.models.wire.chat import server as openai_server
from relaycli.models.wire.chat.reader import ChatCompletionReader
from relaycli.models.wire.chat.server import read_request
from relaycli.models.wire.members import WireError
from tests.support.serving import HELLO, NUMBERS, damaged, read_or_refuse

ADD = {"type": "function", "function": {"name": "add", "parameters": NUMBERS}}
CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
SCHEMA = {"$defs": {"n": NUMBERS}, "$id": "s", "items": {"$ref": "#/$defs/n", "pattern": "a"}}
FULL = {
    "model": "any",
    "messages": [
        {"role": "developer", "content": "Add."},
        {"role": "user", "content": [{"type": "text", "text": "One"}], "name": "ada"},
        {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "Hm"},
        {"role": "tool", "tool_call_id": "c1", "content": "1"},
    ],
    "tools": [{"type": "function", "function": {**ADD["function"], "strict": True}}],
    "tool_choice": {"type": "function", "function": {"name": "add"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    "max_completion_tokens": 9,
    "temperature": 0,
    "stop": "END",
    "seed": 1,
    "n": 1,
    "logprobs": False,
    "parallel_tool_calls": False,
    "stream": True,
    "stream_options": {"include_usage": True},
}


def test_a_request_keeps_its_meaning_and_names_what_it_leaves_out():
    asked = read_request(FULL)
    assert asked.request.to_json() == {
        "messages": [
            {"role": "system", "content": "Add."},
            {"role": "user", "content": "One"},
            {
                "role": "assistant",
                "content": [{"type": "tool-call", "id": "c1", "name": "add", "input": {"a": 1}}],
            },
            {
                "role": "tool",
                "content": [{"type": "tool-result", "id": "c1", "name": "add", "output": "1"}],
            },
        ],
        "tools": [{"name": "add", "inputSchema": NUMBERS}],
        "toolChoice": {"type": "tool", "name": "add"},
        "maxOutputTokens": 9,
        "sampling": {"temperature": 0, "stopSequences": ["END"], "seed": 1},
    }
    assert asked.schema == SCHEMA
    assert not asked.takes_parallel_calls
    assert asked.warnings[0].endswith(": message.name, tool.strict")


def test_tool_choice_none_drops_the_tools_with_a_warning():
    asked = read_request({"messages": HELLO, "tools": [ADD], "tool_choice": "none"})
    assert asked.request.to_json() == {"messages": HELLO}
    assert "tool_choice is none" in asked.warnings[0]


def test_a_warning_stays_short_whatever_was_sent():
    [warning] = read_request({"messages": HELLO, **{f"{n}" * 99: 1 for n in range(999)}}).warnings
    assert len(warning) < 1500


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (
            {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]},
            "messages[0]: relay cannot pass on content of type 'input_audio'",
        ),
        ({"messages": []}, "must hold a message"),
        ({"messages": [{"role": "tool", "tool_call_id": "c9"}]}, "no earlier tool call"),
        ({"messages": [{"role": "function"}]}, "'role' must be"),
        ({"tools": [{"type": "custom"}]}, "a tool of type 'custom'"),
        ({"tools": [ADD, ADD]}, "two tools are named 'add'"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tool_choice": FULL["tool_choice"]}, "no declared tool"),
        ({"web_search_options": {}}, "the option 'web_search_options'"),
        ({"n": 2}, "'n' must be 1"),
        ({"max_tokens": True}, "token limit"),
        ({"stop": [1]}, "'stop'"),
        ({"temperature": "0"}, "'temperature'"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "a"}}}},
            "none is fetched",
        ),
    ],
)
def test_refusals_name_their_cause(fields, reason):
    with pytest.raises(WireError, match=re.escape(reason)):
        read_request({"messages": HELLO} | fields)


@given(damaged(FULL))
def test_a_damaged_request_is_read_or_refused(body):
    read_or_refuse(openai_server, body)


def test_our_client_reads_back_what_is_written():
    reply = ModelInvocationResult(
        provider="p",
        model="m",
        output_text="Yes",
        reasoning="Hm",
        tool_calls=[{"id": f"c{n}", "name": "add", "input": {"a": n}} for n in (1, 2)],
        usage={"inputTokens": 3, "outputTokens": 2, "totalTokens": 5, "cacheReadTokens": 1},
    )
    writer = openai_server.writer(read_request(FULL), "m")
    whole, streamed = (ChatCompletionReader("p", "m", DEFAULT_OPTIONS) for _ in range(2))
    whole.read_reply(writer.whole(reply))
    for event in (*writer.piece("reasoning", "Hm"), *writer.piece("text", "Yes")):
        streamed.read_event(event)
    for event in writer.end(reply):
        streamed.read_event(event)
    for read in (whole.result(0), streamed.result(0)):
        assert read.output_text == "Yes"
        assert read.reasoning == "Hm"
        assert read.tool_calls == reply.tool_calls
        assert read.usage == reply.usage
