import csv
import itertools
import json
import signal
from pathlib import Path

import pytest

from tests.support.command import json_lines, relay, shell, start_relay, wait_until
from tests.support.storm import SOAK_ROWS
from tests.support.system import resource
from tests.support.terminal import Terminal
from tests.support.upstream import Failure, Reply

ROWS = Path("rows.txt")


def each(*flags, rows=None, **settings):
    if rows is not None:
        ROWS.write_text("".join(f"{row}\n" for row in rows))
    return relay("run", "ask", "--each", ROWS, *flags, **settings)


def answers(source):
    return [line.get("outputText") or line["error"]["code"] for line in json_lines(source)]


def test_rows_come_out_in_input_order(server):
    server.script(lambda request: Reply(request.prompt, delay=0.3 if request.prompt == "a" else 0))
    lines = json_lines(each("-j", 3, rows="abc").stdout)
    assert [(x["row"], x["input"], x["outputText"]) for x in lines] == [
        (number, {"input": text}, text) for number, text in enumerate("abc", 1)
    ]


def test_running_again_pays_only_for_what_failed_or_changed(server):
    server.script(
        lambda r: {"b": Failure(400), "c": Reply("x", stop="length")}.get(r.prompt, Reply("ok"))
    )
    assert answers(each(rows="abcd", exits=1).stdout) == [
        "ok",
        "INVALID_REQUEST",
        "RUNTIME_FAILURE",
        "ok",
    ]
    server.script(Reply("new"))
    done = each(rows="abce")
    assert answers(done.stdout) == ["ok", "new", "new", "new"]
    assert "1 from the cache" in done.stderr
    assert answers(each("--fresh", "--limit", 2).stdout) == ["new", "new"]
    assert len(server.requests) == 9


def test_record_warns_before_it_pays_again(server):
    assert "already has" not in each("--record", "c.jsonl", rows="aab").stderr
    assert "already has 3 rows" in each("--record", "c.jsonl", rows="aabc").stderr


def test_a_bad_key_stops_the_run_and_spares_the_earlier_output(server):
    Path("out.jsonl").write_text("earlier")
    server.script(Failure(401))
    assert "not started" in each("-o", "out.jsonl", rows=range(100), exits=3).stderr
    assert len(server.requests) <= 4
    assert Path("out.jsonl").read_text() == "earlier"


@pytest.mark.parametrize(
    "flags",
    [
        ["-o", ROWS],
        ["-o", "link"],
        ["-o", "c", "--cassette", "c"],
        ["--record", ROWS],
        ["-o", "no/out"],
    ],
)
def test_the_output_never_replaces_an_input(server, flags):
    Path("link").symlink_to(ROWS)
    each(*flags, rows="a", exits=2)
    assert ROWS.read_text() == "a\n"
    assert server.requests == []


def test_a_missing_column_in_the_last_row_costs_nothing(server):
    Path("rows.jsonl").write_text('{"input": "a"}\n{"inptu": "b"}')
    message = relay("run", "ask", "--each", "rows.jsonl", exits=2).stderr
    assert "rows.jsonl:2: there is no column 'input'" in message
    assert server.requests == []


def test_max_cost(server, configure):
    assert "needs a price" in each("--max-cost", 1, rows="abcde", exits=2).stderr
    configure({"costs": {"input_per_1m": 10_000, "output_per_1m": 0}})
    assert answers(each("--max-cost", 2, "-j", 1, exits=1).stdout) == list("AB")
    assert answers(each("--max-cost", 3, "-j", 1).stdout) == list("ABCDE")
    assert len(server.requests) == 5


def test_csv_output_stays_text_in_a_spreadsheet(server):
    Path("in.csv").write_text('id,input\n007,"=HYPERLINK(""x"")"\n-1,bad\n')
    server.script(
        lambda r: Failure(400) if r.prompt == "bad" else Reply(value={"id": "@x", "n": -2})
    )
    schema = json.dumps({"type": "object", "properties": {"id": {}, "n": {}}})
    relay("run", "ask", "--each", "in.csv", "--schema", schema, "-o", "out.csv", exits=1)
    header, good, bad = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["id", "input", "answer_id", "n", "error"]
    assert good == ["007", '\'=HYPERLINK("x")', "@x", "-2", ""]
    assert bad[0] == "-1"
    assert bad[4].partition(":")[0] == "INVALID_REQUEST"


def test_rows_from_an_endless_pipe_with_leading_text(server):
    done = shell("yes '{{ x }}' | relay run ask Translate: --each - --limit 2")
    assert answers(done.stdout) == ["TRANSLATE:\n\n{{ X }}"] * 2


def test_a_terminal_shows_progress(server):
    ROWS.write_text("a\nb\n")
    server.script(Failure(400), Reply("slow", delay=3600))
    with Terminal("run", "ask", "--each", ROWS, "-j", 1) as terminal:
        terminal.wait_for("rows/s · 1 failed")
        assert "1/2" in terminal.text
        terminal.press("\x03")
        terminal.wait_for("Ctrl-C again")
        terminal.press("\x03")
        assert terminal.exit_code() == 130
        assert "To go on, run it again." in terminal.text


def numbering():
    """Every call gets an answer of its own, so that one paid for twice, or mixed up, shows."""
    serial = itertools.count()
    return lambda request: Reply(f"{request.prompt}#{next(serial)}")


