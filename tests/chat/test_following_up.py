"""`--continue`, after a run or a chat."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image

from tests.support.command import json_lines, relay, start_relay
from tests.support.upstream import Failure, Reply

DATA_FOLDER = ".local/share/relay"


@pytest.fixture(autouse=True)
def history(monkeypatch):
    monkeypatch.setenv("RELAY_HISTORY", "text")


def contents(request):
    return [message["content"] for message in request.body["messages"]]


def files_with(text):
    files = (path for path in Path.home().rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_a_run_is_followed_up_with_its_model_and_system_prompt(server):
    relay(
        "run", "translate", "one", "--var", "language=Danish", "-m", "main:big", "--option", "a=1"
    )
    done = relay("-c", "two", stdin="piped")
    assert done.stdout == "TWO\n\nPIPED\n"
    assert "Following up on: one" in done.stderr
    relay("chat", "-c", "three", stdin="four\n")
    relay("run", "-c", "five")
    system, *said = contents(server.requests[-1])
    assert "Danish" in system
    assert said[::2] == ["one", "two\n\npiped", "three", "four", "five"]
    assert {(each.body["model"], each.body["a"]) for each in server.requests} == {("big", 1)}
    assert len(json_lines(relay("sessions", "--json").stdout)) == 1


def test_the_latest_of_either_kind_is_continued(server):
    assert "no saved chat or run" in relay("-c", "x", exits=2).stderr
    relay("chat", "a chat")
    relay("a run")
    relay("chat", "-c", "x")
    relay("another run")
    relay("chat", "another chat")
    relay("-c", "x")
    assert contents(server.requests[2])[0] == "a run"
    assert contents(server.requests[5])[0] == "another chat"


def test_a_follow_up_takes_a_runs_options(server):
    relay("a b")
    preview = json.loads(relay("-c", "dry", "--dry-run").stdout)
    assert [each["content"] for each in preview["request"]["messages"]] == ["a b", "A B", "dry"]
    server.script(Failure(500), Reply(value={"n": 1}), Reply("So:\n```\ncode\n```"), Reply("end"))
    relay("-c", "failing", exits=4)
    assert json.loads(relay("-c", "value", "--schema", "n: int").stdout) == {"n": 1}
    assert relay("-c", "code", "-x").stdout == "code\n"
    relay("-c", "last")
    assert contents(server.requests[-1])[2:] == [
        *("value", '{"n":1}', "code", "So:\n```\ncode\n```", "last")
    ]
    assert "needs a price" in relay("-c", "x", "--max-cost", "1", exits=2).stderr
    for refused in (["summarise", "x"], ["x", "--each", "rows.csv"], ["x", "--split", "9"]):
        assert "--continue" in relay("run", "-c", *refused, exits=2).stderr


def test_a_run_of_steps_and_a_runs_image_are_followed_up(server):
    Path("steps.yaml").write_text("steps: [{name: one, recipe: ask}]")
    relay("run", "steps.yaml", "first")
    relay("-c", "more")
    assert contents(server.requests[-1]) == ["input: first", '{"one":"FIRST"}', "more"]
    Image.new("RGB", (40, 40)).save("a.png")
    relay("a b", "-f", "a.png")
    Path("a.png").unlink()
    relay("-c", "more")
    assert contents(server.requests[-1])[0] == contents(server.requests[-2])[0]


@pytest.mark.parametrize("setting", ["spend", "off"])
def test_a_run_is_kept_only_while_the_history_is_text(server, monkeypatch, setting):
    monkeypatch.setenv("RELAY_HISTORY", setting)
    relay("private words")
    assert not files_with("private")
    assert "history is 'text'" in relay("-c", "x", exits=2).stderr


def test_only_the_latest_run_is_kept_and_clearing_the_log_deletes_it(server):
    for process in [start_relay(f"at once {number}") for number in range(3)]:
        process.communicate()
        assert process.returncode == 0
    relay("private words")
    assert len(os.listdir(Path.home() / DATA_FOLDER / "last-run")) == 1  # noqa: PTH208
    relay("log", "--clear")
    assert not files_with("private")


def test_what_the_user_masks_is_sealed_in_a_kept_run(server, configure):
    configure(mask=["email"])
    server.script(Reply("Done."))
    relay("write to ada@example.org")
    assert not files_with("ada@example.org")
    relay("-c", "again")
    assert contents(server.requests[-1])[0] == "write to ada@example.org"
