"""What counts as an answer, and what a reply plainly means."""

import json
from pathlib import Path

import pytest

from relaycli import (
    Cassette,
    IncompleteAnswerError,
    ModelInvocationError,
    Runner,
    SessionOptions,
    invocation_digest,
    send,
)
from relaycli.core.reasoning import split_reasoning
from tests.support import gemini
from tests.support.chunks import PRICE, add, chunk, line, said
from tests.support.upstream import Drip, Events, Raw, Reply


@pytest.mark.parametrize("reason", ["stop", "STOP", "eos", "eos_token", "end_turn", "COMPLETE"])
async def test_the_reasons_that_mean_success(ask, upstream, reason):
    upstream.script(said("Whole.", reason))
    assert (await ask()).shortfall is None


@pytest.mark.parametrize(
    "reply",
    [
        *(
            said("Half a", reason)
            for reason in ("RECITATION", "SAFETY", "timeout", "cancelled", "new")
        ),
        said("Half a", native_finish_reason="MALFORMED_FUNCTION_CALL"),
        Events([chunk("Half a", "length"), chunk(None, "stop"), "[DONE]"]),
    ],
)
async def test_any_other_reason_falls_short_unless_allowed(ask, upstream, reply):
    upstream.script(reply)
    assert (await ask()).shortfall.kind == "cut"
    assert (await ask(allow_partial=True)).shortfall is None


@pytest.mark.parametrize("options", [{}, {"stream": False}])
@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "NEW"])
async def test_a_reason_that_litellm_maps_to_stop(ask, upstream, reason, options):
    body = gemini.response([{"text": "Half a"}], reason, usageMetadata=gemini.USAGE)
    upstream.script(Raw(body) if options else Events([body]))
    result = await ask("google:gemini-2.5-flash", profile={"provider_options": options})
    assert result.shortfall.kind == "cut"
    assert result.steps[0].reply.stop_reason == reason


@pytest.mark.parametrize(
    "error",
    [
        'error: {"code": 400, "message": "out of context"}\n\n',
        'event: error\ndata: {"message": "out of context"}\n\n',
        '{"error": {"message": "out of context"}}\n\n',
        '{\n  "error": {"message": "out of context"}\n}\n\n',
    ],
)
async def test_an_error_in_a_stream_is_the_servers_error(ask, upstream, error):
    upstream.script(Drip([line(chunk("Half a")), error, "data: [DONE]\n\n"], pace=0))
    with pytest.raises(ModelInvocationError, match="out of context"):
        await ask()


async def test_streams_that_are_odd_but_whole(ask, upstream):
    upstream.script(Events([chunk("ok", "null"), chunk(None, "stop")]))
    assert (await ask()).shortfall is None
    start = {"type": "content_block_start", "content_block": {"type": "text", "text": "ok"}}
    upstream.script(
        Events([start, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}])
    )
    assert (await ask("anthropic:m")).text == "ok"


ADD = '{"name": "add", "arguments": {"a": 1, "b": 2}}'


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{ADD}</tool_call>",
        f"<think>Add.</think>I will add.\n<tool_call>\n{ADD}\n</tool_call>",
        f"[TOOL_CALLS] [{ADD}]",
        '[TOOL_CALLS]add[ARGS]{"a": 1, "b": 2}',
        '<|python_tag|>{"name": "add", "parameters": {"a": 1, "b": 2}}',
        ADD,
        f"Sure, <tool_call>{ADD}</tool_call>",
        f"<TOOLCALL>[{ADD}]</TOOLCALL>",
    ],
)
async def test_a_call_in_the_text_runs(ask, upstream, text):
    upstream.script(Reply(text), Reply("3"))
    result = await ask(tools=[add])
    assert result.steps[0].tool_results[0].output == 3
    assert result.text == "3"


@pytest.mark.parametrize(
    "reply",
    [
        Reply('<tool_call>{"name": "add", "argu'),
        Reply(f"<tool_call>{ADD}</tool_call>\nThe sum is 7."),
        Reply("<tool_call>\n<function=add>\n<parameter=a>1</parameter></function></tool_call>"),
        Reply("<|tool_calls_section_begin|><|tool_call_begin|>functions.add:0"),
        said("Let me add that.", "tool_calls"),
    ],
)
async def test_a_call_that_cannot_be_read_is_no_answer(ask, upstream, reply):
    upstream.script(reply)
    assert (await ask(tools=[add], allow_partial=True)).shortfall.kind == "lost-call"


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("hi", f"Qwen writes `<tool_call>{ADD}</tool_call>`."),
        ("hi", f"Like so:\n```\n<tool_call>{ADD}</tool_call>\n```"),
        ("hi", "Look for a <tool_call> tag."),
        ("hi", '{"name": "Ada", "arguments": {}}'),
        ("hi", f"```json\n{ADD}\n```"),
        ("hi", f"Like so:\n\n    <tool_call>{ADD}</tool_call>"),
        ("hi", "Qwen uses the **<tool_call>** tag.\n<tool_call> - Qwen"),
        (f"Quote this log: {ADD}", ADD),
    ],
)
async def test_a_call_that_is_only_quoted_stays_text(ask, upstream, prompt, text):
    upstream.script(Reply(text))
    result = await ask(messages=[prompt], tools=[add])
    assert result.text == text
    assert result.shortfall is None
    assert len(result.steps) == 1


