"""Workbooks, Parquet files and patterns. Other libraries than relay's write and read the files."""

import csv
import json
import subprocess
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from relaycli import Project, UsageError
from relaycli.files.tables.cell_formats import as_shown
from relaycli.runs.output import parquet, workbook
from tests.support.command import RELAY, json_lines, relay
from tests.support.system import resource
from tests.support.upstream import Failure, Reply

INVOICE = {
    "type": "object",
    "properties": {
        "total": {"type": "number"},
        "items": {
            "anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Item"}}, {"type": "null"}]
        },
        "paid": {"type": ["boolean", "null"]},
    },
    "$defs": {
        "Item": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "count": {"type": "integer"}},
        }
    },
}
ITEMS = [{"name": "=nail", "count": 3}, {"name": "007", "count": 1}]
WITH_SCHEMA = ["--schema", json.dumps(INVOICE)]


def write_workbook(path="rows.xlsx", **sheets):
    """A cell is a value, or a value and its number format."""
    with xlsxwriter.Workbook(path) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for down, row in enumerate(rows):
                for across, cell in enumerate(row):
                    value, *shown = cell if isinstance(cell, tuple) else (cell,)
                    formats = [book.add_format({"num_format": each}) for each in shown]
                    sheet.write(down, across, value, *formats)


def read_table(path):
    """Any table as a list of mappings."""
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pylist()
    if path.endswith(".jsonl"):
        return [
            line["input"] | {"output": line.get("outputText"), "error": line.get("error")}
            for line in json_lines(Path(path))
        ]
    if path.endswith(".xlsx"):
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        header, *rows = sheet.to_python()
        return [dict(zip(header, row, strict=True)) for row in rows]
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.endswith(".tsv") else ","))


def each(source, *flags, **settings):
    return relay("run", "ask", "--each", source, *flags, **settings)


def inputs(done):
    return [line["input"] for line in json_lines(done.stdout)]


def test_a_workbook_reads_as_it_shows(server):
    cells = {
        "Input": 42.0,
        "day": (date(2026, 3, 1), "dd/mm/yyyy"),
        "at": (datetime(2026, 3, 1, 9, 30), "d mmm yy h:mm"),
        "zip": (501, "00000"),
        "code": "007",
        "sum": 0.1 + 0.2,
        "note": "a\r\nb _x0041_",
        "done": True,
        "blank": None,
    }
    rows = [["Tickets of March"], [], [None, *cells], [], [None, *cells.values()]]
    write_workbook(Cover=[["Nothing here"]], March=rows)
    done = each("rows.xlsx", "-o", "out.xlsx")
    assert "sheet 'March' is read with row 3 as its header" in done.stderr
    assert server.requests[0].prompt == "42"
    same = {"zip": "00501", "code": "007", "sum": 0.3, "note": cells["note"], "done": True}
    shown = {"input": 42, "day": "2026-03-01", "at": "2026-03-01 09:30:00", "blank": None}
    assert inputs(each("rows.xlsx")) == [same | shown]
    typed = {
        "input": 42,
        "day": date(2026, 3, 1),
        "at": datetime(2026, 3, 1, 9, 30),
        "output": "42",
    }
    assert read_table("out.xlsx") == [same | typed | {"blank": "", "error": ""}]
    each("rows.xlsx", "-o", "out.parquet")
    assert read_table("out.parquet") == [same | typed | {"blank": None, "error": None}]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (12345678, "000-00-0000", "012-34-5678"),
        (7, '"INV-"0000', "INV-0007"),
        (1234567, r"00\ 00", "12345 67"),
        (5551234567, "(000) 000-0000;@", "(555) 123-4567"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (5, "0.##", 5),
        (5, "0", 5),
        (5, "0.00", 5),
        (1200, "#,##0", 1200),
        (1e15, "General", 10**15),
        (1234567890123456.0, "General", 1234567890123456),
        (1.5e18, "0", 15 * 10**17),
        (1.5e18, "General", 1.5e18),
        (datetime(2026, 3, 1), '[$-409]mmmm d, yyyy "hours"', date(2026, 3, 1)),
    ],
)
def test_number_formats(value, number_format, shown):
    assert repr(as_shown(value, number_format)) == repr(shown)


