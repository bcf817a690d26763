"""Whole examinations: each defect is found under its own name, and no other is."""

import json
from dataclasses import replace

import pytest

from tests.conformance import flaws, sdk
from tests.conformance.examining import FORMATS, defects, examine, verdicts
from tests.conformance.model import (
    Model,
    rewriting,
    think,
    without,
)
from tests.conformance.weak import weak_model
from tests.support.upstream import Drop, Raw


@pytest.mark.parametrize("form", FORMATS)
async def test_a_sound_server_passes_strictly(upstream, form):
    upstream.script(Model())
    report = await examine(upstream, form=form)
    assert set(verdicts(report).values()) == {"pass", "unsupported"}, report["probes"]
    assert report["passed"]
    assert report["calls"] == len(upstream.requests)


@pytest.mark.parametrize("name", flaws.REPORTED)
async def test_a_defect_of_a_real_server(upstream, name):
    server, expected = flaws.REPORTED[name]
    upstream.script(server)
    report = await examine(upstream)
    assert defects(report) == expected, report["findings"]
    assert not report["passed"]
    assert len(upstream.requests) < 60
    for probe in report["probes"]:
        if probe["verdict"] in ("fail", "worked-around"):
            assert probe["fix"]
            assert probe["reproduce"].startswith(f"curl -sSN {upstream.url}/chat/completions ")
    # The official SDK must get something else from this server than from a sound one.
    flawed = list(map(sdk.outcome, report["findings"]))
    upstream.script(Model(is_paced=False))
    for finding, got in zip(report["findings"], flawed, strict=True):
        assert sdk.through_sdk(*sdk.request_of(finding)) != got


@pytest.mark.parametrize("seed", range(50))
async def test_a_weak_model_is_never_blamed_on_its_server(upstream, seed):
    upstream.script(weak_model(seed))
    # Without images, since the scripted server counts their bytes as one token.
    report = await examine(upstream, form=list(FORMATS)[seed % 3], accepts=[])
    assert report["passed"], report["findings"]
    assert len(upstream.requests) < 60


def drop(*names):
    return lambda holder: [holder.pop(name, None) for name in names]


def plain_json(request):
    return Model(before=without("stream"))(request)


