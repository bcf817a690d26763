import json
import shutil
import sys
from pathlib import Path

import pytest

from relaycli import read_records
from tests.support.command import DATA, ROOT, is_running, relay, steady, tool_runs, wait_until
from tests.support.terminal import Terminal
from tests.support.upstream import Failure, Hang, Reply

CHATS = Path(".local/share/relay/chats")


def chat(*lines, flags=(), **settings):
    return relay("chat", "--yes", *flags, stdin="".join(f"{line}\n" for line in lines), **settings)


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def test_a_script_takes_one_turn_a_line(server):
    assert chat("one", "", "/etc/hosts is what").stdout == "ONE\n/ETC/HOSTS IS WHAT\n"
    assert contents(server.requests[1]) == ["one", "ONE", "/etc/hosts is what"]


def test_a_script_ends_at_a_failure_with_its_code(server):
    server.script(Reply("cut", stop="length"), Reply("fine"), Failure(401))
    assert chat("one", "two", exits=5).stdout == "cut\nfine\n"
    chat("one", "two", exits=3)
    assert len(server.requests) == 3


def test_slash_commands(server, snapshot):
    Path("notes.txt").write_text("noted")
    done = chat(
        *("/help", "/system Be brief.", "one", "two", "/undo", "/file notes.txt", "three"),
        *("/model main:big", "/tools add", "/retry", "/usage", "/clear", "four", "/exit", "five"),
    )
    assert steady(done.stderr) == snapshot
    history = ["Be brief.", "one", "ONE", "--- notes.txt ---\nnoted\n\nthree"]
    assert [contents(r) for r in server.requests[2:]] == [history, history, ["Be brief.", "four"]]
    assert server.requests[3].body["model"] == "big"
    assert server.requests[3].tool_names == ["add"]
    assert "Did you mean '/retry'" in chat("/rety", exits=2).stderr


def test_retry_gets_a_new_answer_and_replay_repeats_the_last(server):
    server.script(Reply("first"), Reply("second"))
    assert chat("hi", "/retry", flags=["--cassette", "c.jsonl"]).stdout == "first\nsecond\n"
    replayed = chat("hi", "/retry", "/retry", flags=["--replay", "c.jsonl"])
    assert replayed.stdout == "first\nsecond\nsecond\n"


def test_a_chat_comes_back_with_history_target_and_tools(server, configure):
    configure({"provider": "deepseek"})
    server.script(Reply("one", reasoning="mine"), Reply("two"))
    chat("hi", flags=["--session", "work", "-m", "main:big", "--tool", "add", "--system", "S"])
    chat("again", "/save c.jsonl", flags=["--continue"])
    request = server.requests[1]
    assert contents(request) == ["S", "hi", "one", "again"]
    assert request.body["model"] == "big"
    assert request.tool_names == ["add"]
    assert request.body["messages"][2]["reasoning_content"] == "mine"
    flags = ["-m", "main:big", "--tool", "add", "--system", "S", "--replay", "c.jsonl"]
    assert chat("hi", "again", flags=flags).stdout == "one\ntwo\n"
    for path in (Path.home() / CHATS).rglob("*"):
        assert not path.stat().st_mode & 0o077


def test_sessions_are_listed_shown_and_removed(server, snapshot):
    shutil.copytree(DATA / "stored/chat-v1", Path.home() / CHATS / "old")
    assert json.loads(relay("sessions", "--json").stdout)["turns"] == 1
    assert relay("sessions", "show", "old").stdout == snapshot
    assert "another server" in chat("more", flags=["--session", "old"], exits=2).stderr
    chat("more", flags=["--session", "old", "-m", "main"])
    assert server.requests[0].body["messages"][3]["role"] == "tool"
    relay("sessions", "rm", "../..", exits=2)
    relay("sessions", "remove", "old")
    assert not list((Path.home() / CHATS).iterdir())
    assert "no saved chat" in chat(flags=["-c"], exits=2).stderr


def test_a_saved_chat_grows_with_its_text_and_gives_back_every_call(server):
    turns = [f"{number} {'word ' * 400}" for number in range(30)]
    chat(*turns[:20], "/undo", "/retry", "/tools add", flags=["--session", "long"])
    log = Path.home() / CHATS / "long/calls-v2.jsonl"
    with log.open("a") as killed:
        killed.write('{"schemaVersion":1,"kind":"packed-call","new":[{"role":"user"},')
    chat("/system New.", *turns[20:], "/clear", turns[0], "/save c.jsonl", flags=["--continue"])
    assert log.stat().st_size < 4 * len("".join(turns))
    saved = [record.request.to_json()["messages"] for record in read_records("c.jsonl")]
    assert [[message["content"] for message in messages] for messages in saved] == [
        contents(request) for request in server.requests
    ]


