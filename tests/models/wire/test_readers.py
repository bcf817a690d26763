import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli import ModelInvocationError, ModelInvocationOptions, ModelInvocationRequest
from relaycli.core.reasoning import ReasoningSplitter, split_reasoning
from relaycli.models.wire.chat.client import encode_request
from relaycli.models.wire.chat.reader import ChatCompletionReader
from relaycli.models.wire.members import WireError
from relaycli.models.wire.messages import client as anthropic
from relaycli.models.wire.messages.reader import MessageReader
from relaycli.models.wire.responses.reader import ResponseReader
from tests.support.strategies import json_strings, json_values


def delta(id=None, index=None, name=None, arguments=None):
    return {"id": id, "index": index, "function": {"name": name, "arguments": arguments}}


def read_stream(*deltas):
    reader = ChatCompletionReader("p", "m", ModelInvocationOptions())
    for each in deltas:
        reader.read_event({"choices": [{"delta": {"tool_calls": [each]}}]})
    reader.read_event({"choices": [{"finish_reason": "stop"}]})
    return reader.result(0)


def read_message(**message):
    reader = ChatCompletionReader("p", "m", ModelInvocationOptions())
    reader.read_reply({"choices": [{"message": message}], "usage": {"prompt_tokens": "?"}})
    return reader.result(0)


START, END, WHOLE = '{"a":', "1}", '{"b":2}'
TWO_CALLS = {
    "in order": [delta("x", 0, "f", START), delta(None, 0, None, END), delta("y", 1, "g", WHOLE)],
    "interleaved": [delta("x", 0, "f", START), delta("y", 1, "g", WHOLE), delta("", 0, "", END)],
    "same index": [delta("x", 0, "f", START), delta(None, 0, None, END), delta("y", 0, "g", WHOLE)],
    "no index": [delta("x", None, "f", START), delta(arguments=END), delta("y", None, "g", WHOLE)],
    "by id alone": [delta("x", 0, "f", START), delta("y", 0, "g", WHOLE), delta("x", 0, None, END)],
    "no ids": [delta(None, 0, "f", START), delta(None, 0, None, END), delta(None, 1, "g", WHOLE)],
    "neither": [delta(name="f", arguments=START + END), delta(name="g", arguments=WHOLE)],
    "repeated": [delta("x", 0, "f", START), delta("x", 0, "f", END), delta("x", 1, "g", WHOLE)],
    "fresh ids": [delta("x", 0, "f", START), delta("z", 0, None, END), delta("y", 1, "g", WHOLE)],
    "objects": [delta("x", 0, "f", {"a": 1}), delta("y", 1, "g", json.dumps(WHOLE))],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=list(TWO_CALLS))
def test_odd_deltas_make_two_whole_calls(deltas):
    first, second = read_stream(*deltas).tool_calls
    assert [(c.name, c.input) for c in (first, second)] == [("f", {"a": 1}), ("g", {"b": 2})]
    assert "" != first.id != second.id != ""


def test_loose_messages_with_one_meaning():
    assert read_message(content=[{"type": "text", "text": "a"}]).output_text == "a"
    assert read_message(function_call={"name": "f", "arguments": ""}).tool_calls[0].input == {}
    assert read_message(tool_calls={"id": 7, "name": "f"}).tool_calls[0].id == "7"
    assert read_message(content=None, refusal="No.").refused


@pytest.mark.parametrize(
    "message", [{"content": 7}, {"tool_calls": ["f"]}, {"tool_calls": [{"id": "x"}]}]
)
def test_loose_messages_with_none(message):
    with pytest.raises(WireError):
        read_message(**message)


def test_a_signature_goes_back_only_to_its_maker():
    signed = delta("x", 0, "f", "{}") | {"extra_content": {"google": {"thought_signature": "S1"}}}
    request = ModelInvocationRequest(messages=[read_stream(signed).to_message()])
    bodies = [encode_request(request, provider=provider, model="m") for provider in ("p", "other")]
    assert ["S1" in json.dumps(body) for body in bodies] == [True, False]


@pytest.mark.parametrize(
    ("reason", "cut", "refused"),
    [
        *((reason, False, False) for reason in ("end_turn", "stop_sequence", "tool_use")),
        *((reason, True, False) for reason in ("pause_turn", "compaction", "server_timeout")),
        ("repetition", True, False),
        ("schema_enforcement_failed", True, False),
        ("sensitive", False, True),
    ],
)
def test_which_stop_reasons_end_a_whole_answer(reason, cut, refused):
    reader = MessageReader("p", "m", ModelInvocationOptions())
    reader.read_reply({"content": [], "stop_reason": reason})
    assert reader.result(0).cut == cut
    assert reader.result(0).refused == refused


def echoed(encode, reader):
    request = ModelInvocationRequest(messages=[reader.result(0).to_message()])
    return encode(request, provider="p", model="m")[0]["messages"][0]