SHAPE = "Fields are missing or of the wrong type"
ORDER = "A stream's events are missing or out of order"
FRAMING = "The reply is not framed as its request asked"
REFUSED = "A valid request is refused"
ODD = "A call's arguments are not one JSON object in a string"
WORKED_AROUND = [
    ("chat", "text", flaws.on_wire(drop("id")), SHAPE, "id is missing"),
    ("chat", "text", flaws.on_wire(drop("index"), "choices"), SHAPE, "choices[].index is missing"),
    ("chat", "usage", flaws.on_wire(drop("total_tokens"), "usage"), SHAPE, "usage.total_tokens"),
    ("chat", "text", flaws.respelling("completion.chunk", "completion"), SHAPE, "object is"),
    ("chat", "auto-tool", flaws.on_streamed_calls(drop("type")), SHAPE, "type is missing"),
    ("chat", "text", flaws.on_wire(drop("role"), "choices", "delta"), ORDER, "role"),
    ("chat", "text", flaws.dropping_events("[DONE]"), ORDER, "[DONE]"),
    ("chat", "text", flaws.respelling('"stop"', '"eos"'), "no stop reason", '"eos"'),
    ("chat", "text", flaws.respelling('"stop"', "null"), "no stop reason", "gives no"),
    ("chat", "text", plain_json, FRAMING, "plain JSON"),
    ("chat", "unknown-model", flaws.bare_errors, "Errors are not", "no error.message"),
    ("chat", "auto-tool", flaws.on_streamed_calls(drop("id")), "no id of their own", "no id"),
    (
        "chat",
        "parallel-calls",
        flaws.on_streamed_calls(lambda call: call.update(id="call_0")),
        "no id of their own",
        "call_0",
    ),
    (
        "chat",
        "auto-tool",
        flaws.on_streamed_calls(lambda call: call.update(index=1)),
        "wrong index",
        "call 1 of a reply has index 1",
    ),
    ("chat", "auto-tool", flaws.editing_events(flaws.repeating_call_heads), "repeats", "again"),
    ("chat", "auto-tool", flaws.writing_arguments(json.dumps), ODD, '\\"parcel'),
    ("chat", "auto-tool", flaws.writing_arguments(lambda text: text * 2), ODD, "in a stream"),
    ("chat", "empty-call", flaws.writing_arguments(lambda _: ""), ODD, "empty string"),
    ("chat", "parallel-calls", Model(before=without("parallel_tool_calls")), "turned off", "2"),
    ("chat", "text", Model(after=rewriting("<think>Hm.</think>{}".format)), "Reasoning", "<think>"),
    (
        "chat",
        "system-prompt",
        flaws.refusing('"system"', "System role not supported"),
        REFUSED,
        "role",
    ),
    ("chat", "named-tool", flaws.refusing("tool_choice", "No tool_choice"), REFUSED, "tool_choice"),
    ("chat", "named-tool", flaws.refusing('"strict"', "Extra input: strict"), REFUSED, "strict"),
    ("chat", "usage", flaws.refusing("stream_options", "No stream_options"), REFUSED, "stream_opt"),
    ("chat", "streaming", flaws.refusing('"stream"', "Streaming is unsupported"), REFUSED, "whole"),
    (
        "chat",
        "token-limit",
        flaws.refusing('"max_tokens"', "Use max_completion_tokens"),
        REFUSED,
        "sends the other",
    ),
    (
        "chat",
        "schema-enforced",
        flaws.refusing("response_format", "No response_format"),
        REFUSED,
        "as a tool",
    ),
    ("chat", "text", flaws.refusing('"messages"', "Use the Responses API"), REFUSED, "other one"),
    ("chat", "stop-sequence", flaws.refusing('"stop"', "Unsupported: 'stop'"), REFUSED, "sampling"),
    ("responses", "text", flaws.dropping_events("response.created"), ORDER, "response.created"),
    ("responses", "text", flaws.dropping_events("content_part.added"), ORDER, "content part"),
    ("responses", "auto-tool", flaws.dropping_events("item.added"), ORDER, "was not added"),
    ("responses", "text", flaws.dropping_events("text.delta"), ORDER, "do not add up"),
    ("responses", "text", flaws.on_wire(drop("annotations"), "part"), SHAPE, "part.annotations"),
    (
        "responses",
        "token-limit",
        flaws.on_wire(lambda r: r.update(status="completed", incomplete_details=None), "response"),
        "cut is reported complete",
        "completed",
    ),
    ("messages", "text", flaws.dropping_events("message_start"), ORDER, "message_start"),
    ("messages", "text", flaws.dropping_events("content_block_stop"), ORDER, "content_block_stop"),
    ("messages", "text", flaws.dropping_events("content_block_start"), ORDER, "not open"),
    (
        "messages",
        "text",
        flaws.editing_events(lambda events: [(data, None) for data, _ in events]),
        FRAMING,
        "`event:`",
    ),
    ("messages", "text", flaws.on_wire(drop("role"), "message"), SHAPE, "message.role"),
    (
        "messages",
        "auto-tool",
        flaws.respelling('reason": "tool_use"', 'reason": "end_turn"'),
        "does not say that tools were called",
        "end_turn",
    ),
]
FAILED = [
    ("chat", "text", Model(after=rewriting("{}<|im_end|>".format)), "Control tokens", "<|im_end|>"),
    ("chat", "auto-tool", flaws.writing_arguments(lambda _: ""), "are empty", "empty string"),
    ("chat", "cut-call", Model(after=flaws.closing_cut_calls), "cut call", "tool_calls"),
    (
        "chat",
        "auto-tool",
        flaws.changing_calls(lambda name, value: (f"functions.{name}:0", value)),
        "name is damaged",
        "functions.track_parcel:0",
    ),
    ("chat", "forced-tool", flaws.calls_as_text("<function=x>%s"), "as text", "<function="),
    (
        "chat",
        "unstreamed-tool",
        flaws.only_unstreamed(flaws.writing_arguments(lambda text: text[1:])),
        "broken JSON",
        "unstreamed",
    ),
    (
        "chat",
        "auto-tool",
        flaws.on_wire(drop("tool_calls"), "choices", "delta"),
        "there is none",
        "tool_calls",
    ),
    (
        "chat",
        "streaming",
        flaws.on_wire(drop("content"), "choices", "delta"),
        "reply is empty",
        "61 tokens",
    ),
    ("chat", "unstreamed", flaws.editing_events(flaws.losing_the_first_piece), "loses", "a stream"),
    ("chat", "auto-tool", flaws.refusing('"tools"', "m does not support tools"), "refused", "400"),
    ("chat", "schema-enforced", Model(before=without("response_format")), "enforced", "not JSON"),
    ("responses", "auto-tool", flaws.writing_arguments(lambda text: text[:-1]), "broken JSON", "{"),
    ("messages", "auto-tool", flaws.writing_arguments(lambda text: text[:-1]), "broken JSON", "{"),
    ("messages", "cut-call", Model(after=flaws.hiding_cut_calls), "cut call", "tool_use"),
]


