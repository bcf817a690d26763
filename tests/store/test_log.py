"""`relay log`: what is kept of a run, and how it is found again."""

import json
import shutil
import sqlite3
import stat
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import anyio
import pytest

from relaycli import Project
from relaycli.store.log import log_path
from relaycli.store.log_text import MAX_LENGTH
from tests.support.command import DATA, RELAY, json_lines, relay, start_relay, wait_until
from tests.support.upstream import Failure, Hang, Reply

A_DOLLAR_A_CALL = {"costs": {"input_per_1m": 10_000, "output_per_1m": 0}}
DAY = 24 * 3600


@pytest.fixture(autouse=True)
def priced(server, configure, monkeypatch):
    monkeypatch.delenv("RELAY_HISTORY")
    configure(A_DOLLAR_A_CALL)


def logged(*flags):
    return json_lines(relay("log", "--json", *flags).stdout)


def inputs(*flags):
    return [entry["input"] for entry in logged(*flags)]


def all_bytes():
    return b"".join(path.read_bytes() for path in log_path().parent.iterdir())


def change_log(statement):
    with closing(sqlite3.connect(log_path())) as db:
        db.executescript(statement)


def own_file(text):
    path = Path.home() / ".config/relay/relay.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_run_leaves_one_entry():
    relay("run", "ask", "first", stdin="second")
    [entry] = logged()
    started = datetime.fromisoformat(entry.pop("startedAt"))
    assert abs((datetime.now(UTC) - started).total_seconds()) < 600
    assert entry == {
        "id": 1,
        "command": "run",
        "recipe": "ask",
        "models": ["openai-compatible:m"],
        "exit": 0,
        "calls": 1,
        "usage": {
            "inputTokens": 100,
            "outputTokens": 7,
            "totalTokens": 107,
            "costUsd": 1,
            "costIsEstimate": False,
            "unpricedCalls": 0,
        },
        "input": "first\n\nsecond",
        "outputText": "FIRST\n\nSECOND",
    }


def test_a_released_log_for_people(snapshot):
    log_path().parent.mkdir(parents=True)
    shutil.copy(DATA / "stored/log-v1.sqlite3", log_path())
    commands = [[], ["1"], ["2"], ["--search", "harbour"], ["--by", "model"], ["--by", "recipe"]]
    shown = [relay("log", *flags, env={"TZ": "UTC"}).stdout for flags in commands]
    assert "\n".join(shown) == snapshot
    relay("run", "ask", "one more")
    assert [entry["id"] for entry in logged()] == [4, 3, 2, 1]


def test_the_first_run_that_keeps_text_says_so_once():
    assert "relay log" not in relay("run", "ask", "a", env={"RELAY_HISTORY": "spend"}).stderr
    assert "relay log" in relay("run", "ask", "b").stderr
    assert "relay log" not in relay("run", "ask", "c").stderr


def test_what_makes_no_live_call_leaves_no_entry():
    relay("run", "ask", "hi", "--dry-run")
    relay("run", "missing", exits=2)
    assert not log_path().exists()
    relay("run", "ask", "hi", "--record", "calls.jsonl")
    relay("run", "ask", "hi", "--replay", "calls.jsonl")
    relay("run", "ask", "hi", "--cassette", "calls.jsonl")
    assert len(logged()) == 1


def test_a_batch_is_one_entry_without_its_cached_rows():
    relay("run", "ask", "--each", "-", stdin="a\nb\n")
    relay("run", "ask", "--each", "-", stdin="a\nb\nc\n")
    assert [entry["calls"] for entry in logged()] == [1, 2]
    assert "input" not in logged()[0]


@pytest.mark.parametrize(
    ("step", "code", "calls"), [(Failure(401), 3, 0), (Reply("half", stop="length"), 5, 1)]
)
def test_a_run_that_fails_is_logged(server, step, code, calls):
    server.script(step)
    relay("run", "ask", "hi", exits=code)
    [entry] = logged()
    assert entry["exit"] == code
    assert entry["usage"]["costUsd"] == calls


def test_a_run_that_is_killed_is_logged(server):
    server.script(Hang())
    with start_relay("run", "ask", "hi") as run:
        wait_until(lambda: server.requests)
        run.kill()
    [entry] = logged()
    assert entry["exit"] is None
    assert entry["input"] == "hi"
    assert "running, or killed" in relay("log", "last").stdout


