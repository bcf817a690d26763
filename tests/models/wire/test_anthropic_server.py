import re

import pytest
from hypothesis import given

from relaycli.core.types import ModelInvocationResult
from relaycli.models.wire.members import WireError
from relaycli.models.wire.messages import server as anthropic_server
from relaycli.models.wire.messages.server import read_request
from tests.support.serving import HELLO, NUMBERS, damaged, read_or_refuse


def text(words, **more):
    return {"type": "text", "text": words, **more}


CALL = {"type": "tool_use", "id": "f.add:0", "name": "add", "input": {"a": 1}}
RESULT = {"type": "tool_result", "tool_use_id": "f.add:0", "content": [text("No")]}
FULL = {
    "model": "any",
    "system": [text("Add."), text("Well.", cache_control={"type": "ephemeral"})],
    "messages": [
        {"role": "user", "content": [text("One")]},
        {"role": "system", "content": "It is late."},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, CALL]},
        {"role": "user", "content": [RESULT | {"is_error": True}, text("Again")]},
    ],
    "tools": [{"name": "add", "description": "Add.", "input_schema": NUMBERS}],
    "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": NUMBERS}},
    "metadata": {"user_id": "differs each time"},
    "thinking": {"type": "adaptive"},
    "max_tokens": 9,
    "top_k": 4,
    "stream": True,
}


def test_a_request_keeps_its_meaning_and_names_what_it_leaves_out():
    asked = read_request(FULL)
    named = {"id": "f.add:0", "name": "add"}
    assert asked.request.to_json() == {
        "messages": [
            {"role": "system", "content": "Add.\nWell."},
            {"role": "user", "content": "One"},
            {"role": "system", "content": "It is late."},
            {"role": "assistant", "content": [{"type": "tool-call", **named, "input": {"a": 1}}]},
            {
                "role": "tool",
                "content": [{"type": "tool-result", **named, "output": "No", "isError": True}],
            },
            {"role": "user", "content": "Again"},
        ],
        "tools": [{"name": "add", "description": "Add.", "inputSchema": NUMBERS}],
        "toolChoice": {"type": "required"},
        "maxOutputTokens": 9,
        "sampling": {"topK": 4},
    }
    assert asked.schema == NUMBERS
    assert not asked.takes_parallel_calls
    assert asked.warnings[0].endswith(
        ": metadata, thinking, content.cache_control, output_config.effort"
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "fetches no URL"),
        (
            {"messages": [{"role": "user", "content": [RESULT | {"content": [{"type": "doc"}]}]}]},
            "of type 'doc'",
        ),
        ({"messages": [{"role": "user", "content": [RESULT]}]}, "no earlier tool call"),
        ({"system": 7}, "system: the content must be text"),
        ({"tools": [{"type": "web_search_20250305"}]}, "tools[0]: relay cannot pass on a tool"),
        ({"mcp_servers": [{"name": "files"}]}, "the option 'mcp_servers'"),
        ({"tool_choice": {"type": "tool"}}, "tool_choice: 'name' is missing"),
        ({"output_format": {"type": "json_schema", "schema": {"$id": 7}}}, "cannot be used"),
        ({"output_format": {"type": "json_schema", "schema": {"type": 7}}}, "cannot be used"),
    ],
)
def test_refusals_name_their_cause(fields, reason):
    with pytest.raises(WireError, match=re.escape(reason)):
        read_request({"messages": HELLO} | fields)


@given(damaged(FULL))
def test_a_damaged_request_is_read_or_refused(body):
    read_or_refuse(anthropic_server, body)


def test_each_block_of_a_stream_is_opened_and_closed_in_turn():
    call = {"id": "f.add:0", "name": "add", "input": {"a": 1}}
    reply = ModelInvocationResult(provider="p", model="m", output_text="ab", tool_calls=[call] * 2)
    writer = anthropic_server.writer(read_request(FULL), "m")
    pieces = [("reasoning", "Hm"), ("text", "a"), ("text", "b")]
    events = [event for piece in pieces for event in writer.piece(*piece)] + [*writer.end(reply)]
    outline = [f"{e['type'].removeprefix('content_block_')}{e.get('index', '')}" for e in events]
    assert " ".join(outline) == (
        "message_start start0 delta0 delta0 stop0 start1 delta1 delta1 stop1"
        " start2 delta2 stop2 start3 delta3 stop3 message_delta message_stop"
    )
    assert events[9]["content_block"]["id"] == "f.add:0"