def test_choosing_a_sheet(server):
    write_workbook(First=[["input"], ["a"]], Second=[["input"], ["b"]])
    done = each("rows.xlsx")
    assert inputs(done) == [{"input": "a"}]
    assert "not 'Second'" in done.stderr
    assert inputs(each("rows.xlsx", "--sheet", "second")) == [{"input": "b"}]
    assert "Did you mean 'Second'" in each("rows.xlsx", "--sheet", "Secnd", exits=2).stderr
    assert "--sheet is for a workbook" in each("-", "--sheet", "First", exits=2).stderr


def test_a_formula_is_its_result_and_never_silently_blank(server):
    for result, exits in (("two", 0), ("", 1), (0, 1)):
        with xlsxwriter.Workbook("rows.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["id", "input"])
            sheet.write(1, 0, 1)
            sheet.write_formula(1, 1, '="two"', None, result)
        done = each("rows.xlsx", exits=exits)
    assert "Cell B2 ('input') is a formula with no saved result" in done.stdout
    assert [request.prompt for request in server.requests] == ["two"]


def test_a_merged_cell_stands_in_each_of_its_rows(server):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:B1", "Title")
        sheet.write_column("A2", ["input", "a", "b", "c"])
        sheet.write("B2", "team")
        sheet.merge_range("B3:B4", "red")
    assert [row["team"] for row in inputs(each("rows.xlsx"))] == ["red", "red", None]


def test_notes_and_titles_are_not_taken_for_the_header(server):
    notes = [["id", "A number"], ["input", "The text"]]
    write_workbook(Readme=notes, Data=[["id", "input"], [1, "a"]])
    assert inputs(each("rows.xlsx")) == [{"id": 1, "input": "a"}]
    write_workbook(Data=[["Made", "today"], [], ["id", "text", "team"], [1, "a", "x"]])
    assert "Its columns: 'id', 'text', 'team'" in each("rows.xlsx", exits=2).stderr


def test_text_stays_text_in_a_workbook(server):
    texts = [
        "=1+1",
        "#N/A",
        "{=A1}",
        "<r><t>x</t></r>",
        "0012",
        "\x1b[31m",
        " padded ",
        "😀" * 40_000,
    ]
    Path("rows.json").write_text(json.dumps([{"input": t, "id": 2**60} for t in texts]))
    server.script(lambda request: Reply(request.prompt))
    each("rows.json", "-o", "out.xlsx")
    lines = read_table("out.xlsx")
    for name in ("input", "output"):
        parts = [[cell for key, cell in line.items() if key.startswith(name)] for line in lines]
        assert list(map("".join, parts)) == texts
        assert max(len(part.encode("utf-16-le")) for part in parts[-1]) <= 2 * 32_767
    assert lines[0]["id"] == str(2**60)
    assert b"<f>" not in zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")


def test_parquet_keeps_its_types(server):
    columns = {
        "Input": pa.array(["a", "b"]).dictionary_encode(),
        "id": [2**60, None],
        "day": [date(2026, 3, 1), None],
        "at": [datetime(2026, 3, 1, 9, 30, tzinfo=UTC), None],
        "hour": [time(9, 30), None],
        "price": [Decimal("1.50"), None],
        "tags": [["x"], []],
        "who": [{"name": "Ada", "age": 36}, None],
    }
    table = pa.table(columns)
    pq.write_table(table, "rows.parquet", compression="zstd")
    server.script(Reply(value={"total": 5, "items": ITEMS, "paid": None}), Failure(400))
    each("rows.parquet", *WITH_SCHEMA, "-j", 1, "-o", "out.parquet", exits=1)
    written = pq.read_table("out.parquet")
    expected = table.rename_columns({"Input": "input"})
    assert written.select(expected.column_names).to_pylist() == expected.to_pylist()
    assert written["items"].to_pylist() == [ITEMS, None]
    assert written["total"].type == pa.float64()
    assert written["paid"].type == pa.bool_()


def test_a_parquet_uuid_reads_as_one(server):
    key = UUID(int=2**127)
    pq.write_table(pa.table({"input": pa.array([key.bytes], pa.uuid())}), "rows.parquet")
    assert inputs(each("rows.parquet")) == [{"input": str(key)}]
    assert inputs(each("*.parquet")) == [{"input": str(key)}]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=4))
def test_any_answers_make_a_parquet_file(values):
    with Path("out.parquet").open("w+b") as file:
        parquet.write_lines(file, ["cell"], [{"cell": value} for value in values], {}, {})
    theirs = pq.ParquetFile("out.parquet")
    cells = theirs.read()["cell"].to_pylist()
    assert [cell is None for cell in cells] == [value is None for value in values]


