"""A workbook's rows are what its reader sees: units, and nothing hidden, broken or summed up."""

import json
import zipfile
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.worksheet.table import Table

from relaycli.files.documents.number_formats import with_unit
from tests.support.command import json_lines, relay
from tests.support.upstream import Failure, Reply

STOCK = Path(__file__).parents[1] / "data" / "office" / "stock"
EVERY_FORMAT = pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".xlsb", ".ods"])
EURO, DOLLAR = '"€"0.00', '"$"0.00'


def prompts(server):
    return [request.prompt for request in server.requests]


def run(recipe, source, *flags, **settings):
    recipe = {"prompt": recipe} if isinstance(recipe, str) else recipe
    Path("r.yaml").write_text(json.dumps(recipe))
    return relay("run", "r.yaml", "--each", source, "-j", 1, *flags, **settings)


def workbook(*rows):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    for down, row in enumerate(rows, 1):
        for across, cell in enumerate(row, 1):
            value, code = cell if isinstance(cell, tuple) else (cell, "General")
            book.active.cell(down, across, value).number_format = code
    return book


def write_prices():
    workbook(
        ["item", "rate", "price", "weight"],
        ["saw", (0.1525, "0%"), (9, EURO), (1234.567, "#,##0.0")],
        ["awl", (0.05, "0%"), (9, DOLLAR), 2],
        ["axe", (0.2, "0%"), (9, EURO), 3],
    ).save("prices.xlsx")


@EVERY_FORMAT
def test_a_number_has_its_unit_and_all_its_digits(server, suffix):
    run("{{ input }}", STOCK.with_suffix(suffix))
    others = ["A-007", "36:00:00", "30:00:00", "1850-09-18", "9999-12-31"]
    assert prompts(server) == [
        *["15.25%", "€9.00", "$(5.00)", "2.5 kg", "1.534567M", "1234.567"],
        *others,
    ]
    server.requests.clear()
    run("{{ input }}", STOCK.with_suffix(suffix), "--as-shown", "--fresh")
    assert prompts(server) == ["15%", "€9.00", "$(5.00)", "3 kg", "1.5M", "1,234.57", *others]


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (0.07, "0.0%", "7.0%"),
        (15, '0"%"', "15%"),
        (-1234.567, "[$€-407] #,##0.00", "-€ 1,234.567"),
        (-5, '"$"0.00;[Red]"$"0.00', "-$5.00"),
        (-5, '0 "kg";;0', "-5 kg"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_)', "$0.00"),
        (1534, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "1.534K"),
        (1_534_567, '"$"#,##0,', "$1,534,567"),
        (1_234_567, '"₹"##\\,##\\,##0', "₹1234567"),
        (0.5, 'General" l"', "0.5 l"),
        (2.25, '# ?/?" in"', "2.25 in"),
        (1, '"Yes";;"No"', "Yes"),
        (-5, "#,##0.00;(#,##0.00)", None),
        (0, '#,##0;-#,##0;"-"', None),
        (1_534_567, "#,##0,", None),
        (1e9, "0.00E+00", None),
        (5, ";;;", None),
    ],
)
def test_units(value, code, text):
    assert with_unit(value, code) == text


def test_templates_compute_and_compare_with_the_number(server):
    write_prices()
    template = "{{ price }} {{ price * 2 }} {{ rate }}{% if rate > 0.1 %} high{% endif %}"
    run(template, "prices.xlsx", "--limit", 2)
    assert prompts(server) == ["€9.00 18 15.25% high", "$9.00 18 5%"]


def test_a_template_with_a_unit_keeps_its_limits(server):
    write_prices()
    done = run("{{ item * (price * 10 ** 10) }}", "prices.xlsx", "--limit", 1, exits=1)
    assert "past the limit" in done.stdout


def test_conditions_and_groups(server):
    write_prices()
    steps = [
        {"name": "high", "when": "rate > 0.1 and rate != '20%'", "prompt": "{{ item }} {{ rate }}"},
        {
            "name": "all",
            "group_by": ["price"],
            "vars": {"input": "{{ item }}"},
            "prompt": "{{ price }}, {{ price + 1 }}: {{ input }}",
        },
    ]
    run({"steps": steps}, "prices.xlsx")
    assert prompts(server) == ["saw 15.25%", "€9.00, 10: saw\n\naxe", "$9.00, 10: awl"]


