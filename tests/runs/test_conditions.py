"""What a condition sees of a row's cells."""

import csv
import json
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest

from tests.support.command import json_lines, relay
from tests.support.upstream import Reply


@pytest.fixture
def when(server, configure):
    server.script(lambda request: Reply(request.prompt))

    def write(*conditions, prompt="Go {{ input }}"):
        steps = [
            {"name": f"s{n}", "prompt": prompt, "when": condition}
            for n, condition in enumerate(conditions)
        ]
        configure(recipes={"job": {"steps": steps}})

    return write


def write_csv(**columns):
    names = "abcdefgh"[: len(next(iter(columns.values())))]
    with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["input", *columns], *zip(names, *columns.values(), strict=True)]
        )


def run(source="in.csv", *flags, **settings):
    return json_lines(relay("run", "job", "--each", source, *flags, **settings).stdout)


def chosen(conditions, source="in.csv"):
    """For each condition, the inputs of the rows that it picks."""
    lines = run(source)
    return {
        condition: "".join(line["input"]["input"] for line in lines if line["output"][f"s{n}"])
        for n, condition in enumerate(conditions)
    }


PICKS = {
    "stock < least": "a",
    "stock == least": "c",
    "stock * 2 == 18 or -stock == -1200": "ab",
    "stock + least > 20": "b",
    "stock in [9, 10]": "ac",
    "stock is odd and stock is number": "a",
    "[stock, least] | max == 10": "ac",
    "[stock, least] | sum == 19": "a",
    "price > 1000": "b",
    "price == -5": "c",
    "price | abs == 5 or price | round == 1235": "bc",
    "price | float > 1000 and price | int == 1234": "b",
    "price * 3 > 0 and price == 0.3 - 0.2": "a",
    "rate >= 0.15": "ab",
    "rate == '15%'": "a",
    "flag": "b",
    "flag is false": "ac",
    "flag == 'TRUE'": "b",
    "due < '2026-10-01'": "ab",
    "due >= '2026-09'": "bc",
    "due == '2026-03-01'": "a",
    "due < seen": "ac",
    "zip == '007'": "a",
    "zip == 7": "ab",
    "zip.startswith('00') and zip | length == 3": "a",
    "stock in 'only 9 left'": "a",
    "stock | string < '2'": "bc",
    "input + '-' + zip == 'a-007'": "a",
    "input > 'a'": "bc",
    "spare is none and spare == ''": "b",
    "spare and spare < 5": "a",
    "(spare or 0) < 1": "bc",
}
SAME = {
    "least": ["10", "20", "10"],
    "rate": ["15%", "20%", "5%"],
    "due": ["2026-03-01", "2026-09-30", "2026-10-01"],
    "seen": ["2026-03-01T09:00", "2026-09-29 23:00", "2026-10-01T00:00:01Z"],
    "zip": ["007", "7", "70"],
    "spare": ["3", "", "0"],
}


@pytest.mark.parametrize(
    ("stock", "price", "flag"),
    [
        (["9", "1200", "10"], ["0.1", "1234.5", "-5"], ["FALSE", "TRUE", "FALSE"]),
        (["9", "1,200", "10"], ["$0.10", "$1,234.50", "($5.00)"], ["false", "true", "false"]),
        (["9", "1.200", "10"], ["0,10 €", "1.234,50 €", "-5 €"], ["FALSCH", "WAHR", "FALSCH"]),
        (["9", "1\u202f200", "10"], ["0,1", "1\xa0234,5", "\u22125"], ["FAUX", "VRAI", "FAUX"]),
    ],
)
def test_cells_compare_by_value_in_any_spelling(when, stock, price, flag):
    when(*PICKS)
    write_csv(stock=stock, price=price, flag=flag, **SAME)
    assert chosen(PICKS) == PICKS


