import csv
import io
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from relaycli import UsageError
from relaycli.files.tables.columns import Columns
from tests.support.rows import read_rows

CLEAN = [{"id": "007", "text": "a, b"}, {"id": "2", "text": 'say "hi"\nthere'}]
BODY = '007,"a, b"\n2,"say ""hi""\nthere"\n'


def rows(content, name="rows.csv", needs=("text",), encoding="utf-8"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(Path(name), Columns(needs, needs), encoding))


SAVED_AS = {
    "clean": f"id,text\n{BODY}",
    "bom and crlf": '\ufeffid,text\r\n007,"a, b"\r\n2,"say ""hi""\nthere"\r\n',
    "old mac": 'id,text\r007,"a, b"\r2,"say ""hi""\nthere"',
    "semicolons": 'id;text\n007;a, b\n2;"say ""hi""\nthere"\n',
    "tabs": 'id\ttext\n007\ta, b\n2\t"say ""hi""\nthere"\n',
    "title": f"Reports, by text length\n\nid,text\n{BODY}",
    "excel hint": 'sep=;\nid;text\n007;a, b\n2;"say ""hi""\nthere"\n',
    "blank rows": f"\n,\nid,text\n,\n{BODY} , \n\n",
    "header case": f"id ,Text \n{BODY}",
    "empty columns": 'id,text,,\n007,"a, b",,\n2,"say ""hi""\nthere"\n',
    "padded": 'id, text\n007, "a, b"\n2, "say ""hi""\nthere"\n',
    "two files joined": 'id,text\n007,"a, b"\nid,text\n2,"say ""hi""\nthere"\n',
}


@pytest.mark.parametrize("name", ["rows.CSV", "export.txt"])
@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_a_table_as_people_save_it(content, name):
    assert rows(content, name) == CLEAN


def test_one_column_has_no_separator():
    assert rows('text\na, b; c\n"d, e"\n') == [{"text": "a, b; c"}, {"text": "d, e"}]


def test_another_encoding():
    assert rows(SAVED_AS["tabs"].encode("utf-16"), encoding="utf-16") == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("r.csv", "Title\nid,txet\n1,a", "no column 'text'.*'id', 'txet'"),
        ("r.csv", "id,text\n1,a\n2,b, c", "r.csv:3: the row has 3 cells"),
        ("r.csv", 'id,text\n1,"a\n2,b', "r.csv:2: the row is malformed"),
        ("r.csv", "id,text\n1", "r.csv:2: the row ends before"),
        ("r.csv", "text,Text\na,b", "two columns"),
        ("r.csv", "Text\nid,text\n1,a", "could be the header"),
        ("r.csv", "id,type,body\n1,image,cat\n2,text,hi", "line above it has as many"),
        ("r.csv", b"text\ncaf\xe9", "--encoding"),
        ("r.txt", "text\na".encode("utf-16-le"), "--encoding"),
        ("r.numbers", b"PK", "Save r.numbers as .xlsx"),
        ("r.xlsx", b"PK", "is no .xlsx workbook"),
        ("r.parquet", b"PAR1", "is no Parquet file"),
        ("r.jsonl", '{"text": 1}\n{"text"', "r.jsonl:2: this is not JSON"),
        ("r.json", '[{"text": 1}, {}]', "item 2: there is no column"),
    ],
)
def test_what_is_ambiguous_is_named(name, content, named):
    with pytest.raises(UsageError, match=named):
        rows(content, name)


@pytest.mark.parametrize(
    ("name", "content", "inputs"),
    [
        ("r.txt", "a, b\r\n\r\n c\u2028d\n", ["a, b", " c\u2028d"]),
        ("r.log", "[INFO] up\n{oops\n", ["[INFO] up", "{oops"]),
        ("r.json", '[\n "a",\n {"Input": "b"}\n]', ["a", "b"]),
        ("r.json", '{"input": "a"}\n{"input": [1]}\n', ["a", [1]]),
        ("piped", '["a", "b"]', ["a", "b"]),
        ("piped", "id,input\n1,a\n", ["a"]),
    ],
)
def test_lines_and_json(name, content, inputs):
    assert [row["input"] for row in rows(content, name, ["input"])] == inputs


def test_a_folder():
    for name in ("in/b.txt", "in/a/z.txt", "in/.hidden/x", "in/out.jsonl"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    found = read_rows(Path("in"), Columns(["input"], ["input"]), leave_out=[Path("in/out.jsonl")])
    assert list(found) == [{"file": name, "input": f"in/{name}"} for name in ("a/z.txt", "b.txt")]


cells = st.text(' ,;\t|"\r\nab0é', max_size=6)


@given(
    st.lists(st.tuples(cells, cells).filter(lambda row: "".join(row).strip())),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_spreadsheet_writes_comes_back(table, delimiter):
    # In a TSV, such a cell cannot be told from rows between two stray quotes.
    assume(delimiter != "\t" or not any("\t" in c and "\n" in c for row in table for c in row))
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *table])
    assert rows(file.getvalue()) == [{"id": first, "text": second} for first, second in table]


@given(
    st.lists(
        st.sampled_from([b"text", b"input", *(bytes([c]) for c in b',;\t"\r\n[]{}: 1\xff\0')])
    ),
    st.sampled_from(["r.csv", "r.json", "r.jsonl", "r"]),
    st.sampled_from(["text", "input"]),
)
def test_any_bytes_give_rows_or_a_message(pieces, name, needed):
    try:
        found = rows(b"".join(pieces), name, [needed])
    except UsageError as error:
        assert name in str(error)  # noqa: PT017
    else:
        assert all(needed in row for row in found)


def test_a_heading_with_a_line_break():
    assert rows('text,"Notes\n(own)"\na,b\n') == [{"text": "a", "Notes\n(own)": "b"}]


def test_json_rows_that_fill_no_variable_are_refused():
    Path("r.jsonl").write_text('{"text": "one"}')
    with pytest.raises(UsageError, match="no column 'input'"):
        list(read_rows(Path("r.jsonl"), Columns(["input"], [])))