def test_streamed_reasoning_details_go_back_as_whole_blocks():
    text, summary = ({"type": f"reasoning.{kind}", "index": 0} for kind in ("text", "summary"))
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    fragments = [
        *(text | {"text": piece, "signature": ""} for piece in ("Let", " me")),
        text | {"signature": "S1"},
        text | {"text": "Next"},
        *(summary | {"summary": piece} for piece in "ab"),
        summary | {"summary": "c", "index": 1},
        *sealed,
    ]
    reader = ChatCompletionReader("p", "m", ModelInvocationOptions())
    for fragment in fragments:
        reader.read_event({"choices": [{"delta": {"reasoning_details": [fragment]}}]})
    reader.read_event({"choices": [{"finish_reason": "stop"}]})
    assert echoed(encode_request, reader)["reasoning_details"] == [
        text | {"text": "Let me", "signature": "S1"},
        text | {"text": "Next"},
        summary | {"summary": "ab"},
        summary | {"summary": "c", "index": 1},
        *sealed,
    ]


def test_thinking_blocks_go_back_where_they_stood():
    blocks = [
        {"type": "thinking", "thinking": "One", "signature": "S1"},
        {"type": "text", "text": "First"},
        {"type": "tool_use", "id": "x", "name": "f", "input": {"a": 1}},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "Second"},
        {"type": "tool_use", "id": "y", "name": "f", "input": {}},
    ]
    whole, streamed = (MessageReader("p", "m", ModelInvocationOptions()) for _ in "12")
    whole.read_reply({"content": blocks})
    for index, block in enumerate(blocks):
        late = block.keys() & {"text", "thinking", "signature"}
        start = block | dict.fromkeys(late, "")
        streamed.read_event({"type": "content_block_start", "index": index, "content_block": start})
        for name in late:
            piece = {"type": f"{name}_delta", name: block[name]}
            streamed.read_event({"type": "content_block_delta", "index": index, "delta": piece})
    streamed.read_event({"type": "message_stop"})
    for reader in (whole, streamed):
        assert echoed(anthropic.encode_request, reader)["content"] == blocks


NAMES = st.sampled_from(
    [
        *("choices", "delta", "message", "content", "tool_calls", "function", "name", "id"),
        *("arguments", "index", "usage", "type", "text", "finish_reason", "error", "input"),
        *("content_block", "thinking", "partial_json", "prompt_tokens", "code"),
        *("output", "status", "summary", "call_id", "incomplete_details", "refusal"),
    ]
)
TYPES = st.sampled_from(
    [
        *("message_start", "content_block_start", "content_block_delta", "message_delta"),
        *("message_stop", "text", "tool_use", "thinking", "text_delta", "input_json_delta"),
        *("thinking_delta", "stop", "message", "function_call", "reasoning", "output_text"),
        *("response.completed", "response.incomplete", "response.failed", "completed"),
        *("response.output_item.done", "response.output_item.added", "response.output_text.delta"),
    ]
)
shapes = st.recursive(
    json_values | TYPES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=5),
    max_leaves=12,
)
events = (
    shapes
    | shapes.map(lambda shape: {"choices": [{"delta": shape, "message": shape}]})
    | shapes.map(lambda shape: {"choices": [{"delta": {"tool_calls": [shape]}}]})
    | st.fixed_dictionaries({"type": TYPES, "content_block": shapes, "delta": shapes})
    | st.fixed_dictionaries({"type": TYPES, "response": shapes, "item": shapes, "delta": shapes})
    | st.builds(lambda kind, part: {"output": [{"type": kind, "content": [part]}]}, TYPES, shapes)
)


@pytest.mark.parametrize("kind", [ChatCompletionReader, MessageReader, ResponseReader])
@given(st.lists(events, max_size=4), st.booleans())
def test_any_json_gives_a_result_or_a_typed_error(kind, stream, whole):
    reader = kind("p", "m", ModelInvocationOptions())
    try:
        for event in stream:
            (reader.read_reply if whole else reader.read_event)(event)
        reader.ended = True
        result = reader.result(0)
    except (WireError, ModelInvocationError):
        return
    assert json.loads(json.dumps(result.to_json()))["provider"] == "p"


MARKERS = ["[THINK]", "[/THINK]", "<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>"]


@given(
    st.lists(
        st.sampled_from(["<think>", "</think>", "<th", "ink>", "</", " ", "\n", " a", *MARKERS])
        | json_strings
    )
)
def test_reasoning_splits_the_same_however_it_is_chunked(pieces):
    reasoning, text = [], []
    splitter = ReasoningSplitter(text.append, reasoning.append)
    for piece in pieces:
        splitter.feed(piece)
    splitter.close()
    assert ("".join(reasoning), "".join(text)) == split_reasoning("".join(pieces), unopened=False)
