"""What a reply holds besides its text: sources, media, and the provider's own tools."""

import json

import pytest

from tests.support.command import relay
from tests.support.gemini import response
from tests.support.sdk_types import assert_valid
from tests.support.terminal import Terminal
from tests.support.upstream import Events, Raw, Reply

PAGE = {"url": "https://example.org/tides", "title": "Tides"}
GEMINI = {"target": "google:gemini-2.5-flash", "profile": {"provider_options": {"stream": False}}}
RESPONSES = {"profile": {"api": "responses"}}
CLAUDE = {"target": "anthropic:m"}
USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}


def completion(envelope=(), **message):
    choice = {
        "message": {"role": "assistant", "content": "At six."} | message,
        "finish_reason": "stop",
    }
    return Raw({"choices": [choice], **dict(envelope)})


def message(*blocks, stop="end_turn", **more):
    return Raw({"content": list(blocks), "stop_reason": stop, **more})


def output(*items):
    return Raw({"status": "completed", "output": list(items)})


def said(status="completed", **more):
    part = {"type": "output_text", "text": "At six.", "annotations": [], **more}
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": status,
        "content": [part],
    }


def gemini(*parts, **candidate):
    body = response(list(parts), "STOP", usageMetadata=USAGE)
    body["candidates"][0] |= candidate
    return Raw(body)


def add(a: int) -> int:
    """Add one."""
    return a + 1


TEXT = {"type": "text", "text": "At six."}
SEARCH = {
    "type": "server_tool_use",
    "id": "srvtoolu_1",
    "name": "web_search",
    "input": {"query": "tide"},
}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [{"type": "web_search_result", "encrypted_content": "abc", **PAGE}],
}
CITED = {"type": "web_search_result_location", "cited_text": "6", "encrypted_index": "x", **PAGE}
SEARCH_ITEM = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "tide"},
}
IMAGE_ITEM = {
    "type": "image_generation_call",
    "id": "ig_1",
    "status": "completed",
    "result": "aGk=",
}
IMAGE_PART = {"inlineData": {"mimeType": "image/png", "data": "aGk="}}


@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({}, completion(annotations=[{"type": "url_citation", "url_citation": PAGE}] * 2)),
        ({}, completion({"citations": [PAGE["url"]], "search_results": [PAGE]})),
        (CLAUDE, message(SEARCH, FOUND, TEXT | {"citations": [CITED]})),
        (RESPONSES, output(SEARCH_ITEM, said(annotations=[{"type": "url_citation", **PAGE}]))),
        (
            GEMINI,
            gemini(
                {"text": "At six."},
                groundingMetadata={
                    "groundingChunks": [{"web": {"uri": PAGE["url"], "title": "Tides"}}]
                },
            ),
        ),
    ],
)
async def test_sources_are_given(ask, upstream, options, reply):
    upstream.script(reply)
    result = (await ask(**options)).to_json(structured=False)
    assert (result["outputText"], result["citations"], result["warnings"]) == (
        "At six.",
        [PAGE],
        [],
    )


@pytest.mark.parametrize(
    ("options", "reply", "name"),
    [
        ({}, completion(hologram={"data": "aGk="}), "hologram"),
        ({}, completion(content=[TEXT, {"type": "smell", "smell": "salt"}]), "smell"),
        ({}, completion(images=[{"image_url": {"url": "https://example.org/a.png"}}]), "images"),
        (CLAUDE, message(TEXT, {"type": "not_yet_invented"}), "not_yet_invented"),
        (CLAUDE, message(TEXT | {"citations": [{"type": "page_location"}]}), "page_location"),
        (RESPONSES, output({"type": "new_item"}, said()), "new_item"),
        (GEMINI, gemini({"text": "At six."}, IMAGE_PART), "images"),
    ],
)
async def test_what_is_left_over_is_named(ask, upstream, options, reply, name):
    upstream.script(reply)
    result = await ask(**options)
    assert result.text == "At six."
    assert result.warnings == [f"OUTPUT_DROPPED: relay cannot give the reply's {name}"]


async def test_members_that_are_blank_are_nothing(ask, upstream):
    blank = {"name": "", "arguments": ""}
    upstream.script(completion(function_call=blank, audio={"id": "", "expires_at": 0}))
    result = await ask()
    assert (result.text, result.warnings, result.shortfall) == ("At six.", [], None)


WROTE_FILE = {
    "type": "bash_code_execution_tool_result",
    "content": {"stdout": "", "content": [{"type": "bash_code_execution_output", "file_id": "f"}]},
}
DREW = {"type": "code_interpreter_call", "outputs": [{"type": "image", "url": "data:,"}]}


@pytest.mark.parametrize(
    ("options", "reply"),
    [
        (RESPONSES, output(IMAGE_ITEM)),
        (RESPONSES, output(DREW, said())),
        (RESPONSES, output(said(annotations=[{"type": "container_file_citation", "id": "f"}]))),
        (GEMINI, gemini(IMAGE_PART)),
        (GEMINI, gemini({"text": "At six."}, IMAGE_PART)),
        (CLAUDE, message(WROTE_FILE, TEXT)),
        ({}, completion(audio={"data": "aGk="})),
        ({}, completion(content=[TEXT, {"type": "file", "file": {"file_id": "f"}}])),
    ],
)
async def test_a_generated_file_falls_short_unless_allowed(ask, upstream, options, reply):
    upstream.script(reply)
    assert (await ask(**options)).shortfall.kind == "lost-file"
    allowed = await ask(**options, allow_partial=True)
    assert allowed.shortfall is None
    assert allowed.warnings[0].startswith("OUTPUT_DROPPED")


