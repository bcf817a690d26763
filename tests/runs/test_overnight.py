"""Batches with nobody watching: they finish, pay once, and never give a stale answer."""

import collections
import csv
import json
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support.command import json_lines, relay, shell, start_relay, tool_runs, wait_until
from tests.support.limits import Bucket
from tests.support.storm import SOAK_ROWS
from tests.support.system import resource
from tests.support.upstream import Drop, Failure, Reply, Upstream

ROWS = Path("rows.txt")
EACH = ["run", "ask", "--each", ROWS]
PRICED = {"costs": {"input_per_1m": 10_000, "output_per_1m": 0}}


def write_rows(count):
    ROWS.write_text("".join(f"{number}\n" for number in range(count)))


def answers(source):
    return [line.get("outputText") or line["error"]["message"] for line in json_lines(source)]


def adding(request):
    """A model that has a tool add 1 to the prompt, and answers with the result."""
    if request.body["messages"][-1]["role"] == "tool":
        return Reply(request.prompt)
    return Reply(calls=[("add", {"a": int(request.prompt), "b": 1})])


def test_a_rate_limit_fails_no_row(server):
    bucket = Bucket(time.monotonic, per_second=40, capacity=20, style=None)

    def limited(_):
        is_accepted, headers = bucket.take(1)
        return Reply("ok", delay=0.2) if is_accepted else Failure(429, headers=headers)

    write_rows(100)
    server.script(limited)
    assert answers(relay(*EACH, "-j", 64).stdout) == ["ok"] * 100
    assert bucket.refusals > 0


def test_an_outage_is_waited_out_and_explained(server):
    write_rows(8)
    server.script(Reply("ok"), *[Drop()] * 3, Failure(503, "busy"), Reply("ok"))
    done = relay(*EACH, "-j", 1)
    assert answers(done.stdout) == ["ok"] * 8
    assert "Waiting: " in done.stderr
    assert "answers again" in done.stderr


def test_a_spent_daily_quota_stops_the_run_and_names_its_end(server):
    reset = int(time.time() + 7200) * 1000
    write_rows(50)
    server.script(Reply("ok"), Failure(429, headers={"x-ratelimit-reset": reset}))
    done = relay(*EACH, "-j", 1, "--wait", "1h", exits=4)
    assert "1 answered, 49 not started" in done.stderr
    assert len(server.requests) == 2
    assert time.strftime("%Y-%m-%d %H:", time.localtime(reset / 1000)) in done.stderr
    assert "no duration" in relay(*EACH, "--wait", "soon", exits=2).stderr


def test_what_did_not_make_an_answer_does_not_lose_it(server, configure):
    configure(recipes={"a": {"prompt": "{{ input }}"}, "b": {"prompt": "{{input}}"}})
    write_rows(3)
    server.script(adding)
    tool = ["--tool", "add", "--yes"]
    relay("run", "a", "--each", ROWS, *tool)
    ROWS.rename("other.txt")
    relay("run", "b", "--each", "other.txt", *tool)
    assert answers(relay("run", "b", "--each", "-", *tool, stdin="2\n0\n").stdout) == ["3", "1"]
    assert len(server.requests) == 6
    assert tool_runs() == 3


@pytest.mark.parametrize("flags", [[], ["--cassette", "c.jsonl"]])
def test_two_copies_at_once_pay_once(server, flags):
    write_rows(24)
    server.script(adding)
    command = [*EACH, "--tool", "add", "--yes", *flags]
    with start_relay(*command) as first, start_relay(*command) as second:
        both = [answers(process.communicate()[0]) for process in (first, second)]
    assert both == [[str(number + 1) for number in range(24)]] * 2
    assert len(server.requests) == 48
    assert tool_runs() == 24


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_the_calls_in_flight_finish(server, number):
    stopping = threading.Event()
    write_rows(40)
    server.script(lambda request: stopping.wait() and Reply(request.prompt))
    with start_relay(*EACH, "-j", 32, "-o", "out.csv") as process:
        wait_until(lambda: len(server.requests) == 32)
        process.send_signal(number)
        assert "Stopping" in process.stderr.readline()
        stopping.set()
        assert "32 of 40 rows answered" in process.stderr.read()
    assert process.returncode == 128 + number
    assert not Path("out.csv").exists()
    assert len(Path("out.partial.csv").read_text().splitlines()) == 33
    relay(*EACH, "-o", "out.csv")
    assert len(server.requests) == 40
    assert not Path("out.partial.csv").exists()


