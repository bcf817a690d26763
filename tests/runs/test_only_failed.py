"""`--only-failed` runs what failed or changed, and keeps the rest."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tests.support.command import json_lines, relay
from tests.support.upstream import Failure, Reply

FORMATS = ["o.csv", "o.jsonl", "o.xlsx", "o.parquet"]
FIRST = {"name": "first", "prompt": "One {{ input }}"}
SECOND = {"name": "second", "prompt": "Two {{ first }}"}


@pytest.fixture(autouse=True)
def model(server):
    server.script(echo)


def echo(request):
    return Failure(400) if request.prompt == "bad" else Reply(request.prompt.upper())


def each(*arguments, recipe="ask", exits=0):
    return relay("run", recipe, "--each", *arguments, exits=exits)


def asked_again(server, *arguments, **options):
    """Return the prompts that are sent. The new system prompt keeps the cache from answering."""
    server.requests.clear()
    each(*arguments, "--only-failed", "--system", "Mended.", **options)
    return sorted(request.prompt for request in server.requests)


def column(name):
    return [line[name] for line in csv.DictReader(Path("o.csv").read_text().splitlines())]


def write_steps(*steps):
    Path("r.yaml").write_text(json.dumps({"steps": steps}))


def schema_of(*names):
    return json.dumps({"type": "object", "properties": {n: {"type": "string"} for n in names}})


@pytest.mark.parametrize("name", FORMATS)
def test_a_changed_cell_that_the_output_lacks_is_run(server, name):
    command = ("t.csv", "--keep", "id", "-o", name)
    Path("t.csv").write_text("id,input,note\n1,a,\n2,b,\n3,c,\n4,d,\n")
    each(*command)
    Path("t.csv").write_text("id,input,note\n4,d,unread\n3,b,\n2,c,\n1,a,\n")
    assert asked_again(server, *command) == ["b", "c"]
    assert "4 kept" in each(*command, "--only-failed").stderr
    assert not list(Path().glob("*backup*"))


@pytest.mark.parametrize(
    "source", [("in", "--keep", "file"), ("t.csv", "--attach", "scan")], ids=["folder", "attach"]
)
def test_a_replaced_file_is_run_and_edits_stay(server, source):
    Path("in").mkdir()
    Path("in/a.txt").write_text("one")
    Path("in/b.txt").write_text("two")
    Path("t.csv").write_text("scan\nin/a.txt\nin/b.txt\n")
    each(*source, "-o", "o.csv")
    header, *lines = Path("o.csv").read_text().replace("TWO", "Mine").splitlines()
    Path("o.csv").write_text(f"{header},seen\n{lines[1]},yes\n{lines[0]},no\n")
    Path("in/a.txt").write_text("three")
    assert asked_again(server, *source, "-o", "o.csv") == ["three"]
    assert (column("output"), column("seen")) == (["THREE", "Mine"], ["no", "yes"])


def test_a_mended_prompt_may_read_another_column(server):
    Path("t.csv").write_text("id,input,hint\n1,a,x\n2,bad,y\n")
    command = ("t.csv", "--keep", "id", "-o", "o.csv")
    each(*command, exits=1)
    Path("r.yaml").write_text('prompt: "{{ input }} {{ hint }}"')
    assert asked_again(server, *command, recipe="r.yaml") == ["bad y"]


def test_a_limit_forgets_nothing_about_the_later_rows(server):
    command = ("t.csv", "--keep", "id", "-o", "o.csv")
    Path("t.csv").write_text("id,input\n1,a\n2,b\n3,c\n")
    each(*command)
    Path("t.csv").write_text("id,input\n1,a\n2,new\n3,c\n")
    assert asked_again(server, *command, "--limit", 1) == []
    assert asked_again(server, *command) == ["new"]


@pytest.mark.parametrize("name", ["o.csv", "o.jsonl"])
def test_a_changed_row_that_is_not_run_does_not_pass_for_answered(server, name):
    command = ("t.csv", "--keep", "id", "-o", name)
    Path("t.csv").write_text("id,input\n1,a\n2,b\n")
    each(*command)
    Path("t.csv").write_text("id,input\n1,c\n2,d\n")
    sampled = asked_again(server, *command, "--sample", 1)
    assert Path(name).read_text().count("outdated") == 1
    assert sorted(sampled + asked_again(server, *command)) == ["c", "d"]


def test_a_copy_is_mended_only_if_it_shows_the_input(server):
    Path("t.csv").write_text("id,input\n1,a\n2,bad\n")
    each("t.csv", "-o", "whole.csv", exits=1)
    each("t.csv", "--keep", "id", "-o", "ids.csv", exits=1)
    shutil.copy("whole.csv", "o.csv")
    assert asked_again(server, "t.csv", "-o", "o.csv", exits=1) == ["bad"]
    shutil.copy("ids.csv", "copy.csv")
    refused = each("t.csv", "--keep", "id", "-o", "copy.csv", "--only-failed", exits=2)
    assert "no record" in refused.stderr


def test_a_change_among_lines_that_look_alike_is_never_guessed():
    command = ("t.csv", "--keep", "team", "-o", "o.csv")
    Path("t.csv").write_text("team,input\nx,a\nx,b\n")
    each(*command)
    assert "2 kept" in each(*command, "--only-failed").stderr
    Path("t.csv").write_text("team,input\nx,a\nx,c\n")
    assert "cannot be told apart" in each(*command, "--only-failed", exits=2).stderr


@pytest.mark.parametrize("name", FORMATS)
def test_a_new_step_is_run_and_the_old_one_is_not_paid_again(server, name):
    Path("t.txt").write_text("a\nb\n")
    write_steps(FIRST)
    each("t.txt", "-o", name, recipe="r.yaml")
    write_steps(FIRST, SECOND)
    command = ("t.txt", "-o", name, "--only-failed")
    each(*command, "--limit", 1, recipe="r.yaml")
    assert "1 kept, 1 answered" in each(*command, recipe="r.yaml").stderr
    assert [request.prompt for request in server.requests[2:]] == ["Two ONE A", "Two ONE B"]
    assert "2 kept" in each(*command, recipe="r.yaml").stderr


@pytest.mark.parametrize("name", ["o.csv", "o.jsonl"])
def test_a_new_property_is_run_but_not_one_that_was_left_out(server, name):
    Path("t.txt").write_text("a\n")
    server.script(Reply(value={"kind": "x"}))
    command = ("t.txt", "-o", name, "--schema")
    each(*command, schema_of("kind", "rare"))
    assert asked_again(server, *command, schema_of("kind", "rare")) == []
    assert len(asked_again(server, *command, schema_of("kind", "rare", "new"))) == 1


def test_a_line_with_part_of_an_answer_is_run(server):
    Path("t.txt").write_text("a\nb\n")
    line = {"row": 1, "input": {"input": "a"}, "output": "part", "error": {"code": "ABORTED"}}
    Path("o.jsonl").write_text(json.dumps(line) + "\n")
    server.script(lambda request: Failure(400) if request.prompt == "a" else Reply("ok"))
    assert asked_again(server, "t.txt", "-o", "o.jsonl", exits=1) == ["a", "b"]
    assert "output" not in json_lines(Path("o.jsonl").read_text())[0]