async def test_a_file_that_is_only_cited_is_no_loss(ask, upstream):
    upstream.script(output(said(annotations=[{"type": "file_citation", "file_id": "f"}])))
    assert (await ask(**RESPONSES)).shortfall is None
    upstream.script(completion(annotations=[{"type": "file", "file": {"name": "sent.pdf"}}]))
    assert (await ask()).shortfall is None


@pytest.mark.parametrize(
    ("items", "kind"),
    [
        ([said("in_progress")], "cut"),
        ([said(), SEARCH_ITEM | {"status": "in_progress"}], "cut"),
        ([said(), {"type": "mcp_approval_request", "id": "a", "name": "drop"}], "lost-call"),
        (
            [said(), {"type": "local_shell_call", "call_id": "c", "status": "completed"}],
            "lost-call",
        ),
        ([SEARCH_ITEM], "empty"),
    ],
)
async def test_a_completed_response_that_is_not_done_falls_short(ask, upstream, items, kind):
    upstream.script(output(*items))
    assert (await ask(**RESPONSES)).shortfall.kind == kind


async def test_claudes_own_tools_go_back(ask, upstream):
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)

    call = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1}}
    summary = {"type": "compaction", "content": "We spoke of tides."}
    pieces = ({"type": "input_json_delta", "partial_json": p} for p in ('{"query"', ':"tide"}'))
    end = {"stop_reason": "tool_use", "container": {"id": "box_1"}}
    events = [
        *block(0, summary | {"content": None}, summary | {"type": "compaction_delta"}),
        *block(1, SEARCH | {"input": {}}, *pieces),
        *block(2, FOUND),
        *block(3, TEXT, {"type": "citations_delta", "citation": CITED}),
        *block(4, call),
        {"type": "message_delta", "delta": end},
    ]
    upstream.script(Events(events), Reply("Two."))
    result = await ask(**CLAUDE, tools=[add])
    body = upstream.requests[1].body
    assert body["messages"][1]["content"] == [
        summary,
        SEARCH,
        FOUND,
        TEXT | {"citations": [CITED]},
        call,
    ]
    assert body["container"] == "box_1"
    assert [citation.url for citation in result.citations] == [PAGE["url"]]


async def test_openais_own_tools_go_back(ask, upstream):
    call = {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a":1}'}
    upstream.script(output(SEARCH_ITEM, call), Reply("Two."))
    await ask(**RESPONSES, tools=[add])
    assert upstream.requests[1].body["input"][1:3] == [SEARCH_ITEM, call]
    assert_valid(upstream.requests[1])


async def test_geminis_own_tools_go_back(ask, upstream):
    tool = {"toolType": "GOOGLE_SEARCH_WEB", "id": "s1"}
    own = [
        {"toolCall": tool | {"args": {"queries": ["tide"]}}, "thoughtSignature": "YQ=="},
        {"toolResponse": tool | {"response": {"found": "six"}}, "thoughtSignature": "Yg=="},
    ]
    call = {"functionCall": {"name": "add", "args": {"a": 1}}, "thoughtSignature": "Yw=="}
    upstream.script(gemini(*own, call), Reply("Two."))
    await ask("google:gemini-3-flash-preview", profile=GEMINI["profile"], tools=[add])
    parts = upstream.requests[1].body["contents"][1]["parts"]
    assert [part for part in parts if part in own] == own
    assert "Yw==" in json.dumps(parts)


@pytest.mark.parametrize(
    "thought",
    [
        {"content": None, "reasoning": "Hm."},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
async def test_reasoning_goes_back_with_its_call_as_it_came(ask, upstream, thought):
    calls = [{"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}]
    upstream.script(completion(tool_calls=calls, **thought), Reply("Two."))
    await ask(tools=[add])
    assert upstream.requests[1].body["messages"][1] == {
        "role": "assistant",
        "tool_calls": calls,
        **thought,
    }


def test_a_terminal_shows_sources_and_a_recording_keeps_them(upstream):
    upstream.script(completion(annotations=[{"url_citation": PAGE | {"title": "Tides\x1b[2J"}}]))
    command = ("run", "ask", "hi", "-m", "openai:m", "--base-url", upstream.url)
    with Terminal(*command, "--record", "c.jsonl") as terminal:
        assert terminal.exit_code() == 0
        assert terminal.text.startswith("At six.\n[1] Tides")
        assert PAGE["url"] in terminal.text
    assert PAGE["url"] not in relay(*command, "--replay", "c.jsonl").stderr
    replayed = json.loads(relay(*command, "--replay", "c.jsonl", "--json").stdout)
    assert replayed["citations"][0]["url"] == PAGE["url"]
