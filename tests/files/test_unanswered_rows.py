"""The lines of rows that were skipped or failed, and what the next batch makes of them."""

import json
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

import relaycli
from relaycli import ModelInvocationError, RowOutcome
from relaycli.files.destination import Destination
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.reader import rows_from_values
from relaycli.files.tables.spooled import Rows
from relaycli.runs.output.file import ResultFile
from relaycli.runs.output.layout import Layout
from relaycli.runs.output.origins import Origins
from relaycli.runs.output.outcomes import JsonLayout
from tests.support.command import json_lines, relay
from tests.support.upstream import Failure, Reply

SCHEMA = {
    "type": "object",
    "properties": {
        "kind": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "why": {"type": "string"},
    },
}
FORMATS = ["o.csv", "o.jsonl", "o.xlsx", "o.parquet"]
SKIPPED = RowOutcome(1, {"id": "1", "text": ""})


def failed(partial_output):
    error = ModelInvocationError("ABORTED", "no")
    error.partial_output = partial_output
    return RowOutcome(1, {"id": "2", "text": "hello"}, error=error)


def write(name, outcome, explode=None):
    names = list(outcome.input)
    with Rows([outcome.input]) as rows, Destination(Path(name), []) as destination:
        layout = JsonLayout(True) if name == "o.jsonl" else Layout(rows, names, SCHEMA, explode)
        origins = Origins(destination, rows, names, Columns((), ()))
        output = ResultFile(destination, layout, rows, origins, None, set())
        output.add(outcome)
        output.commit(counts={})
        output.close()


def read(name):
    """Return a table's lines, with `None` for an empty cell."""
    if name == "o.parquet":
        return [list(line.values()) for line in pq.read_table(name).to_pylist()]
    if name == "o.xlsx":
        return [list(line) for line in openpyxl.load_workbook(name).active.values][1:]
    return pd.read_csv(name, dtype=str).replace({float("nan"): None}).values.tolist()


def run(prompt, *arguments, exits=0, **recipe):
    Path("r.yaml").write_text(json.dumps({"prompt": prompt, **recipe}))
    return json_lines(relay("run", "r.yaml", "--each", *arguments, exits=exits).stdout)


@pytest.mark.parametrize("explode", [None, "tags"])
@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet"])
def test_a_skipped_row_has_only_its_input(name, explode):
    write(name, SKIPPED, explode)
    [line] = read(name)
    assert [cell or None for cell in line] == ["1", None, None, None, None, None]


@pytest.mark.parametrize("variable", ["input", "output", "outputText"])
def test_a_skipped_json_line_is_blank_in_the_next_batch(variable):
    write("o.jsonl", SKIPPED)
    lines = json_lines(Path("o.jsonl").read_text())
    assert lines == [{"row": 1, "input": SKIPPED.input, "skipped": True}]
    [row] = rows_from_values(lines, Columns([variable], [variable]))
    assert row[variable] == ""


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet"])
def test_a_failed_line_keeps_what_was_good(name):
    write(name, failed({"kind": "billing", "tags": ["a", "b"]}), "tags")
    error = "ABORTED: no [partial answer in 'kind', 'tags']"
    assert read(name) == [["2", "hello", "billing", tag, None, error] for tag in "ab"]


def test_a_failed_json_line_keeps_what_was_good():
    write("o.jsonl", failed({"kind": "billing"}))
    [line] = json_lines(Path("o.jsonl").read_text())
    assert (line["output"], line["error"]["code"]) == ({"kind": "billing"}, "ABORTED")


@pytest.mark.parametrize("name", FORMATS)
def test_a_row_stays_failed_only_if_it_needs_the_answer(server, name):
    write(name, failed({"kind": "billing"}))
    is_json = name == "o.jsonl"
    for variable in ("input", "output.kind") if is_json else ("kind", "why"):
        [line] = run("{{ %s }}" % variable, name, exits=1)  # noqa: UP031
        assert line["error"]["message"] == "The row failed in the step before: ABORTED: no"
    assert server.requests == []
    if is_json:
        run("{{ cells.text }}", name, "--map", "cells=input")
    else:
        run("{{ input }}", name, "--map", "input=text")
    assert [request.prompt for request in server.requests] == ["hello"]


def test_a_default_stands_in_for_a_blank_input_and_not_for_an_answer(server):
    Path("t.csv").write_text("tone,input,label,error\n,a,,ABORTED: no\n")
    run("{{ input }} {{ label }}", "t.csv", vars={"label": "none"}, exits=1)
    run("{{ input }} {{ tone }}", "t.csv", vars={"tone": "plain"})
    assert [request.prompt for request in server.requests] == ["a plain"]


def test_a_frame_goes_down_a_chain_as_a_table_does(server):
    server.script(lambda request: Failure(400) if request.prompt == "2 bad" else Reply("ok"))
    frame = pd.DataFrame({"input": ["good", "bad"]})
    for prompt in ("1 {{ input }}", "2 {{ input }}", "{{ answer_output }}", "4 {{ input }}"):
        frame = relaycli.apply(frame, {"prompt": prompt})
    assert "step before" in frame["answer_answer_error"][1]
    assert frame["answer_answer_answer_error"].isna().all()
