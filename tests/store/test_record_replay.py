import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.command import DATA, json_lines, relay, shell, start_relay, steady
from tests.support.upstream import Failure, Reply

CASSETTE = Path("c.jsonl")
LONG = "word " * 1000
LABEL = '{"type":"object","required":["label"]}'


def ask(text, *flags, **settings):
    return relay("run", "ask", text, *flags, **settings)


def test_a_recording_replays_with_the_server_gone(server):
    live = ask("hi", "--record", CASSETTE)
    server.stop()
    assert ask("hi", "--replay", CASSETTE).stdout == live.stdout
    [record] = json_lines(CASSETTE)
    assert list(record) == ["schemaVersion", "requestDigest", "request", "result", "relay"]
    assert list(record["relay"]) == [
        "profile",
        "fingerprint",
        "occurrence",
        "routing",
        "at",
        "masks",
    ]


@pytest.mark.parametrize(
    "changed",
    [
        [LONG + "cat"],
        [LONG + "dog", "--system", "Be brief."],
        [LONG + "dog", "--tool", "add"],
        [LONG + "dog", "-m", "main:other"],
        ["row 10"],
    ],
    ids=["word", "system", "tool", "model", "prefix"],
)
def test_a_miss_says_what_changed_and_calls_nobody(server, changed, snapshot):
    ask(LONG + "dog", "--record", CASSETTE)
    ask("row 1", "--record", CASSETTE)
    assert ask(*changed, "--replay", CASSETTE, exits=6).stderr == snapshot
    assert len(server.requests) == 2


def test_what_makes_a_record_fit(server, configure):
    ask("hi", "--record", CASSETTE)
    ask("hi", "--replay", CASSETTE, "-m", "main:other", "--any-model")
    configure(profiles={"both": {"candidates": ["openai:gpt", "main"]}})
    ask("hi", "--replay", CASSETTE, "-m", "both")
    for shaping in ({"provider_options": {"seed": 1}}, {"max_output_tokens": 9}):
        configure(shaping)
        ask("hi", "--replay", CASSETTE, exits=6)
    configure({"base_url": "http://127.0.0.1:1/v1"})
    ask("hi", "--replay", CASSETTE, exits=6)
    configure({"identity": "mine"})
    ask("hi", "--record", CASSETTE)
    configure({"identity": "mine", "base_url": "http://127.0.0.1:1/v1"})
    ask("hi", "--replay", CASSETTE)


def test_cassette_pays_once_and_record_supersedes(server):
    server.script(Reply("first"), Reply("second"))
    assert [ask("hi", "--cassette", CASSETTE).stdout for _ in "12"] == ["first\n"] * 2
    ask("hi", "--record", CASSETTE)
    assert ask("hi", "--replay", CASSETTE).stdout == "second\n"
    assert len(json_lines(CASSETTE)) == len(server.requests) == 2


def test_a_bad_answer_replays_as_it_was_but_is_not_kept_as_a_cache(server):
    server.script(Failure(500), Reply("cut", stop="length"), Reply("whole"))
    ask("hi", "--cassette", CASSETTE, exits=4)
    assert CASSETTE.read_text() == ""
    ask("hi", "--cassette", CASSETTE, exits=5)
    assert ask("hi", "--replay", CASSETTE, exits=5).stdout == "cut\n"
    assert ask("hi", "--cassette", CASSETTE, "--allow-partial").stdout == "cut\n"
    assert ask("hi", "--cassette", CASSETTE).stdout == "whole\n"


def test_a_repaired_answer_is_not_paid_for_again(server):
    server.script(Reply("prose"), Reply("prose"), Reply(value={"label": 1}))
    for code in (5, 0, 0):
        ask("hi", "--schema", LABEL, "--cassette", CASSETTE, exits=code)
    assert len(server.requests) == 3


def test_parallel_writers_on_a_fresh_machine(server):
    done = shell("seq 16 | xargs -P8 -I{} bash -c 'relay run ask n{} --record new/c.jsonl'")
    assert done.returncode == 0
    answers = {record["result"]["outputText"] for record in json_lines(Path("new/c.jsonl"))}
    assert answers == {f"N{number}" for number in range(1, 17)}