def test_few_file_descriptors_lose_no_reply(server):
    write_rows(300)
    server.script(Reply("ok", delay=0.1))
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    with start_relay(*EACH, "-j", 300, **limit) as process:
        assert "ulimit -n" in process.communicate()[1]
    relay(*EACH)
    assert process.returncode == 0
    assert len(server.requests) == 300


def test_the_cache_may_be_deleted_or_damaged(server):
    cache = Path.home() / ".cache/relay"
    write_rows(3)
    server.script(Reply("0"), lambda _: shutil.rmtree(cache) or Reply("1"), Reply("2"))
    relay(*EACH, "-j", 1)
    for file in cache.rglob("*.jsonl"):
        file.write_bytes(b"\xff not JSON\n" + file.read_bytes() + b'{"torn')
    assert answers(relay(*EACH).stdout) == ["2", "1", "2"]
    assert answers(relay(*EACH, "--fresh").stdout) == ["2"] * 3
    assert "3 from the cache" in relay(*EACH).stderr


def test_a_cache_that_cannot_be_written_says_what_to_do(server):
    write_rows(1)
    unwritable = {"XDG_CACHE_HOME": str(ROWS.absolute())}
    assert "XDG_CACHE_HOME" in relay(*EACH, env=unwritable, exits=2).stderr
    assert server.requests == []
    relay(*EACH, "--cassette", "c.jsonl", env=unwritable)


def test_files_are_read_as_they_are_now(server, monkeypatch):
    def reading(request):
        has_read = request.body["messages"][-1]["role"] == "tool"
        return Reply(request.prompt) if has_read else Reply(calls=[("read_file", {"path": "a"})])

    server.script(reading)
    for client in ("first", "second", "first"):
        Path(client).mkdir(exist_ok=True)
        monkeypatch.chdir(client)
        Path("a").write_text(client)
        done = relay("run", "ask", "--each", "-", "--tool", "read_file", stdin="Read a")
        assert answers(done.stdout) == [client]
    assert len(server.requests) == 3


def test_a_mended_tool_runs_again(server, configure):
    write_rows(1)
    server.script(adding)
    configure(add={"command": [sys.executable, "missing.py"]})
    assert "Exit code" in relay(*EACH, "--tool", "add", "--yes").stdout
    configure()
    assert answers(relay(*EACH, "--tool", "add", "--yes").stdout) == ["1"]


def test_another_server_is_a_miss_for_the_cache_and_for_a_cassette(upstream):
    write_rows(1)
    with Upstream(Reply("real")) as real:
        for server, text in ((upstream, "Hello."), (real, "real"), (upstream, "Hello.")):
            host = {"OLLAMA_HOST": server.url}
            assert answers(relay(*EACH, "-m", "ollama:m", env=host).stdout) == [text]
            taped = relay(*EACH, "-m", "ollama:m", "--cassette", "c.jsonl", env=host)
            assert answers(taped.stdout) == [text]
        assert len(upstream.requests) == 2
        assert len(real.requests) == 2


def test_other_weights_in_a_folder_are_another_server():
    from relaycli import ModelProfile
    from relaycli.engine.credentials import Credentials
    from relaycli.engine.servers import source_of

    Path("model").mkdir()
    digests = set()
    for weights in ("old", "newer"):
        Path("model/model.safetensors").write_text(weights)
        digests.add(source_of(ModelProfile(provider="local", model="./model"), Credentials({})))
    assert len(digests) == 2


def test_an_interrupted_fresh_run_goes_on_with_new_answers(server):
    write_rows(10)
    server.script(Reply("old"))
    relay(*EACH)
    server.script(Reply("new"), Reply("new"), Failure(401))
    relay(*EACH, "--fresh", "-j", 1, exits=3)
    server.script(Reply("new"))
    assert answers(relay(*EACH).stdout) == ["new"] * 10
    assert len(server.requests) == 21


