"""Unanswered messages, long chats, and getting text in and out of a chat."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from tests.support.command import DATA, json_lines, relay, wait_until
from tests.support.terminal import Terminal
from tests.support.upstream import Failure, Hang, Reply


def chat(*lines, flags=(), **settings):
    return relay("chat", *flags, stdin="".join(f"{line}\n" for line in lines), **settings)


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def script(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return str(Path(name).absolute())


def with_window(characters, said):
    def model(request):
        if len(json.dumps(request.body["messages"])) > characters:
            return Failure(400, said, error={"code": "context_length_exceeded"})
        return Reply("Noted.")

    return model


def test_a_cancelled_or_failed_message_stays_with_its_file(server):
    Path("plan.txt").write_text("the plan")
    server.script(Hang(), Failure(500), Reply("Done."))
    with Terminal("chat", "Review this", "-f", "plan.txt") as terminal:
        wait_until(lambda: server.requests)
        terminal.press("\x03")
        terminal.say("Only the risks")
        terminal.wait_for("Your message stays", times=2)
    chat("Only the risks", flags=["-c"])
    message = "--- plan.txt ---\nthe plan\n\nReview this\n\nOnly the risks"
    assert contents(server.requests[2]) == [message]


def test_undo_drops_only_the_unanswered_message(server):
    server.script(Reply("A"), Failure(500), Reply("C"))
    chat("a", "b", exits=4)
    chat("/undo", "c", flags=["-c"])
    assert contents(server.requests[-1]) == ["a", "A", "c"]


@pytest.mark.parametrize(
    "said", ["maximum context length is 1000 tokens", "maximum context length is 9000", "No."]
)
def test_a_chat_learns_its_window_and_still_replays(server, said):
    server.script(with_window(4000, said))
    turns = [f"{number} {'word ' * 150}" for number in range(12)]
    done = chat(*turns[:8], flags=["--record", "c.jsonl", "--system", "S"])
    assert "Trimmed the" in done.stderr
    assert len(server.requests) == 8 + 1
    chat(*turns[8:], flags=["-c"])
    assert len(server.requests) == 12 + 1
    assert contents(server.requests[-1])[0] == "S"
    assert contents(server.requests[-1])[-3:] == [turns[10], "Noted.", turns[11]]
    assert chat(*turns[:8], flags=["--replay", "c.jsonl", "--system", "S"]).stdout == done.stdout


def test_one_huge_message_teaches_no_window(server):
    server.script(with_window(4000, "No."))
    assert "too long even alone" in chat("a", "b", "x" * 5000, exits=5).stderr
    chat("/undo", "c", flags=["-c"])
    assert contents(server.requests[-1])[::2] == ["a", "b", "c"]


def test_compact_sends_a_summary_and_keeps_the_turns(server):
    server.script(Reply("A"), Reply("B"), Reply("C"), Reply("the gist"), Reply("D"))
    chat("alpha", "beta", "gamma", "/compact")
    assert "alpha" in server.requests[3].prompt
    assert "gamma" not in server.requests[3].prompt
    chat("delta", "/save all.md", "/undo", "/undo", "epsilon", "/undo", "/retry", flags=["-c"])
    delta, epsilon, retried = map(contents, server.requests[4:])
    assert delta[0].endswith("the gist")
    assert delta[2:] == ["gamma", "C", "delta"]
    assert epsilon == [*delta[:2], "epsilon"]
    assert retried == ["alpha", "A", "beta"]
    assert "alpha" in Path("all.md").read_text()


def test_a_chat_that_is_past_the_window_is_summarised_in_parts(server):
    server.script(with_window(4000, "No."))
    chat(*(f"turn-{number} {'word ' * 150}" for number in range(10)))
    server.requests.clear()
    chat("/compact", flags=["-c"])
    summarised = "".join(request.prompt for request in server.requests)
    assert all(f"turn-{number}" in summarised for number in range(9))
    assert "Summary of the start" in server.requests[-1].prompt


def test_a_summary_that_is_cut_replaces_nothing(server):
    server.script(Reply("A"), Reply("B"), Reply("the gi", stop="length"), Reply("C"))
    chat("a", "b", "/compact", exits=5)
    chat("c", flags=["-c"])
    assert contents(server.requests[-1]) == ["a", "A", "b", "B", "c"]


def test_a_stored_chat_keeps_its_summary(server):
    shutil.copytree(DATA / "stored/chat-v1-summary", Path.home() / ".local/share/relay/chats/old")
    chat("more", flags=["--session", "old", "-m", "main"])
    summary, _, *rest = contents(server.requests[0])
    assert summary.endswith("The user greeted me.")
    assert rest == ["What is 2 + 3?", "It is 5.", "more"]


def test_edit_changes_the_last_message(server):
    editor = script("my editor", 'sed -i "s/$1/new/" "$2"')
    chat("one", "an old one", "/edit", "/edit", "three", env={"EDITOR": f"'{editor}' old"})
    assert contents(server.requests[-1]) == ["one", "ONE", "an new one", "AN NEW ONE", "three"]
    assert len(server.requests) == 4
    assert (
        "nothing was changed"
        in chat("/edit", flags=["-c"], env={"EDITOR": "false"}, exits=2).stderr
    )


def test_copy_gives_the_answer_or_its_code_exactly(server, monkeypatch):
    answer = "**So**:\n```make\na:\n\tb\n```"
    server.script(Reply(answer))
    script("bin/xclip", "/bin/cat >> copied")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    chat("one", "/copy", "/copy code")
    assert Path("copied").read_text() == answer + "a:\n\tb\n"
    Path("bin/xclip").unlink()
    with Terminal("chat", "-c") as terminal:
        terminal.say("/copy")
        terminal.wait_for("clipboard")
    assert b"\x1b]52;c;" + base64.b64encode(answer.encode()) + b"\a" in terminal.raw


def test_save_as_markdown(server, snapshot):
    Path("docs").mkdir()
    Path("docs/a.py").write_text("```\n# a*b*c")
    server.script(
        Reply(calls=[("add", {"a": 1, "b": 2})]), Reply("**3**\n```\nopen"), Reply("Bye.")
    )
    lines = "/file docs", "Add", "/save c.md", "Use key-0123456789abcdef", "/save c.md"
    flags = ["--session", "s", "--tool", "add", "--yes", "--system", "Be brief."]
    chat(*lines, flags=flags, env={"MY_API_KEY": "key-0123456789abcdef"})
    assert Path("c.md").read_text() == snapshot


@pytest.mark.parametrize("name", ["notes.md", "draft.json", "notes"])
def test_save_destroys_no_file(server, name):
    Path(name).write_text('{"mine": 1, "unfinished":')
    assert "left as it is" in chat("hi", f"/save {name}", exits=2).stderr
    assert Path(name).read_text() == '{"mine": 1, "unfinished":'


@pytest.mark.parametrize(
    ("typed", "reason"),
    [("n Use B", " They said: Use B"), ("no need", " They said: no need"), ("No", "")],
)
def test_the_reason_for_a_refusal_reaches_the_model(server, typed, reason):
    server.script(Reply(calls=[("add", {"a": 1, "b": 2})]), Reply("Fine."))
    with Terminal("chat", "Add them", "--tool", "add") as terminal:
        terminal.wait_for("say why not")
        terminal.press(f"{typed}\r")
        terminal.wait_for("Fine.")
    assert server.requests[1].prompt.endswith(f"The user did not allow this call.{reason}")
    assert not Path("runs.log").exists()


def test_the_log_finds_any_turn_of_a_chat_that_is_still_open(server, monkeypatch):
    monkeypatch.setenv("RELAY_HISTORY", "text")
    chat("x" * 40_000, "the harbour", flags=["--session", "long"])
    server.script(Reply("A lighthouse."))
    with Terminal("chat", "What is it?", "--session", "open") as terminal:
        terminal.wait_for("tokens")
        for word, name in (("harbour", "long"), ("lighthouse", "open")):
            [entry] = json_lines(relay("log", "--search", word, "--json").stdout)
            assert f"relay chat --session {name}" in relay("log", entry["id"]).stdout
