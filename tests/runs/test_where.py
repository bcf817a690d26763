"""`--where` runs some rows and leaves every other line alone. The summary counts all lines."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from relaycli import Project
from tests.support.command import json_lines, relay, steady
from tests.support.upstream import Failure, Reply

FIELDS = {
    "label": {"enum": ["bug", "billing", "other"]},
    "urgent": {"type": "boolean"},
    "score": {"type": "number"},
    "tags": {"type": "array", "items": {"enum": ["app", "web"]}},
}
LABEL = {"prompt": "{{ input }}", "schema": {"type": "object", "properties": FIELDS}}
ROWS = "Order id,input,amount\n1,crash,5\n2,charge,120\n3,hello,9\n4,thanks,30\n"
RUN = ("run", "label", "--each", "rows.csv")


def labeller(request):
    if request.prompt == "broken":
        return Failure(400)
    label = {"crash": "bug", "charge": "billing"}.get(request.prompt, "other")
    if request.body["model"] == "large":
        label = "bug"
    tags = ["app", "web"] if request.prompt == "crash" else ["web"]
    return Reply(value={"label": label, "urgent": label == "bug", "score": 0.5, "tags": tags})


@pytest.fixture(autouse=True)
def models(server, configure):
    large = {"provider": "openai-compatible", "model": "large", "base_url": server.url}
    chain = {"steps": [{"name": "kind", "recipe": "label"}]}
    group = {"name": "digest", "prompt": "{{ input }}", "group_by": [], "schema": LABEL["schema"]}
    recipes = {"label": LABEL, "chain": chain, "grouped": {"steps": [group]}}
    configure(profiles={"large": large}, recipes=recipes)
    server.script(labeller)
    Path("rows.csv").write_text(ROWS)


def table(name="out.csv"):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8-sig").splitlines()))


def column(name):
    return [line[name] for line in table()]


def asked_of_large(server):
    return sorted(each.prompt for each in server.requests if each.body["model"] == "large")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
@pytest.mark.parametrize(
    ("condition", "chosen"),
    [
        ("label == 'other'", ["hello", "thanks"]),
        ("not urgent and amount > 10 and score < 1", ["charge", "thanks"]),
        ("'app' in tags or output.label == 'billing'", ["charge", "crash"]),
    ],
)
def test_a_condition_sees_the_cells_and_the_earlier_answers(server, suffix, condition, chosen):
    relay(*RUN, "-o", f"out.{suffix}")
    done = relay(*RUN, "-o", f"out.{suffix}", "-m", "large", "--where", condition)
    assert asked_of_large(server) == chosen
    assert "4 rows: 2 left alone, 2 answered" in done.stderr
    bugs = len({"crash", *chosen})
    assert f"bug {bugs}" in done.stderr
    assert list(Path().glob("*backup*")) == []


def test_edits_added_columns_and_added_lines_stay(server, snapshot):
    relay(*RUN, "-o", "out.csv")
    lines = [line | {"Checked by": ""} for line in reversed(table())]
    lines[0] |= {"label": "Billing", "Checked by": "me"}
    lines[1] |= {"Checked by": "redo"}
    lines.append(lines[0] | {"Order id": "9", "input": "by phone"})
    with Path("out.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader()
        writer.writerows(lines)
    done = relay(*RUN, "-o", "out.csv", "-m", "large", "--where", "checked_by == 'redo'")
    assert column("label") == ["bug", "billing", "bug", "Billing", "Billing"]
    assert column("Checked by") == ["", "", "redo", "me", "me"]
    assert steady(done.stderr) == snapshot


@pytest.mark.parametrize("explode", [[], ["--explode", "tags"]])
def test_rows_that_are_left_out_have_no_answer_until_they_are_run(server, explode):
    relay(*RUN, "-o", "out.csv", "--where", "order_id in [2, 3]", *explode)
    assert column("label") == ["", "billing", "other", ""]
    assert column("error") == [""] * 4
    relay(*RUN, "-o", "out.csv", "-m", "large", "--only-failed", *explode)
    assert asked_of_large(server) == ["crash", "thanks"]


def test_a_changed_row_that_is_left_out_still_counts_as_changed(server):
    flags = ("-o", "out.csv", "--keep", "Order id")
    relay(*RUN, *flags)
    Path("rows.csv").write_text(ROWS.replace("hello", "help"))
    relay(*RUN, *flags, "--where", "amount > 100")
    assert column("label") == ["bug", "billing", "other", "other"]
    relay(*RUN, *flags, "-m", "large", "--only-failed")
    assert asked_of_large(server) == ["help"]


def test_with_only_failed_both_must_choose_a_row(server):
    Path("rows.csv").write_text(f"{ROWS}5,broken,1\n6,broken,200\n")
    relay(*RUN, "-o", "out.csv", exits=1)
    done = relay(*RUN, "-o", "out.csv", "--only-failed", "--where", "amount > 100", exits=1)
    assert "6 rows: 5 left alone, 0 answered, 1 failed" in done.stderr


def test_a_redo_that_fails_keeps_the_earlier_answer_beside_its_error(server):
    relay(*RUN, "-o", "out.csv")
    server.script(Failure(400))
    relay(*RUN, "-o", "out.csv", "-m", "large", "--where", "label == 'billing'", exits=1)
    assert column("label") == ["bug", "billing", "other", "other"]
    assert list(map(bool, column("error"))) == [False, True, False, False]


def test_a_row_with_no_answer_is_not_chosen_by_one(server):
    relay(*RUN, "-o", "out.csv", "--limit", 2)
    relay(*RUN, "-o", "out.csv", "-m", "large", "--where", "score < 1")
    assert asked_of_large(server) == ["charge", "crash"]


def test_a_condition_that_cannot_be_evaluated_fails_its_row_and_keeps_its_line(server):
    Path("rows.csv").write_text(ROWS.replace("120", "n/a"))
    relay(*RUN, "-o", "out.csv")
    done = relay(*RUN, "-o", "out.csv", "-m", "large", "--where", "amount > 10", exits=1)
    assert "Row 2 failed: --where cannot be evaluated: 'amount' is 'n/a'" in done.stderr
    assert (column("label"), asked_of_large(server)) == (
        ["bug", "billing", "other", "bug"],
        ["thanks"],
    )


def test_a_steps_column_is_named_as_in_the_table(server):
    relay("run", "chain", *RUN[2:], "-o", "out.csv")
    where = ("--where", "kind.label == 'billing'")
    done = relay("run", "chain", *RUN[2:], "-o", "out.csv", "-m", "large", *where)
    assert column("kind.label") == ["bug", "bug", "other", "other"]
    assert "kind.label: bug 2, other 2" in done.stderr


def test_it_chooses_the_members_of_groups(server):
    relay("run", "grouped", *RUN[2:], "--where", "amount < 10")
    assert [each.prompt for each in server.requests] == ["crash\n\nhello"]


def test_a_dry_run_and_a_sample_take_only_the_chosen_rows(server):
    relay(*RUN, "-o", "out.csv")
    flags = ("-o", "out.csv", "-m", "large", "--where", "label == 'other'")
    assert [line["row"] for line in json_lines(relay(*RUN, *flags, "--dry-run").stdout)] == [3, 4]
    relay(*RUN, *flags, "--sample", 1)
    assert asked_of_large(server) in (["hello"], ["thanks"])
    assert len(table()) == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--where", ""], "is empty"),
        (["--where", "amont > 1"], "Did you mean 'amount'?"),
        (["--where", "label = 'bug'"], "To compare, write =="),
        (["--where", "label == 'bug'", "-o", "new.csv"], "the file of an earlier run"),
        (["--where", "amount > 1", "--agreement", "95%"], "takes no condition"),
    ],
)
def test_a_mistake_is_refused_before_any_call(server, flags, cause):
    assert cause in relay(*RUN, *flags, exits=2).stderr
    assert server.requests == []


def test_a_workbook_has_the_counts_on_a_second_sheet():
    relay(*RUN, "-o", "out.xlsx", "--where", "amount < 100")
    _, counts = openpyxl.load_workbook("out.xlsx").worksheets
    assert list(counts.values) == [
        ("property", "value", "count"),
        *[("label", "other", 2), ("label", "bug", 1), ("label", "billing", 0)],
        *[("urgent", "false", 2), ("urgent", "true", 1), ("tags", "web", 3), ("tags", "app", 1)],
    ]


async def test_python_has_the_same():
    async with (
        Project() as project,
        project.batch("label", "rows.csv", where="amount < 10") as batch,
    ):
        assert [outcome.row async for outcome in batch] == [1, 3]
    assert json.dumps(batch.counts["label"]) == '{"bug": 1, "other": 1, "billing": 0}'