def test_a_budget_of_nothing_still_gives_what_is_cached(server, configure):
    configure(PRICED)
    relay("run", "ask", "--each", "-", stdin="b\nd\n")
    budget = ["run", "ask", "--each", "-", "--max-cost", 0]
    assert answers(relay(*budget, stdin="d\nb\n").stdout) == ["D", "B"]
    assert answers(relay(*budget, stdin="a\nb\nc\nd\n", exits=1).stdout) == ["B", "D"]
    assert len(server.requests) == 2


def test_a_dry_run_ends_with_an_estimate(server, configure):
    configure(PRICED)
    ROWS.write_text("\n".join(letter * 400 for letter in "abcd"))
    relay(*EACH, "--limit", 1)
    said = "4 rows, 1 cached; the rest will take about 300 → 21 tokens · about $3.00\n"
    assert relay(*EACH, "--dry-run").stderr == said
    assert "0 cached" in relay(*EACH, "--dry-run", "--cassette", "new.jsonl").stderr
    assert len(server.requests) == 1
    assert not Path("new.jsonl").exists()


def test_a_log_gets_a_line_now_and_then(server):
    write_rows(2)
    server.script(Reply("ok"), Reply("slow", delay=3600))
    with start_relay(*EACH, "-j", 1) as process:
        line = process.stderr.readline()
        process.kill()
    assert line.startswith("1 of 2 rows · ")


def test_empty_rows_and_earlier_failures_cost_nothing(server, configure):
    configure(
        recipes={
            "next": {"prompt": "Translate: {{ output }}"},
            "json": {"prompt": "{{ outputText }}"},
        }
    )
    server.script(lambda request: Failure(400) if request.prompt == "bad" else Reply("ok"))
    Path("in.csv").write_text("id,input\n1,good\n2,bad\n3, \n")
    for name in ("out.csv", "out.jsonl"):
        relay("run", "ask", "--each", "in.csv", "-o", name, exits=1)
    assert json_lines(Path("out.jsonl"))[2]["skipped"]
    before = len(server.requests)
    for recipe, name in (("next", "out.csv"), ("json", "out.jsonl")):
        good, bad, blank = json_lines(relay("run", recipe, "--each", name, exits=1).stdout)
        assert good["outputText"] == "ok"
        assert "step before" in bad["error"]["message"]
        assert blank["skipped"]
    assert len(server.requests) == before + 2


def test_links_that_leave_a_folder_or_reach_hidden_files_are_skipped(server):
    Path("in").mkdir()
    for name in (".env", "in/.hidden", "in/a"):
        Path(name).write_text(name)
    for name, target in (("b", "../.env"), ("c", ".hidden"), ("d", "a")):
        Path("in", name).symlink_to(target)
    done = relay("run", "ask", "--each", "in")
    assert answers(done.stdout) == ["IN/A"] * 2
    assert done.stderr.count("Skipped") == 2


@pytest.mark.parametrize(
    "text", ['id\tinput\n1\t"Big\n2\tb\n3\tTV 24"\n4\td\n', 'input\n"Big\nb\nTV 24"\nd\n']
)
def test_stray_quotes_in_a_tsv_swallow_no_row(server, text):
    Path("in.tsv").write_text(text)
    assert "in.tsv:2: a quote opens" in relay("run", "ask", "--each", "in.tsv", exits=2).stderr


def test_a_property_under_all_of_gets_a_column(server):
    write_rows(1)
    server.script(Reply(value={"a": 1, "b": 2}))
    schema = {"properties": {"a": {}}, "allOf": [{"properties": {"b": {}}, "required": ["b"]}]}
    relay(*EACH, "--schema", json.dumps(schema), "-o", "out.csv")
    assert [*csv.reader(Path("out.csv").read_text().splitlines())] == [
        ["input", "a", "b", "error"],
        ["0", "1", "2", ""],
    ]


def test_a_glob_that_the_shell_expanded_is_an_error(server):
    assert (
        "takes one file"
        in shell("echo a > a1.txt; echo b > a2.txt; relay run ask --each a*.txt").stderr
    )
    assert server.requests == []