@given(st.lists(st.text(min_size=1) | st.from_regex(r"(_|x|005F|0041){1,9}", fullmatch=True)))
def test_any_text_comes_back_from_a_workbook(texts):
    lines = [{"cell": text, "n": number} for number, text in enumerate(texts)]
    with Path("out.xlsx").open("w+b") as file:
        workbook.write_lines(file, ["cell", "n"], lines, {}, {})
    assert list(workbook.read_lines(Path("out.xlsx"))) == lines


def write_large(name):
    piece = "x" * 2**20
    if name == "parts.xlsx":
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for number in range(1025):
                archive.writestr(f"xl/{number}", piece)
    else:
        column = pa.chunked_array([pa.array([piece])] * 1025)
        pq.write_table(pa.table({"input": column}), name, use_dictionary=False, compression="zstd")


@pytest.mark.parametrize("name", ["parts.xlsx", "group.parquet"])
def test_what_expands_past_the_limit_is_refused_unread(server, name):
    write_large(name)
    done = subprocess.run(
        [*RELAY, "run", "ask", "--each", name],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)),
    )
    assert done.returncode == 2
    assert "expands past the limit of 1 GiB" in done.stderr


def test_a_pattern_takes_the_files_that_match(server):
    for name in ("in/a.txt", "in/deep/b.txt", "in/c.md", "in/.d.txt", "[1].txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("text")

    def files(pattern, *flags):
        return [row.get("file") for row in inputs(each(pattern, *flags))]

    assert files("in/**/*.txt") == ["in/a.txt", "in/deep/b.txt"]
    assert files("in/**") == ["in/a.txt", "in/c.md", "in/deep/b.txt"]
    assert files("[1].txt") == [None]
    assert "No file matches in/*.csv" in each("in/*.csv", exits=2).stderr
    assert "is an input" in each("in/**/*", "-o", "in/out.csv", exits=2).stderr
    each("in/*.txt", "-o", "in/out.csv")


def test_map_and_keep(server):
    Path("rows.csv").write_text("Export\n\nID,Ticket Text,input\n1,red,not this\n")
    each("rows.csv", "--map", "input=ticket text", "--keep", "id", "-o", "out.csv")
    assert read_table("out.csv") == [{"ID": "1", "output": "RED", "error": ""}]
    assert inputs(each("rows.csv", "--keep", "Ticket Text")) == [{"Ticket Text": "red"}]
    for flags, cause in [
        (["--map", "input=body"], "no column 'body'"),
        (["--map", "inptu=ID"], "Did you mean 'input'"),
        (["--keep", "idd"], "Did you mean 'ID'"),
        (["--explode", "items"], "needs a table"),
        (["--explode", "total", "-o", "out.csv", *WITH_SCHEMA], "no array 'total'"),
    ]:
        assert cause in each("rows.csv", *flags, exits=2).stderr
    assert len(server.requests) == 2


@pytest.mark.anyio
async def test_explode_from_python(server):
    def invoice(request):
        items = {"two": ITEMS, "none": []}.get(request.prompt)
        return Failure(400) if items is None else Reply(value={"total": 2.5, "items": items})

    server.script(invoice)
    rows = [{"text": text, "other": 1} for text in ("two", "none", "bad")]
    options = {"map": {"input": "text"}, "keep": ["text"], "explode": "items", "schema": INVOICE}
    async with Project() as project:
        async with project.batch("ask", rows, output="out.xlsx", **options) as outcomes:
            assert [outcome.row async for outcome in outcomes] == [1, 2, 3]
        with pytest.raises(UsageError, match="explode= needs a table"):
            project.batch("ask", rows, **options)
    lines = read_table("out.xlsx")
    assert list(lines[0]) == ["text", "total", "items.name", "items.count", "paid", "error"]
    assert [list(line.values())[:4] for line in lines] == [
        ["two", 2.5, "=nail", 3],
        ["two", 2.5, "007", 1],
        ["none", 2.5, "", ""],
        ["bad", "", "", ""],
    ]


def fails_on(*words):
    return lambda request: Failure(400) if request.prompt in words else Reply("old")


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv", ".xlsx", ".parquet"])
def test_only_failed_keeps_the_other_rows(server, suffix):
    texts = ["=a", "bad", "two\r\nlines", "=a"]
    extra = {"day": date(2026, 3, 1), "share": 1 / 3, "price": Decimal("1.50"), "ok": True}
    extra["local"] = datetime(2026, 3, 1, 9, 30, 0, 999_999)
    rows = [{"input": text, "at": datetime.now(UTC), "tags": ["x"], **extra} for text in texts]
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    server.script(fails_on("bad"))
    each("rows.parquet", "-o", out := f"out{suffix}", exits=1)
    before = read_table(out)

    pq.write_table(pa.Table.from_pylist([rows[0] | {"input": "more"}, *rows]), "rows.parquet")
    server.script(Reply("new"))
    again = ["rows.parquet", "-o", out, "--only-failed", "--system", "Another recipe."]
    assert [line["row"] for line in json_lines(each(*again, "--dry-run").stdout)] == [1, 3]
    assert "5 rows: 3 kept, 2 answered" in each(*again).stderr
    after = read_table(out)
    assert [line["output"] for line in after] == ["new", "old", "new", "old", "old"]
    assert [after[1], *after[3:]] == [before[0], *before[2:]]
    assert "5 kept, 0 answered" in each(*again).stderr
    assert read_table(out) == after
    assert len(server.requests) == 3 + 2  # Two of the first rows are equal.


def test_only_failed_takes_an_output_that_someone_has_worked_on(server):
    Path("rows.csv").write_text("id,input\n1,a\n2,b\n003,c\n")
    saved = "\ufeffid;input;output;error;seen\n3;c;by hand;;yes\n2;b;;ABORTED: no;later\n1;a;x;;\n"
    Path("out.csv").write_text(saved)
    each("rows.csv", "-o", "out.csv", "--only-failed", "--limit", 2)
    kept = [(line["output"], line["seen"]) for line in read_table("out.csv")]
    assert kept == [("x", ""), ("B", "later"), ("by hand", "yes")]


@pytest.mark.parametrize(
    ("second_line", "name"),
    [
        (["b", "typed", "RATE_LIMITED: no"], "out.csv"),
        (["gone", "an answer", ""], "out.csv"),
        (["b", "", "RATE_LIMITED: no"], "out.xlsx"),
    ],
)
def test_only_failed_backs_up_what_it_cannot_carry_over(server, second_line, name):
    Path("rows.txt").write_text("a\nb\n")
    lines = [["input", "output", "error"], ["a", "x", ""], second_line]
    Path("out.csv").write_text("\n".join(map(",".join, lines)))
    write_workbook("out.xlsx", Results=lines, Summary=[["Mine"]])
    before, backup = Path(name).read_bytes(), Path(name).with_stem("out.backup-1")
    assert f"kept as {backup}" in each("rows.txt", "-o", name, "--only-failed").stderr
    each("rows.txt", "-o", name, "--only-failed")
    assert [path.read_bytes() for path in Path().glob("*backup*")] == [before]


def test_only_failed_with_exploded_lines(server):
    Path("rows.txt").write_text("a\nb\n")
    command = ["rows.txt", "-o", "out.csv", *WITH_SCHEMA, "--explode", "items", "-j", 1]
    server.script(Failure(400), Reply(value={"items": ITEMS}))
    each(*command, exits=1)
    each(*command, "--only-failed", "--fresh")
    assert [line["input"] for line in read_table("out.csv")] == list("aabb")
    unexploded = each("rows.txt", "-o", "out.csv", *WITH_SCHEMA, "--only-failed", exits=2)
    assert "Explode the same array" in unexploded.stderr
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("earlier", "flags", "cause"),
    [
        (None, [], "There is no out.csv"),
        ("team,input,output\nx,a,A\n", [], "has no column 'error'"),
        ("team,input,output,error\ny,z,Z,\n", [], "no row has 'y' as its 'team'"),
        ("team,input,renamed,error\nx,a,A,\n", [], "no column 'output' for the answers"),
        ("team,output,error\nx,B,\n", ["--keep", "team"], "Rows 1 and 2 look the same"),
    ],
)
def test_only_failed_refuses_what_it_cannot_match(server, earlier, flags, cause):
    Path("rows.csv").write_text("team,input\nx,a\nx,b\n")
    if earlier:
        Path("out.csv").write_text(earlier)
    assert cause in each("rows.csv", "-o", "out.csv", "--only-failed", *flags, exits=2).stderr
    assert server.requests == []