@pytest.mark.parametrize(
    ("verdict", "form", "probe", "server", "title", "evidence"),
    [("worked-around", *each) for each in WORKED_AROUND] + [("fail", *each) for each in FAILED],
)
async def test_another_defect(upstream, verdict, form, probe, server, title, evidence):
    upstream.script(server)
    report = await examine(upstream, probe, form=form)
    [finding] = [each for each in report["findings"] if each["verdict"] != "pass"]
    assert title in finding["title"]
    assert evidence in finding["evidence"]
    assert finding["verdict"] == verdict
    assert not report["passed"]


@pytest.mark.parametrize(("drops", "verdict"), [(1, "pass"), (2, "fail")])
async def test_a_connection_that_was_closed_is_tried_once_more(upstream, drops, verdict):
    upstream.script(Model(), *[Drop()] * drops, Model())
    assert verdicts(await examine(upstream, "text")) == {"text": verdict}


async def test_arguments_that_a_model_leaves_out_once_are_only_off_their_schema(upstream):
    upstream.script(Model(), flaws.changing_calls(lambda name, _: (name, {})), Model())
    report = await examine(upstream, "forced-tool")
    assert defects(report) == {"A strict tool's arguments are off their schema": "worked-around"}


@pytest.mark.parametrize(
    ("server", "evidence"),
    [
        (flaws.on_wire(drop("created")), "created is missing"),
        (
            flaws.on_wire(lambda delta: delta.update(role="assistant"), "choices", "delta"),
            "5 deltas of one reply give the role",
        ),
    ],
)
async def test_what_few_clients_mind_is_only_a_note(upstream, server, evidence):
    upstream.script(server)
    report = await examine(upstream, "text", "wire-format")
    assert report["passed"]
    assert [finding["evidence"] for finding in report["findings"]] == [evidence]


async def test_a_body_that_is_no_reply_is_explained_beside_the_contract(upstream):
    upstream.script(Raw("<html>Welcome</html>", "text/html"))
    report = await examine(upstream)
    assert defects(report) == {"The reply is not JSON in UTF-8": "fail"}
    assert report["suggestedProfile"] is None


async def test_a_defect_that_shows_after_its_probe_has_run_is_still_reported(upstream):
    leaking = Model(after=rewriting("{}<|eot_id|>".format))
    upstream.script(flaws.only_unstreamed(leaking))
    assert verdicts(await examine(upstream, "text", "unstreamed"))["text"] == "fail"


async def test_a_grammar_that_hides_the_descriptions(upstream):
    def hiding(body, answer):
        if "fits this schema" in json.dumps(body):
            return think(body, answer)
        return replace(think(body, answer), value={"code_word": "hello"})

    upstream.script(Model(think=hiding))
    report = await examine(upstream, "schema-descriptions")
    assert defects(report) == {"The model is not shown the schema": "worked-around"}


@pytest.mark.parametrize(
    ("name", "probes", "settings"),
    [
        (
            "no usage in a stream",
            ["usage", "unstreamed-tool"],
            {"provider_options": {"stream": False}},
        ),
        ("the prompt is cut", ["long-prompt"], {"context_window_tokens": 2048}),
        (
            "max_tokens is ignored",
            ["token-limit", "other-token-limit"],
            {"provider_options": {"max_completion_tokens": 4096}},
        ),
        ("arguments are broken JSON", ["forced-tool", "unstreamed-tool"], {}),
    ],
)
async def test_the_profile_suits_what_was_measured(upstream, name, probes, settings):
    upstream.script(flaws.REPORTED[name][0])
    report = await examine(upstream, *probes)
    given = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    assert report["suggestedProfile"] == given | settings


@pytest.mark.parametrize(
    ("settings", "window"),
    [({}, None), ({"api": "chat"}, 2048), ({"context_window_tokens": 9000}, 9000)],
)
async def test_ollama_gets_the_window_of_v1_only_if_relay_uses_v1(upstream, settings, window):
    upstream.script(flaws.REPORTED["the prompt is cut"][0])
    report = await examine(upstream, "long-prompt", provider="ollama", **settings)
    assert verdicts(report) == {"long-prompt": "fail"}
    assert report["suggestedProfile"].get("context_window_tokens") == window


async def test_the_suggested_profile_cures_a_defect_of_streams(upstream):
    upstream.script(flaws.REPORTED["arguments are empty"][0])
    report = await examine(upstream, "forced-tool", "unstreamed-tool")
    assert "turn streaming off" in report["findings"][0]["fix"]
    assert (await examine(upstream, **report["suggestedProfile"]))["passed"]


async def test_a_fix_names_the_options_of_a_server_that_is_recognised(upstream):
    marked = flaws.on_wire(lambda chunk: chunk.update(system_fingerprint="fp_ollama"))
    upstream.script(replace(marked, before=flaws.keeping_the_end))
    report = await examine(upstream, "long-prompt")
    assert "OLLAMA_CONTEXT_LENGTH" in report["probes"][0]["fix"]