def test_repeated_messages_do_not_make_a_saved_call_longer(server):
    chat(*["Yes"] * 40, "/save c.jsonl", flags=["--session", "same"])
    sizes = list(map(len, (Path.home() / CHATS / "same/calls-v2.jsonl").read_text().splitlines()))
    assert sizes[-1] < sizes[1] + 20
    assert [len(r.request.messages) for r in read_records("c.jsonl")] == list(range(1, 80, 2))


@pytest.mark.parametrize("sample", ["chat-v1", "chat-v1-calls-v2"])
def test_a_stored_chat_keeps_its_calls(server, sample):
    folder = shutil.copytree(DATA / "stored" / sample, Path.home() / CHATS / "old")
    [log] = folder.glob("calls*")
    before = log.read_bytes()
    chat("more", "/save c.jsonl", flags=["--session", "old", "-m", "main"])
    answers = [record.result.output_text for record in read_records("c.jsonl")]
    assert answers == ["", "It is 5.", "MORE"]
    assert log.read_bytes().startswith(before)


def test_the_oldest_turns_are_trimmed_whole(server, configure):
    configure({"context_window_tokens": 1000})
    server.script(
        lambda r: Reply("ok") if r.prompt == "3" else Reply(calls=[("add", {"a": 1, "b": 2})])
    )
    done = chat(*(f"{n} " + "x" * 600 for n in range(5)), flags=["--tool", "add"])
    assert "Trimmed the 1 oldest turn" in done.stderr
    roles = [message["role"] for message in server.requests[-1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "tool"]


def two_turns(*flags):
    with Terminal("chat", "--tool", "maths", "--yes", *flags) as terminal:
        terminal.say("six sevens")
        terminal.say("and twice that")
        terminal.say("/exit")
        assert terminal.exit_code() == 0
        return steady(terminal.text.replace(" · replayed", "")).partition("/exit")[0]


def test_a_chat_with_a_real_mcp_server_replays_to_the_same_screen(server, configure):
    program = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
    configure(mcp_servers={"maths": {"command": program}})

    def report(request):
        return Reply(f"It is **{request.prompt}**.")

    server.script(
        *(Reply("Let me see.", calls=[("multiply", {"a": 6, "b": 7})]), report),
        *(Reply(calls=[("multiply", {"a": 42, "b": 2})]), report),
    )
    live = two_turns("--record", "c.jsonl")
    assert "← multiply 42\nIt is 42." in live
    assert "It is 84." in live
    server.stop()
    Path("mcp.pid").unlink()
    assert two_turns("--replay", "c.jsonl") == live
    assert tool_runs() == 2
    assert not Path("mcp.pid").exists()


def test_ctrl_c_cancels_the_turn_and_not_the_chat(server, configure):
    configure(add={"command": ["sh", "-c", "sleep 99 & echo $! > pid; wait"]})
    server.script(Hang(), Reply(calls=[("add", {"a": 1, "b": 2})]), Failure(500), Reply("alive"))
    with Terminal("chat", "--tool", "add", "--yes") as terminal:
        terminal.say("during a reply")
        wait_until(lambda: server.requests)
        terminal.press("\x03")
        terminal.say("during a tool")
        grandchild = wait_until(lambda: Path("pid").exists() and Path("pid").read_text().strip())
        terminal.press("\x03")
        terminal.say("failing")
        terminal.say("/retry")
        terminal.wait_for("alive")
        wait_until(lambda: not is_running(grandchild))
    sent = contents(server.requests[-1])
    assert sent[0] == "during a reply\n\nduring a tool"
    assert "interrupted" in sent[2]
    assert sent[3:] == ["failing"]


def test_ctrl_c_in_a_stream_leaves_each_line_once(server):
    server.script(Reply("Once, and the rest never comes", pace=3600))
    with Terminal("chat") as terminal:
        terminal.say("hi")
        terminal.wait_for("Once,")
        terminal.press("\x03")
        terminal.wait_for("Cancelled")
        assert terminal.text.count("Once,") == 1


def test_editing_paste_history_and_completion(server, configure):
    configure({"context_window_tokens": 1000})
    with Terminal("chat") as terminal:
        terminal.say("\x1b[200~pasted\nlines\x1b[201~")
        terminal.say("one\\\rtwo\x1b\rthree")
        terminal.say("\x1b[A")
        terminal.wait_for("300 → 21 tokens · 11% of context")
        terminal.press("/us")
        terminal.wait_for("Show tokens and cost")
        terminal.press("\t\r")
        terminal.wait_for("3 turns · 3 calls")
        terminal.say("/exit")
        assert terminal.exit_code() == 0
    assert [request.prompt for request in server.requests] == [
        "pasted\nlines",
        *["one\ntwo\nthree"] * 2,
    ]


def test_a_password_in_the_base_url_is_not_saved(server):
    chat("hi", flags=["--session", "s", "--base-url", server.url.replace("//", "//me:hunter2@")])
    assert "hunter2" not in relay("sessions", "show", "s", "--json").stdout