def test_every_command_that_calls_a_model_is_logged(server):
    relay("chat", stdin="a\nb\n")
    relay("run", "ask", "hi", "--record", "calls.jsonl")
    relay("replay", "calls.jsonl", "--against", "main")
    relay("conformance", "main", "--quick", exits=None)
    entries = logged()[::-1]
    assert [entry["command"] for entry in entries] == ["chat", "run", "replay", "conformance"]
    assert sum(entry["calls"] for entry in entries) == len(server.requests)


def test_a_programs_calls_are_logged_once_and_its_replays_not_at_all(server):
    program = ["--", *RELAY, "run", "ask", "hi", "-m", "openai:gpt-4o-mini"]
    variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-test-0123456789"}
    relay("exec", "--record", "calls.jsonl", *program, env=variables)
    relay("exec", "--replay", "calls.jsonl", *program, env=variables)
    [entry] = logged()
    assert entry["command"] == "exec"
    assert entry["models"] == ["openai:gpt-4o-mini"]
    assert entry["usage"]["costUsd"] == pytest.approx((100 * 0.15 + 7 * 0.6) / 1e6)


def test_search():
    texts = ["The Harbour is closed", "größer als 東京タワー", 'say "OR" 100% (now)', "harbours"]
    for text in texts:
        relay("run", "ask", text)
    assert inputs("--search", "HARBOUR") == [texts[3], texts[0]]
    assert inputs("--search", "closed harbour") == [texts[0]]
    assert inputs("--search", "GRÖßER") == [texts[1]]
    assert inputs("--search", "GRÖSSER") == [texts[1]]  # Only the answer has this.
    assert inputs("--search", "東京") == [texts[1]]
    assert inputs("--search", '"OR" % (now') == [texts[2]]
    assert inputs("--search", "harbour", "-n", 1) == [texts[3]]
    assert inputs("--search", "nowhere") == []


def test_since_and_totals(configure, server):
    unpriced = {"provider": "openai-compatible", "model": "other", "base_url": server.url}
    configure(A_DOLLAR_A_CALL, {"unpriced": unpriced})
    relay("run", "ask", "old")
    change_log(
        f"UPDATE entries SET started_at = started_at - {9 * DAY};"
        f"UPDATE spending SET last_at = last_at - {9 * DAY}, day = '2001-01-01'"
    )
    relay("run", "summarise", "new")
    relay("run", "ask", "unknown", "-m", "unpriced")
    for when in (
        "7d",
        "1w",
        "yesterday",
        time.strftime("%Y-%m-%d", time.gmtime(time.time() - DAY)),
    ):
        assert inputs("--since", when) == ["unknown", "new"]

    def totals(*flags):
        names = ("key", "runs", "calls", "costUsd", "unpricedCalls")
        return [tuple(map(line.get, names)) for line in logged("--by", *flags)]

    assert totals("recipe") == [("ask", 2, 2, 1, 1), ("summarise", 1, 1, 1, 0)]
    assert totals("day")[-1] == ("2001-01-01", 1, 1, 1, 0)
    assert totals("model", "--since", "7d") == [
        ("openai-compatible:m", 1, 1, 1, 0),
        ("openai-compatible:other", 1, 1, 0, 1),
    ]
    assert totals("recipe", "--search", "new") == [("summarise", 1, 1, 1, 0)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "soon"], "a duration such as 7d"),
        (["99"], "no entry '99'"),
        (["9" * 30], "no entry"),
        (["harbour"], "use --search"),
        (["--clear", "-n", "1"], "--clear takes only"),
        (["--by", "week"], "is not one of"),
    ],
)
def test_wrong_usage(flags, cause):
    relay("run", "ask", "hi")
    assert cause in relay("log", *flags, exits=2).stderr
    assert len(logged()) == 1


def test_clear_leaves_the_text_nowhere():
    for text in ("quixotic", "zanzibar", "wolverine"):
        relay("run", "ask", text)
    assert "Deleted 1 run" in relay("log", "--clear", "--search", "quixotic").stderr
    relay("log", "last", "--clear")
    assert inputs() == inputs("--search", "zanzi") == ["zanzibar"]
    assert b"quix" not in all_bytes().lower()
    relay("log", "--clear")
    assert b"zan" not in all_bytes().lower()
    assert logged("--by", "day") == []


@pytest.mark.parametrize("is_in_file", [False, True])
def test_how_much_is_kept_is_the_users_choice(monkeypatch, is_in_file):
    def choose(setting):
        if is_in_file:
            own_file(f"history: {setting}")
        else:
            monkeypatch.setenv("RELAY_HISTORY", setting)

    choose("off")
    relay("run", "ask", "quixotic")
    assert not log_path().parent.exists()
    choose("Spend")
    relay("run", "ask", "quixotic")
    assert logged()[0]["usage"]["costUsd"] == 1
    assert b"quixotic" not in all_bytes().lower()