@pytest.mark.parametrize("flags", [[], ["--as-shown"]])
def test_the_output_has_the_number_itself(server, flags):
    write_prices()
    for name in ("o.xlsx", "o.parquet", "o.jsonl", "o.csv"):
        run("{{ rate }} {{ weight }}", "prices.xlsx", "-o", name, *flags)
    cells = openpyxl.load_workbook("o.xlsx").active[2][1:4]
    assert [(cell.value, cell.number_format) for cell in cells] == [
        (0.1525, "0%"),
        (9, EURO),
        (1234.567, "#,##0.0"),
    ]
    first = {"item": "saw", "rate": 0.1525, "price": 9, "weight": 1234.567}
    assert pq.read_table("o.parquet", columns=list(first)).to_pylist()[0] == first
    assert json_lines(Path("o.jsonl"))[0]["input"] == first
    assert "saw,15.25%,€9.00,1234.567," in Path("o.csv").read_text()


@pytest.mark.parametrize("name", ["o.xlsx", "o.parquet", "o.jsonl", "o.csv"])
def test_only_failed_matches_numbers_with_units(server, name):
    write_prices()
    server.script(lambda request: Failure(400) if "awl" in request.prompt else Reply("ok"))
    run("{{ item }} {{ rate }}", "prices.xlsx", "-o", name, exits=1)
    server.script(Reply("ok"))
    done = run("Again {{ item }} {{ rate }}", "prices.xlsx", "-o", name, "--only-failed")
    assert "2 kept, 1 answered" in done.stderr
    if name == "o.xlsx":
        assert openpyxl.load_workbook(name).active["B2"].number_format == "0%"


def test_only_failed_matches_a_table_that_lacks_the_units(server):
    write_prices()
    Path("o.csv").write_text("item,rate,output,error\nsaw,0.1525,ok,\naxe,20%,ok,\n")
    run("{{ item }}", "prices.xlsx", "-o", "o.csv", "--only-failed")
    assert prompts(server) == ["awl"]


def test_gold_columns_and_checks(server):
    book = workbook(
        ["input", "gold"], ["0.15", (0.15, "0%")], ["20%", (0.2, "0%")], ["unknown", "#N/A"]
    )
    book.active.column_dimensions["B"].hidden = True
    book.save("cases.xlsx")
    Path("mine.py").write_text("def is_small(gold):\n    return gold < 1\n")
    checks = [
        {"name": "small", "python": "mine.py:is_small"},
        {"name": "sum", "that": "gold + 1 > 1"},
        {"name": "judged", "judge": "Look at {{ row }}"},
    ]
    Path("r.yaml").write_text(json.dumps({"prompt": "{{ input }}", "checks": checks}))
    verdict = Reply(value={"reason": "Fine", "pass": True})
    server.script(lambda request: verdict if "task" in request.prompt else Reply(request.prompt))
    done = relay("eval", "r.yaml", "--each", "cases.xlsx", "--expect", "gold", "-o", "o.jsonl")
    assert "Left out 1 case" in done.stderr
    assert [line["passed"] for line in json_lines(Path("o.jsonl"))] == [True, True]
    assert "Look at" in str([request.body for request in server.requests])
    assert "gold" not in str([request.body for request in server.requests])


@EVERY_FORMAT
def test_what_is_hidden_or_a_total_is_left_out_unless_it_is_named(server, suffix):
    path = STOCK.with_suffix(suffix)
    done = run("{{ item }}", path)
    assert prompts(server) == ["saw", "awl"]
    assert "left out 1 hidden column, 1 hidden row, 1 hidden sheet, 1 totals row." in done.stderr
    assert list(json_lines(done.stdout)[0]["input"]) == ["item", "count", "ratio"]
    kept = run("{{ item }}", path, "--keep", "cost")
    assert json_lines(kept.stdout)[0]["input"] == {"cost": 4}
    run("{{ item }} {{ cost }}", path)
    run("{{ item }}", path, "--sheet", "Wages")
    assert prompts(server)[2:] == ["saw 4", "awl 6", "pay"]