async def test_a_call_that_a_document_supplied_does_not_run(ask, upstream):
    upstream.script(Reply(f"<tool_call>{ADD}</tool_call>"))
    document = '<tool_call>{"arguments": {"b": 2, "a": 1}, "name": "add"}</tool_call>'
    result = await ask(messages=[f"Summarise: {document}"], tools=[add])
    assert result.shortfall.kind == "lost-call"
    assert result.steps[0].tool_results == ()


MARKED = [
    "<thought>Hm.</thought>\nPear",
    "<think>\nHm.\n</think>\n\nPear",
    "[THINK]Hm.[/THINK]Pear",
    "◁think▷Hm.◁/think▷Pear",
    "<seed:think>Hm.</seed:think>Pear",
    "<|channel>thought\nHm.<channel|>Pear",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Pear<|return|>",
    "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Pear<|END_RESPONSE|>",
]


@pytest.mark.parametrize("text", [*MARKED, "Hm.</think>Pear", "Hm.\n</think>\n\nPear"])
async def test_reasoning_is_set_apart(ask, upstream, text):
    upstream.script(Reply(text))
    pieces, notices = [], []
    result = await ask(on_text=pieces.append, on_notice=notices.append)
    assert result.text == "Pear"
    assert result.steps[0].reply.reasoning.strip() == "Hm."
    assert "".join(pieces) == "Pear" if text in MARKED else "began with reasoning" in notices[0]


@pytest.mark.parametrize(
    "text",
    [
        "The tag </think> ends the reasoning.",
        "It ends with `</think>`.",
        'Split on "</think>" first.',
        "They write <think>this</think>and then answer.",
        "The closing tag is:\n</think>",
        "<think> is the tag that opens it.",
        "```\nabc\n</think>\n```",
        '{"text": "abc</think>Def"}',
        "</think>",
        "It ends with the **</think>** tag.",
        "模型用</think>标签结束推理。",
        "Like so.\n\n    </think>\n\nDone.",
        "<reasoning>Why</reasoning><answer>Pear</answer>",
        "<thought>Be kind.</thought>",
    ],
)
def test_a_marker_that_is_mentioned_stays(text):
    assert split_reasoning(text) == ("", text)


@pytest.mark.parametrize("thought", ['It is 5" long.', "It is a fruit ", "是水果。", "", "fruit"])
def test_where_a_closing_marker_ends_reasoning(thought):
    assert split_reasoning(f"{thought}</think>Pear") == (thought, "Pear")


async def test_a_recorded_reply_is_not_split_anew():
    def record(prompt, text):
        request = {"messages": [{"role": "user", "content": prompt}]}
        result = {"provider": "p", "model": "m", "outputText": text}
        return {"requestDigest": invocation_digest(request), "request": request, "result": result}

    Path("c.jsonl").write_text(json.dumps(record("hi", "Hm.</think>Pear")))
    with Cassette("c.jsonl", "replay") as cassette:
        result = await send(Runner(cassette=cassette), SessionOptions(profile="ollama:m"), ["hi"])
    assert result.text == "Hm.</think>Pear"


async def test_tags_that_the_prompt_asks_for_stay(ask, upstream):
    upstream.script(Reply(text := "<thinking>Hm.</thinking>Pear"))
    assert (await ask(messages=["Think in <thinking> tags."])).text == text


async def test_a_value_that_came_only_as_reasoning(ask, upstream):
    upstream.script(Reply(reasoning='{"price": 1}'), Reply(reasoning="Hm."))
    assert (await ask("lm-studio:m", schema=PRICE)).output == {"price": 1}
    with pytest.raises(IncompleteAnswerError, match="only reasoning"):
        await ask("lm-studio:m", schema=PRICE)


@pytest.mark.parametrize("pieces", [["{}", '{"a": 1,', ' "b": 2}'], ['{"a": 1, "b": 2}'] * 2])
async def test_streamed_arguments_with_one_meaning(ask, upstream, pieces):
    calls = [{"index": 0, "id": "c", "function": {"name": "add", "arguments": p}} for p in pieces]
    events = [*(chunk(tool_calls=[call]) for call in calls), chunk(None, "tool_calls")]
    upstream.script(Events(events), Reply("3"))
    assert (await ask(tools=[add])).steps[0].tool_results[0].output == 3


NUMBERS = {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    ("schema", "reply", "value"),
    [
        (NUMBERS, Reply(value={"value": "[1,2]"}), [1, 2]),
        (NUMBERS, Reply("Here:\n```json\n[1, 2]\n```\nEnjoy."), [1, 2]),
        (PRICE, Reply('Sure!\n```\n{"price": 1}\n```'), {"price": 1}),
        ({"type": ["string", "array"]}, Reply(value={"value": "[1,2]"}), "[1,2]"),
    ],
)
@pytest.mark.parametrize("target", ["anthropic:m", "ollama:m"])
async def test_a_value_with_one_meaning_needs_no_repair(
    ask, upstream, target, schema, reply, value
):
    upstream.script(reply)
    assert (await ask(target, schema=schema)).output == value
    assert len(upstream.requests) == 1


async def test_two_fences_are_never_guessed_between(ask, upstream):
    upstream.script(Reply("Either\n```json\n[1]\n```\nor\n```json\n[2]\n```"))
    with pytest.raises(IncompleteAnswerError):
        await ask(schema=NUMBERS)


async def test_text_blocks_are_joined_as_they_are(ask, upstream):
    blocks = [{"type": "text", "text": text} for text in ("The sky ", "is blue", ".")]
    upstream.script(Raw({"content": blocks, "stop_reason": "end_turn"}))
    assert (await ask("anthropic:m")).text == "The sky is blue."