def test_a_setting_that_is_mistyped_stops_the_run(server, monkeypatch):
    typo = relay("run", "ask", "hi", env={"RELAY_HISTORY": "of"}, exits=2)
    assert "Did you mean 'off'" in typo.stderr
    own_file("history: none")
    monkeypatch.delenv("RELAY_PROFILES")
    assert "relay.yaml:1" in relay("run", "ask", "hi", exits=2).stderr
    assert server.requests == []


def test_a_projects_file_cannot_turn_the_log_on(configure):
    own_file("history: off")
    configure(history="text")
    assert "counts only in your own" in relay("run", "ask", "hi").stderr
    assert not log_path().exists()


def test_the_log_is_private_and_holds_no_secret(configure):
    configure(mask=["email", {"pattern": r"(?i)account (\d+)"}])
    tail = "A1b2C3d4" * 5
    shaped = [f"{start}{tail}" for start in ("sk-", "AIza", "gsk_", "ghp_", "hf_", "Bearer ")]
    others = ["ada@example.org", "account 987654", "db://me:hunter2@host", "plain-own-secret"]
    text = json.dumps({"model": "\n".join([*shaped, *others])})
    Path("picture.png").write_bytes(picture := small_picture())
    relay("run", "ask", text, "-f", "picture.png", env={"MY_TOKEN": "plain-own-secret"})
    [entry] = logged()
    for secret in (tail, "ada@", "987654", "hunter2", "own-secret"):
        assert secret not in entry["input"]
        assert secret.encode() not in all_bytes()
    assert picture[16:] not in all_bytes()
    assert stat.S_IMODE(log_path().parent.stat().st_mode) == 0o700
    assert {stat.S_IMODE(p.stat().st_mode) for p in log_path().parent.iterdir()} == {0o600}


def small_picture():
    from io import BytesIO

    from PIL import Image

    Image.new("RGB", (9, 9), "red").save(file := BytesIO(), "PNG")
    return file.getvalue()


def test_only_the_start_of_a_long_text_is_kept():
    across_the_cut = "x " * (MAX_LENGTH // 2 - 10) + "sk-" + "Q" * 40
    relay("run", "ask", stdin=across_the_cut + " y" * 500_000)
    [entry] = logged()
    assert MAX_LENGTH - 100 < len(entry["input"]) <= MAX_LENGTH + 1
    assert "QQQ" not in entry["input"]


def test_text_stays_text_on_a_terminal(server):
    server.script(Reply("a\x1b[2Jb\0\ud800"))
    relay("run", "ask", "c\x1b]0;title\x07")
    assert "\x1b" not in relay("log").stdout + relay("log", "last").stdout


@pytest.mark.parametrize("damage", ["garbage", "a folder", "a later version", "locked"])
def test_the_log_never_fails_a_run(damage):
    relay("run", "ask", "first")
    with closing(sqlite3.connect(log_path())) as db:
        if damage == "garbage":
            log_path().write_bytes(b"garbage" * 999)
        elif damage == "a folder":
            log_path().unlink()
            log_path().mkdir()
        else:
            db.execute("BEGIN IMMEDIATE" if damage == "locked" else "PRAGMA user_version = 2")
        done = relay("run", "ask", "hi")
    assert done.stdout == "HI\n"
    assert done.stderr.count("This run is not logged") == 1


def test_sixteen_processes_log_at_once(server):
    server.script(lambda _: Reply("ok", delay=0.02))
    runs = []
    for number in range(16):
        Path(f"{number}.txt").write_text("".join(f"{number} {row}\n" for row in range(25)))
        runs.append(start_relay("run", "ask", "--each", f"{number}.txt"))
    for run in runs:
        assert "not logged" not in run.communicate()[1]
    assert [(entry["exit"], entry["calls"]) for entry in logged()] == [(0, 25)] * 16


def test_the_library_logs_only_if_asked_to():
    async def ask(**settings):
        async with Project(**settings) as project:
            await project.run("ask", "hi")
            async with project.batch("ask", [{"input": "a"}, {"input": "b"}], fresh=True) as batch:
                assert len([outcome async for outcome in batch]) == 2

    anyio.run(ask)
    assert not log_path().exists()
    anyio.run(lambda: ask(history=True))
    assert [(entry["exit"], entry["calls"]) for entry in logged()] == [(0, 2), (0, 1)]