def assert_finishes(server, rows, *flags, most_repeated):
    kept = {
        (record["request"]["messages"][0]["content"], record["relay"]["occurrence"]): record
        for record in json_lines(Path("c.jsonl").read_text().rpartition("\n")[0])
    }
    final = answers(each("--cassette", "c.jsonl", "-j", 8, *flags).stdout)
    assert [answer.partition("#")[0] for answer in final] == rows
    assert len(set(final)) == len(rows)
    distinct = len(set(rows))
    for (row, occurrence), record in kept.items():
        assert final[int(row) + distinct * occurrence] == record["result"]["outputText"]
    assert len(server.requests) <= len(rows) + most_repeated


@pytest.mark.soak
def test_a_long_batch_survives_three_kills(server):
    rows = [str(number % (SOAK_ROWS // 5)) for number in range(SOAK_ROWS)]
    ROWS.write_text("\n".join(rows))
    server.script(numbering())
    sampled = ["--temperature", 1]
    for calls in (SOAK_ROWS * percent // 100 for percent in (14, 42, 78)):
        with start_relay(
            "run", "ask", "--each", ROWS, "--cassette", "c.jsonl", "-j", 8, "-o", "o", *sampled
        ) as p:
            wait_until(lambda calls=calls: len(server.requests) >= calls)
            p.kill()
    assert_finishes(server, rows, *sampled, most_repeated=3 * 8)


def test_a_full_disk_leaves_a_cassette_that_resumes(server):
    rows = [str(number) for number in range(300)]
    ROWS.write_text("\n".join(rows))
    server.script(numbering())

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    with start_relay(
        "run", "ask", "--each", ROWS, "--cassette", "c.jsonl", "-j", 8, preexec_fn=fill_the_disk
    ) as p:
        assert "Cannot write to the cassette" in p.communicate()[1]
    assert p.returncode == 1
    assert relay("replay", "c.jsonl", "--json").stderr == ""
    assert_finishes(server, rows, most_repeated=8)


def test_a_run_of_nothing_but_errors_spares_the_earlier_output(server):
    server.script(Failure(400, "too long"))
    assert "Row 1 failed" in each("-o", "out", rows="a", exits=1).stderr
    assert answers(Path("out")) == ["INVALID_REQUEST"]
    Path("out").write_text("earlier")
    assert "out stays as it was" in each("-o", "out", exits=1).stderr
    assert Path("out").read_text() == "earlier"


def test_the_output_is_never_inside_a_folder_of_inputs(server):
    Path("in").mkdir()
    Path("in/a.txt").write_text("a")
    relay("run", "ask", "--each", "in", "-o", "in/a.txt", exits=2)


def test_a_pipe_and_a_long_question_resume(server):
    shell(f"for _ in 1 2; do relay run '{'word ' * 99}' --each <(echo a) -o out; done")
    assert json_lines(Path("out"))[0]["replayed"] is True
    assert len(server.requests) == 1


def test_calls_go_on_while_nobody_reads_and_nohup_holds(server):
    ROWS.write_text("\n".join(map(str, range(12))))
    server.script(Reply("x" * 100_000))

    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with start_relay("run", "ask", "--each", ROWS, preexec_fn=nohup) as process:
        wait_until(lambda: len(server.requests) == 12)
        process.send_signal(signal.SIGHUP)
        assert [line["row"] for line in json_lines(process.communicate()[0])] == [*range(1, 13)]
    assert process.returncode == 0


def test_empty_cells_take_the_default_and_false_is_false(server):
    Path("r.yaml").write_text(
        "prompt: '{{ a }}|{{ b }}|{% if c %}yes{% endif %}'\nvars: {b: B, c: true}"
    )
    Path("r.jsonl").write_text('{"a": "A", "b": "", "c": "FALSE"}\n{"a": 0, "b": "x"}')
    assert answers(relay("run", "r.yaml", "--each", "r.jsonl").stdout) == ["A|B|", "0|X|YES"]


def test_the_output_never_replaces_a_cassette(server):
    assert answers(each("--record", "c.jsonl", "-o", "-", rows="a").stdout) == ["A"]
    assert "is a cassette" in each("-o", "c.jsonl", exits=2).stderr


def test_a_sample_is_the_same_each_time_and_a_larger_one_holds_it(server):
    five = answers(each("--sample", 5, rows=range(100)).stdout)
    assert five == sorted(five, key=int) != list("01234")
    assert {*five} < {*answers(each("--sample", 8).stdout)}
    assert len(server.requests) == 8
    assert len(answers(each("--sample", 1000).stdout)) == 100


def test_with_unique_equal_rows_share_one_answer(server):
    server.script(numbering())
    first, other, *repeats = answers(each("--unique", "-j", 4, rows="abaa").stdout)
    assert repeats == [first, first] != [other, other]
    assert len(server.requests) == 2


def test_an_eval_with_nothing_to_hold_answers_to_says_so(server):
    ROWS.write_text("a\n")
    assert "has no score" in relay("eval", "ask", "--each", ROWS).stdout


def test_a_recipes_file_is_offered_for_its_bare_name(server):
    Path("triage.yaml").touch()
    assert "the file triage.yaml?" in relay("run", "triage", "hi", exits=2).stderr