@pytest.mark.parametrize("ending", [b"", b"\r\n"], ids=["as killed", "saved by an editor"])
def test_a_torn_line_stays_harmless(server, ending):
    ask("one", "--record", CASSETTE)
    with CASSETTE.open("ab") as file:
        file.write(CASSETTE.read_bytes()[:150] + ending)
    assert "c.jsonl:2: skipped an unfinished line" in ask("two", "--cassette", CASSETTE).stderr
    assert ask("two", "--replay", CASSETTE).stdout == "TWO\n"
    assert len(json_lines(relay("replay", CASSETTE, "--json").stdout)) == 2
    relay("cassette", "prune", CASSETTE)
    assert relay("replay", CASSETTE).stderr == ""


def test_damage_names_its_line(server):
    for text in ("one", "two"):
        ask(text, "--record", CASSETTE)
    first, second = CASSETTE.read_text().splitlines()
    CASSETTE.write_text(f"{first[:100]}\n{second}\n")
    assert "c.jsonl:1:" in ask("two", "--cassette", CASSETTE, exits=1).stderr
    relay("cassette", "prune", CASSETTE, exits=1)
    assert CASSETTE.read_text().startswith(f"{first[:100]}\n")
    CASSETTE.write_text(f"{first}\n{second.replace('two', 'too')}\n")
    assert "c.jsonl:2: the request does not match" in relay("replay", CASSETTE, exits=1).stderr
    assert "c.jsonl:2:" in ask("two", "--replay", CASSETTE, exits=1).stderr


def test_a_file_that_is_no_cassette_is_left_alone(server):
    Path("notes.txt").write_text("my notes")
    ask("hi", "--record", "notes.txt", exits=1)
    assert Path("notes.txt").read_text() == "my notes"
    assert server.requests == []


def test_an_answer_that_cannot_be_recorded_is_still_printed(server):
    done = ask("hi", "--record", "/dev/full", exits=1)
    assert done.stdout == "HI\n"
    assert "No space left" in done.stderr


def test_the_typescript_packages_cassette(snapshot):
    text = (DATA / "reference-cassette.jsonl").read_bytes()
    CASSETTE.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"))
    assert ask("Pick a number.", "--replay", CASSETTE, "-m", "openai:any").stdout == "second: 8\n"
    lines = json_lines(relay("replay", CASSETTE, "--json").stdout)
    assert [line["result"] for line in lines] == [r["result"] for r in json_lines(text.decode())]
    CASSETTE.write_bytes(text)
    assert relay("replay", CASSETTE).stdout == snapshot


def test_a_cassette_of_version_1_still_replays():
    shutil.copy(DATA / "stored/profiles-v1.yaml", "relay.yaml")
    stored = DATA / "stored/cassette-v1.jsonl"
    done = ask("add 2 and 3", "--tool", "add", "--tool", "current_time", "--replay", stored)
    assert done.stdout == "It is 5.\n"
    assert "← add 5" in done.stderr


def record_three(server):
    server.script(Reply("same"), Reply("The sky is blue"), Reply(value={"label": "bug"}))
    ask("one", "--record", CASSETTE)
    ask("two", "--record", CASSETTE)
    ask("three", "--schema", LABEL, "--record", CASSETTE)


def answer_with(server, **answers):
    server.script(lambda request: answers[request.prompt])


def test_against_shows_what_differs(server, snapshot):
    record_three(server)
    script = "The sky is <script>alert(1)</script>"
    answer_with(server, one=Reply("same"), two=Reply(script), three=Reply(value={"label": "idea"}))
    flags = ["--against", "main:new", "--html", "r.html", "--record", "new.jsonl"]
    done = relay("replay", CASSETTE, *flags, exits=1)
    assert steady(done.stdout) == snapshot
    assert "&lt;script&gt;" in Path("r.html").read_text()
    assert "<script" not in Path("r.html").read_text()
    assert ask("two", "--replay", "new.jsonl", "-m", "main:new").stdout == f"{script}\n"
    assert (
        "1 same, 1 text-differs, 1 changed"
        in relay("cassette", "diff", CASSETTE, "new.jsonl", exits=1).stdout
    )
    relay("cassette", "diff", CASSETTE, CASSETTE)