def test_a_workbook_picks_the_same_rows(when):
    when(*PICKS)
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["input", "stock", "price", "flag", *SAME])
    times = [datetime.fromisoformat(text.rstrip("Z")) for text in SAME["seen"]]
    sheet.append(["a", 9, 0.1, False, 10, 0.15, date(2026, 3, 1), times[0], "007", 3])
    sheet.append(["b", 1200, 1234.5, True, 20, 0.2, date(2026, 9, 30), times[1], 7, None])
    sheet.append(["c", 10, -5, False, 10, 0.05, date(2026, 10, 1), times[2], 70, 0])
    for cell in sheet["F"]:
        cell.number_format = "0%"
    book.save("in.xlsx")
    assert chosen(PICKS, "in.xlsx") == PICKS


def test_codes_and_long_ids_stay_exact(when):
    picks = {"one == other": "c", "one == 1234567890123456789": "a", "one > other": "a"}
    when(*picks)
    write_csv(one=["1234567890123456789", "007", "1.50"], other=["1234567890123456788", "7", "1.5"])
    assert chosen(picks) == picks


def test_a_column_decides_what_could_be_read_in_two_ways(when):
    picks = {"point > 100": "a", "comma > 100": "c", "country": "abc", "ok": "b", "ok == 'no'": "a"}
    when(*picks)
    write_csv(
        point=["1,234", "0.5", "2.500"],
        comma=["1,234", "0,5", "2.500"],
        country=["NO", "SE", "DK"],
        ok=["no", "yes", "N"],
    )
    assert chosen(picks) == picks


@pytest.mark.parametrize(
    ("condition", "cells", "said"),
    [
        ("n < 5", ["n/a", "1"], "'n' is 'n/a', which is not a number"),
        ("5 > n", [" ", "1"], "'n' is blank"),
        ("n * 2 == 2", ["many", "1"], "'n' is 'many', which is not a number"),
        ("n <= n", ["n/a", "1"], "'n' is 'n/a'"),
        ("n == 1234", ["1,234", "0,5", "0.5"], "'n' is '1,234', which is ambiguous"),
        ("n < '2026-04-01'", ["01/03/2026", "2026-03-01"], "'n' is '01/03/2026'"),
    ],
)
def test_a_condition_that_cannot_be_evaluated_fails_its_row(when, condition, cells, said):
    when(condition)
    write_csv(n=cells)
    first, *others = run(exits=1)
    assert said in first["error"]["message"]
    assert not any("error" in line for line in others)


def test_a_skipped_step_does_not_hide_a_bad_cell(when):
    when("false", "n * 2 > 1 and s0.strip()")
    write_csv(n=["n/a", "1"])
    bad, good = run(exits=1)
    assert "'n' is 'n/a'" in bad["error"]["message"]
    assert good["output"] == {"s0": None, "s1": None}


def test_prompts_and_outputs_get_each_cell_as_it_is_written(when):
    when("true", prompt="<{{ n }}>")
    cells = ["1.200", "0,50", "n/a", "007"]
    write_csv(n=cells)
    assert [line["output"]["s0"] for line in run()] == [f"<{cell}>" for cell in cells]
    run("in.csv", "-o", "out.xlsx")
    run("in.csv", "-o", "out.parquet")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["B"]][1:] == cells
    assert pyarrow.parquet.read_table("out.parquet")["n"].to_pylist() == cells


def test_variables_of_a_single_run_and_a_steps_text_are_typed_too(when):
    when("low < high", "s0 > low", "high < low", prompt="{{ input }}")
    done = relay("run", "job", "100", "--var", "low=9", "--var", "high=10,5")
    assert json.loads(done.stdout) == {"s0": "100", "s1": "100", "s2": None}


def test_an_evals_checks_see_cells_in_the_same_way(server, configure):
    server.script(Reply(value={"n": 1200}))
    checks = {"more": "stock > row.least", "same": "output.n == stock", "found": "least in '9 9,5'"}
    recipe = {"prompt": "{{ input }}", "schema": {"type": "object"}}
    recipe["checks"] = [{"name": name, "that": that} for name, that in checks.items()]
    configure(recipes={"job": recipe})
    write_csv(stock=["1.200", "1200,0"], least=["9", "9,5"])
    said = relay("eval", "job", "--each", "in.csv").stdout
    assert said.count("2 of 2") == len(checks)
