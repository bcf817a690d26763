"""Reviewing recordings: `cassette diff` by step and on folders, and `replay --html`."""

import re
from pathlib import Path

import pytest

from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelMessage
from relaycli.review.conversations import Conversations
from tests.support.command import json_lines, relay
from tests.support.upstream import Reply

HOSTILE = "<script>alert(1)</script> ``` @everyone \x1b[2J"


@pytest.fixture
def record(upstream):
    def record(path, *texts, system="Be polite.", flags=()):
        Path(path).parent.mkdir(exist_ok=True)
        Path("r.yaml").write_text(f"system: {system}\nprompt: '{{{{ input }}}}'")
        model = "-m", "openai-compatible:m", "--base-url", upstream.url
        for text in texts:
            relay("run", "r.yaml", text, *model, "--record", path, "--no-stdin", *flags)

    return record


def total(*arguments, exits=1):
    return json_lines(relay("cassette", "diff", *arguments, "--json", exits=exits).stdout)[-1]


def test_calls_are_paired_by_what_they_ask_whatever_their_order(record, upstream):
    upstream.script(lambda request: Reply(request.prompt.split()[-1]))
    record("old.jsonl", "Capital of France", "Capital of Spain")
    flags = "--temperature", "0.5"
    record("new.jsonl", "Main city of Spain", "Main city of France", system="Be curt.", flags=flags)
    assert total("old.jsonl", "new.jsonl")["calls"] == 0
    paired = total("old.jsonl", "new.jsonl", "--by-step", exits=0)
    assert paired["verdicts"]["same"] == 2
    assert [(each["old"], each["new"]) for each in paired["promptEdits"]] == [
        ("polite", "curt"),
        ("Capital", "Main city"),
        ("", "temperature 0.5"),
    ]


def test_folders(record, upstream, snapshot):
    record("old/a.jsonl", "One")
    record("old/gone.jsonl", "Two")
    upstream.script(Reply(HOSTILE))
    record("new/a.jsonl", "One", system="Be curt.")
    record("new/b.jsonl", "Three")
    Path("new/rows.jsonl").write_text('{"input": "no cassette"}\n')
    assert (total("old", "new")["added"], total("old", "new")["removed"]) == (1, 1)
    assert relay("cassette", "diff", "old", "new", "--html", "a.html", exits=1).stdout == snapshot
    assert relay("cassette", "diff", "old", "new", "--markdown", exits=1).stdout == snapshot
    relay("replay", "new", "--html", "b.html")
    for page in ("a.html", "b.html"):
        assert "&lt;script&gt;" in Path(page).read_text()
        assert not re.search("<script|\x1b", Path(page).read_text())
    assert len(json_lines(relay("cassette", "stats", "new", "--json").stdout)) == 2
    assert relay("cassette", "prune", "new").stderr.count("kept 1 of 1") == 2


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("old", "Give OLD and NEW"),
        ("old old/a.jsonl", "is no folder"),
        ("--git HEAD old", "git: not a git repository"),
        ("old old --html old/a.jsonl", "is also an input"),
    ],
)
def test_a_mistake_is_named(record, arguments, told):
    record("old/a.jsonl", "One")
    assert told in relay("cassette", "diff", *arguments.split(), exits=2).stderr


def test_the_page_says_each_thing_once(record, upstream):
    Path("note.txt").write_text("marmalade")
    upstream.script(Reply(calls=[("read_file", {"path": "note.txt"})]), Reply("Done"))
    record("a.jsonl", "Read it", "Again", system="Mind this. " * 99, flags=("--tool", "read_file"))
    relay("replay", "a.jsonl", "--html", "a.html")
    page = Path("a.html").read_text()
    assert re.findall(r"Step (\d)", page) == ["1", "2", "1"]
    assert page.count("marmalade") == 1
    assert page.count("Mind this. " * 98) == 1


def test_conversations_that_ran_side_by_side_are_told_apart():
    conversations = Conversations()

    def place(*texts):
        roles = ("user", "assistant") * len(texts)
        messages = [ModelMessage(role=r, content=t) for r, t in zip(roles, texts, strict=False)]
        reply = ModelInvocationResult(provider="p", model="m", output_text=texts[-1] or "")
        request = ModelInvocationRequest(messages=messages[:-1])
        return conversations.place(request, reply if texts[-1] else None)

    assert [place("Hi", "A"), place("Hi", "B")] == [(0, 0), (1, 0)]
    assert place("Hi", "A", "More", "") == (0, 1)
    assert place("Hi", "B", "More", "C") == (1, 1)
    assert place("Hi", "A", "More", "D") == (0, 2)