@pytest.mark.parametrize(
    ("two", "verdict", "code"),
    [
        (Reply("Other words"), "text-differs", 0),
        (Reply("The sky is blue", stop="length"), "changed", 1),
        (Reply(calls=[("add", {})]), "changed", 1),
        (Failure(400), "failed", 1),
    ],
)
def test_against_verdicts(server, two, verdict, code):
    record_three(server)
    answer_with(server, one=Reply("same"), two=two, three=Reply('```\n{ "label":"bug" }```'))
    done = relay("replay", CASSETTE, "--against", "main", "--json", "--ignore-text", exits=code)
    assert [line["verdict"] for line in json_lines(done.stdout)] == ["same", verdict, "same"]


@pytest.mark.parametrize("flags", [(), ("--record", "new.jsonl")])
def test_against_pays_once_for_a_superseded_record(server, flags):
    for _ in "12":
        ask("hi", "--record", CASSETTE)
    done = relay("replay", CASSETTE, "--against", "main", "--json", *flags)
    assert len(json_lines(done.stdout)) == 2
    assert len(server.requests) == 3
    relay("replay", CASSETTE, "--against", "main", "--html", CASSETTE, exits=2)


def test_against_pays_again_only_when_fresh(server):
    ask("hi", "--record", CASSETTE)
    against = ("replay", CASSETTE, "--against", "main")
    relay(*against)
    server.script(Reply("changed"))
    relay(*against, "--html", "page.html")
    assert len(server.requests) == 2
    relay(*against, "--fresh", exits=1)
    relay(*against, exits=1)
    assert len(server.requests) == 3
    assert "use --record" in relay(*against, "--fresh", "--cassette", "c", exits=2).stderr


def test_stats_prune_and_merge(server, snapshot):
    for answer in ("old", "new"):
        server.script(Reply(calls=[("add", {"a": 1, "b": 2})]), Reply(answer))
        ask("sum", "--tool", "add", "--yes", "--record", CASSETTE)
    server.script(Reply("apart"))
    ask("other", "--record", "other.jsonl")
    assert steady(relay("cassette", "stats", CASSETTE).stdout) == snapshot
    CASSETTE.chmod(0o640)
    relay("cassette", "prune", CASSETTE)
    stats = json.loads(relay("cassette", "stats", CASSETTE, "--json").stdout)
    assert stats["toolRuns"] == 1
    assert stats["supersededLines"] == 0
    assert CASSETTE.stat().st_mode & 0o777 == 0o640
    relay("cassette", "merge", CASSETTE, "-o", "other.jsonl")
    assert ask("sum", "--tool", "add", "--replay", "other.jsonl").stdout == "new\n"
    assert ask("other", "--replay", "other.jsonl").stdout == "apart\n"


def test_a_users_text_is_never_reworded(server):
    relay("run", "ask", "Pass provider_batch=True here", "--record", "calls.jsonl")
    asked = ["run", "ask", "Pass --provider-batch here", "--replay", "calls.jsonl"]
    with start_relay(*asked) as run:
        assert "[-provider_batch=True-]{+--provider-batch+}" in run.communicate()[1]


def test_a_record_holds_the_time_at_which_its_call_started(server):
    server.script(lambda _: arrivals.append(datetime.now(UTC)) or Reply("ok"))
    arrivals, before = [], datetime.now(UTC) - timedelta(milliseconds=1)
    relay("run", "ask", "hi", "--record", "calls.jsonl")
    [record] = json_lines(Path("calls.jsonl"))
    assert before <= datetime.fromisoformat(record["relay"]["at"]) <= arrivals[0]
