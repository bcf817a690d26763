"""Streams that do not say how they ended, and stop sequences that a server does not apply."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.engine.stop_sequences import StopFilter
from tests.support.chunks import add, chunk, said
from tests.support.command import json_lines, relay
from tests.support.upstream import Events, Reply

COUNTED = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
OPENING = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}},
    {"type": "content_block_start", "content_block": {"type": "text", "text": "Half a"}},
]
CLOSING = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 2}}
UNENDED = Events([chunk("Half a"), "[DONE]"])
RESPONSES = {"profile": {"api": "responses"}}
THROUGH_LITELLM = {"target": "litellm:hosted_vllm/m"}

pytestmark = pytest.mark.filterwarnings("ignore:::pydantic.*", "ignore:::litellm.*")


@pytest.mark.parametrize(
    ("options", "events"),
    [
        ({}, UNENDED.events),
        ({}, [chunk("Half a") | {"usage": {"completion_tokens": 0}}, "[DONE]"]),
        (THROUGH_LITELLM, UNENDED.events),
        ({"target": "anthropic:m"}, [*OPENING, {"type": "message_stop"}]),
        (RESPONSES, [{"type": "response.output_text.delta", "delta": "Half a"}, "[DONE]"]),
    ],
)
async def test_neither_reason_nor_usage_falls_short(ask, upstream, options, events):
    upstream.script(Events(events))
    result = await ask(**options)
    assert (result.text, result.shortfall.kind) == ("Half a", "cut")
    assert len(upstream.requests) == 1
    assert (await ask(**options, allow_partial=True)).shortfall is None


@pytest.mark.parametrize(
    ("options", "events"),
    [
        ({}, [chunk("Half a"), COUNTED, "[DONE]"]),
        (THROUGH_LITELLM, [chunk("Half a"), COUNTED, "[DONE]"]),
        (THROUGH_LITELLM, said("Half a").events),
        ({"target": "anthropic:m"}, [*OPENING, CLOSING, {"type": "message_stop"}]),
    ],
)
async def test_either_of_them_is_enough(ask, upstream, options, events):
    upstream.script(Events(events))
    result = await ask(**options)
    assert (result.text, result.shortfall, result.warnings) == ("Half a", None, [])


async def test_the_calls_of_such_a_stream_run_only_if_allowed(ask, upstream):
    call = {"index": 0, "id": "c", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
    calling = Events([chunk(tool_calls=[call]), "[DONE]"])
    upstream.script(calling, calling, Reply("3"))
    assert (await ask(tools=[add])).steps[0].tool_results[0].is_error
    assert (await ask(tools=[add], allow_partial=True)).steps[0].tool_results[0].output == 3


def model(upstream):
    return ["-m", "openai-compatible:m", "--base-url", upstream.url]


@pytest.mark.parametrize(
    "reply", [UNENDED, Events([chunk("Here", "stop", images=[{"url": "data:,"}]), "[DONE]"])]
)
def test_a_row_fails_and_is_asked_again(upstream, reply):
    upstream.script(reply, Reply("Whole."))
    Path("rows.txt").write_text("Go on\n")
    command = ["run", "ask", "--each", "rows.txt", *model(upstream)]
    failed = relay(*command, exits=None)
    assert failed.returncode != 0
    assert json.loads(failed.stdout)["error"]
    assert "Whole." in relay(*command).stdout


def test_a_piped_chat_exits_5(upstream):
    upstream.script(UNENDED)
    assert "may be cut" in relay("chat", *model(upstream), stdin="Go on\n", exits=5).stderr


@pytest.mark.parametrize(("usage", "code"), [({}, 5), ({"outputTokens": 2}, 0)])
def test_a_recording_that_has_only_a_warning(upstream, usage, code):
    command = ["run", "ask", "Go on", *model(upstream)]
    relay(*command, "--record", "calls.jsonl")
    [record] = json_lines(Path("calls.jsonl"))
    del record["result"]["stopReason"]
    record["result"] |= {"usage": usage, "warnings": ["NO_STOP_REASON: the stream ended"]}
    Path("calls.jsonl").write_text(json.dumps(record) + "\n")
    replayed = relay(*command, "--replay", "calls.jsonl", exits=code)
    assert "NO_STOP_REASON" not in replayed.stderr
    relay(*command, "--replay", "calls.jsonl", "--allow-partial")


@pytest.mark.parametrize("options", [{}, RESPONSES], ids=["ignored", "not taken"])
async def test_relay_applies_a_stop_sequence(ask, upstream, options):
    upstream.script(Reply("One, two. END Three, and", stop="length"))
    pieces = []
    result = await ask(**options, stop=[". END"], on_text=pieces.append)
    assert result.text == "".join(pieces) == "One, two"
    assert (result.shortfall, result.warnings) == (None, [])


@given(st.lists(st.text("ab")), st.lists(st.text("ab", min_size=1, max_size=4), min_size=1))
def test_a_stream_stops_where_the_whole_text_does(pieces, stops):
    shown, text = [], "".join(pieces)
    stop_filter = StopFilter(shown.append, stops)
    for piece in pieces:
        stop_filter.feed(piece)
    stop_filter.close()
    assert "".join(shown) == min((text.split(stop)[0] for stop in stops), key=len)
