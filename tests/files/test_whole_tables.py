"""Every value of a table reaches the model, and every result and edit stays."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from relaycli import FilePart, Project
from relaycli.files.documents.number_formats import formatted
from tests.support.command import relay
from tests.support.documents import picture, sent_files, write_docx, write_pdf
from tests.support.upstream import Failure, Reply

OFFICE = Path(__file__).parents[1] / "data" / "office"
PRICED = {"prices": {"prompt": "{{ input }} {{ rate }} {{ price }} {{ code }}"}}
ITEMS = json.dumps(
    {"type": "object", "properties": {"items": {"type": "array", "items": {"type": "string"}}}}
)


def prompts(server):
    return sorted(request.prompt for request in server.requests)


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def write_table(name, rows):
    with Path(name).open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def failing_on(word):
    return lambda request: Failure(400) if word in request.prompt else Reply(request.prompt.upper())


def write_prices():
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in [
        ("input", "rate", "price", "code"),
        ("Saw", 0.15, 9, 42),
        ("Awl", 0.2, 1234.5, 7),
        ("Hid", 0.3, 1, 1),
    ]:
        sheet.append(row)
    for row in sheet.iter_rows(min_row=2, min_col=2):
        for cell, form in zip(row, ("0%", '"€"#,##0.00', "00000"), strict=True):
            cell.number_format = form
    sheet.row_dimensions[4].hidden = True
    workbook.save("prices.xlsx")


@pytest.mark.parametrize("name", ["prices.xlsx", "prices.xls", "prices.ods"])
def test_numbers_as_they_show(server, configure, name):
    configure(recipes=PRICED)
    write_prices() if name.endswith("xlsx") else shutil.copy(OFFICE / name, name)
    assert "left out 1 hidden row" in relay("run", "prices", "--each", name).stderr
    assert prompts(server) == ["Awl 20% €1,234.50 00007", "Saw 15% €9.00 00042"]


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (0.12345, "0.0%", "12.3%"),
        (-1234.5, "#,##0.00;(#,##0.00)", "(1,234.50)"),
        (-9, "[$€-407] #,##0.00", "-€ 9.00"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_)', "$-"),
        (2.5, '0 "kg"', "3 kg"),
        (1_500_000, '0.0,,"M"', "1.5M"),
        (0.5, "#.##", ".5"),
        (0.5, "General", None),
        (0.5, "# ?/?", "1/2"),
        (123456, "0.00E+00", "1.23E+05"),
        (1534, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "1.5K"),
    ],
)
def test_number_formats(value, form, shown):
    assert formatted(value, form) == shown


def strict(name, data):
    return name, data.replace(
        b"schemas.openxmlformats.org/spreadsheetml/2006/main",
        b"purl.oclc.org/ooxml/spreadsheetml/main",
    )


@pytest.mark.parametrize(
    "change",
    [
        strict,
        lambda name, data: (name.replace("sheet1", "Sheet1"), data),
        lambda name, data: (name.replace("/", "\\"), data),
        lambda name, data: (name, data.replace(b'<c r="A3"', b'<c r="A3" s=""')),
    ],
)
def test_workbooks_from_other_programs(server, change):
    write_prices()
    with zipfile.ZipFile("prices.xlsx") as usual, zipfile.ZipFile("odd.xlsx", "w") as odd:
        for name in usual.namelist():
            odd.writestr(*change(name, usual.read(name)))
    relay("run", "ask", "--each", "odd.xlsx", "--map", "input=rate")
    assert prompts(server) == ["15%", "20%"]


def test_columns_of_one_name_that_no_recipe_uses(server):
    Path("rows.csv").write_text("input,note,note\na,b,c\n")
    line = json.loads(relay("run", "ask", "--each", "rows.csv").stdout)
    assert line["input"] == {"input": "a", "note": "b", "note_2": "c"}


def test_a_folder_of_parquet_parts(server):
    rows = pa.table(
        {
            "input": ["a", None, "c"],
            "size": pa.array([16777216.0, None, 123456.79], pa.float32()),
            "year": [1, 1, 2],
        }
    )
    pq.write_to_dataset(rows, "parts", partition_cols=["year"])
    Path("parts/_SUCCESS").touch()
    lines = relay("run", "ask", "--each", "parts").stdout.splitlines()
    assert [json.loads(line)["input"] for line in lines] == [
        {"input": "a", "size": 16777216.0, "year": "1"},
        {"input": None, "size": None, "year": "1"},
        {"input": "c", "size": 123456.79, "year": "2"},
    ]


def test_objects_with_free_keys_go_into_parquet_as_json(server):
    server.script(
        lambda request: Reply(value={"counts": {f"{request.prompt}{n}": n for n in range(30)}})
    )
    schema = json.dumps({"type": "object", "properties": {"counts": {"type": "object"}}})
    relay(
        "run",
        "ask",
        "--each",
        "-",
        "--schema",
        schema,
        "-o",
        "o.parquet",
        stdin="\n".join("abcdefghij"),
    )
    assert json.loads(pq.read_table("o.parquet")["counts"][9].as_py())["j29"] == 29


def test_messages_name_the_cause(server):
    Path("rows.csv").write_text("input\na\0b\n")
    assert (
        "rows.csv:2: the line has a NUL"
        in relay("run", "ask", "--each", "rows.csv", exits=2).stderr
    )
    for text in ("prompt:\xa0Hello", "system: Hi\nprompt:\xa0Hello\ntools: []"):
        Path("r.yaml").write_text(text)
        assert "no-break space" in relay("run", "r.yaml", exits=2).stderr
    Path("r.yaml").write_text("prompt: objet:\xa0un")
    relay("run", "r.yaml")


def test_attach(server):
    Path("in/docs").mkdir(parents=True)
    Path("in/docs/a.txt").write_text("Letter")
    Path("in/.env").write_text("secret")
    picture().save("in/docs/b.png")
    names = ["docs/a.txt", "docs\\b.png", "docs/gone.pdf", "", ".env", "../../outside.txt", "docs"]
    write_table("in/rows.csv", [{"id": at, "Scan File": name} for at, name in enumerate(names)])
    relay(
        "run",
        "ask",
        "Read:",
        "--each",
        "in/rows.csv",
        "--attach",
        "scan_file",
        "-o",
        "o.csv",
        exits=1,
    )
    assert "Read:\n\nLetter" in prompts(server)
    assert sum(len(sent_files(request)) for request in server.requests) == 1
    causes = ["", "", "No such file", "", "hidden", "outside", "not a file"]
    for line, cause in zip(table("o.csv"), causes, strict=True):
        assert cause in line["error"]
        assert bool(cause) == bool(line["error"])


async def test_cells_from_python(server):
    class NaTType:
        pass

    part = FilePart.from_bytes(write_pdf("a.pdf", "Invoice 7"))
    async with (
        Project() as project,
        project.batch("ask", [{"input": part, "day": NaTType()}]) as batch,
    ):
        [outcome] = [each async for each in batch]
    assert outcome.input["day"] is None
    assert prompts(server) == ["Invoice 7"]


def test_lines_that_look_alike_are_never_guessed(server):
    Path("rows.csv").write_text("customer,input\nAcme,good\nAcme,bad\n")
    command = ("run", "ask", "--each", "rows.csv", "--keep", "customer", "-o")
    server.script(failing_on("bad"))
    relay(*command, "o.csv", exits=1)
    relay(*command, "o.jsonl", exits=1)
    write_table("o.csv", table("o.csv")[::-1])
    Path("o.jsonl").write_text("".join(Path("o.jsonl").read_text().splitlines(True)[::-1]))
    server.script(failing_on("nothing"))
    assert "cannot be told apart" in relay(*command, "o.csv", "--only-failed", exits=2).stderr
    relay(*command, "o.jsonl", "--only-failed")
    assert [
        json.loads(line)["outputText"] for line in Path("o.jsonl").read_text().splitlines()
    ] == ["GOOD", "BAD"]


def test_an_empty_array_is_an_answer(server):
    server.script(Reply(value={"items": []}))
    command = ("run", "ask", "--each", "-", "--schema", ITEMS, "--explode", "items", "-o", "o.csv")
    relay(*command, stdin="a\n")
    relay(*command, "--only-failed", "--temperature", "1", stdin="a\n")
    assert len(server.requests) == 1


def test_a_note_is_no_answer_and_stays(server):
    write_table("o.csv", [{"input": "a", "output": "", "error": "", "note": "ask again"}])
    relay("run", "ask", "--each", "-", "-o", "o.csv", "--only-failed", stdin="a\n")
    assert table("o.csv") == [{"input": "a", "output": "A", "error": "", "note": "ask again"}]


def test_only_an_edited_output_is_backed_up(server):
    command = ("run", "ask", "--each", "-", "-o", "o.csv")
    relay(*command, stdin="a\n")
    relay(*command, stdin="b\n")
    assert not list(Path().glob("o.backup*"))
    Path("o.csv").write_text(edited := Path("o.csv").read_text().replace("B", "Mine"))
    relay(*command, "--only-failed", stdin="b\n")
    assert "o.backup-1.csv" in relay(*command, stdin="b\n").stderr
    assert Path("o.backup-1.csv").read_text() == edited


def test_a_failure_stays_one_down_a_chain(server):
    relay("run", "ask", "--each", "-", "-o", "1.csv", stdin="good\nbad\n")
    server.script(failing_on("BAD"))
    relay("run", "ask", "--each", "1.csv", "--map", "input=output", "-o", "2.csv", exits=1)
    server.requests.clear()
    relay("run", "ask", "Third", "--each", "2.csv", "--map", "input=answer_output", exits=1)
    assert prompts(server) == ["Third\n\nGOOD"]


def test_a_batch_that_is_piped_into_another_gives_its_answers(server):
    first = relay("run", "ask", "--each", "-", stdin="a\n").stdout
    relay("run", "ask", "--each", "-", stdin=first)
    assert prompts(server) == ["A", "a"]


@pytest.mark.parametrize("difference", [{"headers": {"x-route": "b"}}, {"accepts": ["pdf"]}])
def test_profiles_that_differ_in_their_route_keep_their_own_answers(server, configure, difference):
    plain = {"provider": "openai-compatible", "model": "m", "base_url": server.url}
    configure(
        profiles={"other": plain | difference, "keyed": plain | {"headers": {"x-api-key": "k"}}}
    )
    for name in ("other", "main", "other", "main", "keyed"):
        relay("run", "ask", "--each", "-", "-m", name, stdin="a\n")
    assert len(server.requests) == 2


def test_a_released_cache_answers_only_the_profile_that_made_it(server, configure):
    plain = {"provider": "openai-compatible", "model": "m", "base_url": server.url}
    configure(profiles={"other": plain})
    relay("run", "ask", "--each", "-", "-m", "other", stdin="a\n")
    [entry] = Path.home().rglob("v2/*/*.jsonl")
    record = json.loads(entry.read_text())
    del record["relay"]["at"]  # As a release wrote it, whatever the profile's headers.
    entry.write_text(json.dumps(record) + "\n")
    configure(profiles={"other": plain | {"headers": {"x-route": "b"}}})
    for name, calls in (("other", 1), ("main", 2), ("other", 2)):
        relay("run", "ask", "--each", "-", "-m", name, stdin="a\n")
        assert len(server.requests) == calls


def test_a_dry_run_counts_a_pdf_as_it_will_be_sent(server):
    Path("in").mkdir()
    write_pdf("in/a.pdf", "Forty characters of text stand on a page")
    assert "about 10 → 200 tokens" in relay("run", "ask", "--each", "in", "--dry-run").stderr


def test_an_exploded_line_names_its_file_and_does_not_repeat_it(server):
    Path("in").mkdir()
    write_docx("in/a.docx")
    server.script(Reply(value={"items": ["x", "y"]}))
    command = ("run", "ask", "--each", "in", "--schema", ITEMS, "--explode", "items", "-o", "o.csv")
    relay(*command)
    assert [(line["file"], line["items"]) for line in table("o.csv")] == [
        ("a.docx", "x"),
        ("a.docx", "y"),
    ]
    assert "Invoice" not in Path("o.csv").read_text()
    assert "1 kept" in relay(*command, "--only-failed").stderr