def test_a_comparison_resumes_within_a_budget_and_the_next_one_pays_nothing(server, configure):
    write_rows(5)
    relay(*EACH, "--record", "c.jsonl")
    configure(PRICED)
    against = ["replay", "c.jsonl", "--against", "main", "-j", 1]
    assert "2 calls left" in relay(*against, "--max-cost", 3, exits=1).stderr
    paid = []
    for _ in "12":
        relay(*against)
        paid.append(len(server.requests))
    assert paid == [10, 10]


def test_a_comparison_asks_again_only_for_a_failed_call(server):
    write_rows(3)
    relay(*EACH, "--record", "c.jsonl", "-j", 1)
    server.script(Reply("0"), Failure(400), Reply("2"), Reply("changed"))
    for _ in "12":
        done = relay("replay", "c.jsonl", "--against", "main", "-j", 1, "--json", exits=1)
    assert [line["verdict"] for line in json_lines(done.stdout)] == ["same", "text-differs", "same"]
    assert len(server.requests) == 3 + 3 + 1


def test_a_spent_budget_runs_no_tool(server):
    write_rows(1)
    server.script(Reply(calls=[("add", {"a": 1, "b": 1})]))
    relay(*EACH, "--tool", "add", "--yes", "--max-steps", 1, exits=1)
    Path("add.py").write_text(Path("add.py").read_text() + "# edited")
    relay(*EACH, "--tool", "add", "--yes", "--max-cost", 0, exits=1)
    assert len(server.requests) == 1
    assert tool_runs() == 1


def test_another_file_with_the_partial_files_name_is_left_alone(server):
    write_rows(1)
    Path("out.partial.csv").write_text("mine")
    relay(*EACH, "-o", "out.csv")
    assert Path("out.partial.csv").read_text() == "mine"


def test_a_blank_cell_with_a_default_is_no_empty_row(server):
    Path("in.csv").write_text("id,input\n1,\n")
    assert answers(relay("run", "ask", "--each", "in.csv", "--var", "input=hi").stdout) == ["HI"]


@pytest.mark.soak
def test_a_long_batch_survives_a_bad_night(server, configure):
    dice, paid, lock = random.Random(7), collections.Counter(), threading.Lock()
    bucket, down_until = Bucket(time.monotonic, per_second=600, capacity=100), [0]
    Path("tool.py").write_text(
        "def add(a: int, b: int):\n    open('runs.log', 'a').write(f'{a}\\n')\n    return a + b"
    )
    configure({"max_retries": 3}, tools={"add": {"python": "tool.py:add", "approval": "auto"}})

    def moody(request):
        is_first = request.body["messages"][-1]["role"] == "user"
        with lock:
            if time.monotonic() < down_until[0]:
                return Failure(503)
            if not bucket.take(1)[0]:
                return Failure(429, headers={"retry-after-ms": "100"})
            paid[request.prompt, is_first] += 1
        return (
            Reply(str(int(request.prompt) + 1))
            if is_first and int(request.prompt) % 10
            else adding(request)
        )

    write_rows(SOAK_ROWS)
    server.script(moody)
    rows, kills = ROWS, 0
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP):
        rows = rows.rename(f"rows-{len(paid)}.txt")
        command = ["run", "ask", "--each", rows, "--tool", "add", "-j", 8]
        with start_relay(*command, "-o", "out") as process:
            for _ in "12":
                goal = len(paid) + dice.randint(SOAK_ROWS // 50, SOAK_ROWS * 2 // 25)
                wait_until(lambda goal=goal: len(paid) >= goal)
                down_until[0] = time.monotonic() + dice.choice([0, 0.6])
            process.send_signal(number)
            process.communicate()
        kills += number == signal.SIGKILL
    with start_relay(*command, "-o", "copy") as copy:
        relay(*command, "-o", "out", exits=None)
        copy.communicate()
    # A tool that a kill cut off is not run again unasked, so its row fails.
    wrong = [said for n, said in enumerate(answers(Path("out")), 1) if said != str(n)]
    assert len(wrong) <= 8 * kills
    assert all("had started" in said for said in wrong)
    assert answers(Path("copy")) == answers(Path("out"))
    assert max(collections.Counter(Path("runs.log").read_text().split()).values()) == 1
    assert paid.total() - len(paid) <= 8 * kills