@EVERY_FORMAT
def test_a_row_that_needs_an_error_cell_fails(server, suffix):
    run("{{ x }}", STOCK.with_suffix(suffix), "--map", "x=ratio", "-o", "o.xlsx", exits=1)
    assert prompts(server) == ["2"]
    _, _, ratio, _, error = openpyxl.load_workbook("o.xlsx").active[3]
    assert "Cell D4 ('ratio') has the error #DIV/0!" in error.value
    assert (ratio.value, ratio.data_type) == ("#DIV/0!", "e")


def test_the_input_is_never_the_output(server):
    write_prices()
    assert (
        "is also an input" in run("{{ item }}", "prices.xlsx", "-o", "prices.xlsx", exits=2).stderr
    )


@pytest.mark.parametrize(("ref", "asked"), [("A1:B3", ["a"]), ("C1:D3", ["a", "b"])])
def test_a_totals_row_counts_only_for_its_own_table(server, ref, asked):
    book = workbook(["input", "n", "other", "m"], ["a", 1, "x", 1], ["b", 1, "y", 1])
    book.active.add_table(Table(displayName="Stock", ref=ref, totalsRowCount=1))
    book.save("rows.xlsx")
    run("{{ input }}", "rows.xlsx")
    assert prompts(server) == asked


@pytest.mark.parametrize(
    ("cells", "asked"),
    [
        ([1, 2, "=SUM($B$2:$B$3)", None], "abd"),
        ([1, "=SUBTOTAL(9,B2:B2)", 2, "=SUBTOTAL(9,B2:B4)"], "ac"),
        ([1, 2, "=SUM(B2:B3)", 5], "abcd"),
        ([1, "=SUM(B2:B2)", "=SUM(B2:B3)", "=SUM(B2:B4)"], "abcd"),
        ([1, 2, 3, "=SUM(B3:B4)"], "abcd"),
        ([1, 2, 3, "=SUM(C2:C4)"], "abcd"),
    ],
)
def test_only_a_plain_total_of_the_rows_above_is_left_out(server, cells, asked):
    workbook(["input", "n"], *zip("abcd", cells, strict=True)).save("rows.xlsx")
    run("{{ input }}", "rows.xlsx")
    assert "".join(prompts(server)) == asked


def test_an_ods_footer_merged_cells_and_superscripts(server):
    def cell(text, more=""):
        tag = f'table:table-cell office:value-type="string" {more}'
        return f"<{tag}><text:p>{text}</text:p></table:table-cell>"

    rows = [
        cell("input") + cell("team"),
        cell('10<text:span text:style-name="up">6</text:span>')
        + cell("red", 'table:number-rows-spanned="2"'),
        cell("b") + "<table:covered-table-cell/>",
        cell("All") + cell("two"),
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(STOCK.with_suffix(".ods")) as usual, zipfile.ZipFile("a.ods", "w") as own:
        start = usual.read("content.xml").decode().partition("<office:scripts")[0]
        for name in ("mimetype", "META-INF/manifest.xml"):
            own.writestr(name, usual.read(name))
        own.writestr(
            "content.xml",
            f'{start}<office:automatic-styles><style:style style:name="up" style:family="text">'
            '<style:text-properties style:text-position="super 58%"/></style:style>'
            "</office:automatic-styles><office:body><office:spreadsheet>"
            f'<table:table table:name="A b">{body}</table:table><table:database-ranges>'
            "<table:database-range table:target-range-address=\"'A b'.A1:'A b'.B4\""
            ' calcext:contains-footer="true"/></table:database-ranges>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    run("{{ input }} {{ team }}", "a.ods")
    assert prompts(server) == ["10⁶ red", "b red"]


def test_a_superscript_is_no_digit(server):
    raised = TextBlock(InlineFont(vertAlign="superscript"), "6")
    workbook(["input"], [CellRichText("10", raised)]).save("rows.xlsx")
    run("{{ input }}", "rows.xlsx")
    assert prompts(server) == ["10⁶"]
