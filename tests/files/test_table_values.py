"""A value is the same on its way into a prompt, and out into a table."""

import csv
import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import anyio
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from relaycli import Project, apply
from tests.support.command import relay
from tests.support.upstream import Reply

HARMLESS = [
    *["-5", "-1,234.50", "+1e5", "-15%", "-€9.00", "-3 kg", "007", "-", "--force", "\tindented"],
    *["+49 30 1234", "+1 (555) 010-9999", "+1-555-010-9999", "@handle", "@bob1 thanks!"],
    *["- a bullet", "- Buy milk (two cartons)!\n- Call 10-12"],
]
FORMULAS = [
    *["=1+1", " =1+1", "\t=1+1", "\r=1+1", "\uff1d1+1", "-2+3", "+A1", "-A1*2", '+"a"&B2'],
    *["+cmd|' /C calc'!A0", "-2+3+cmd|' /C calc'!A0", "@SUM(A1:A2)", "\t@SUM(1)", "+LOG10(A1)"],
    *['- a+HYPERLINK("x")', '+importxml ("x")', "-Sheet2!A1"],
]


def prompts(server):
    return [request.prompt for request in server.requests]


def each(source, *flags):
    return relay("run", "ask", "--each", source, "-j", 1, *flags)


def test_only_what_could_run_is_escaped_and_a_second_batch_gets_it_back(server):
    texts = [*HARMLESS, *FORMULAS]
    Path("rows.json").write_text(json.dumps(texts))
    server.script(lambda request: Reply("ok"))
    each("rows.json", "-o", "out.csv")
    with Path("out.csv").open(newline="") as file:
        written = [line["input"] for line in csv.DictReader(file)]
    assert written == [*HARMLESS, *(f"'{text}" for text in FORMULAS)]
    each("out.csv", "--fresh")
    assert prompts(server) == texts * 2


def test_far_dates_in_parquet(server):
    days = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59)]
    table = pa.table({"input": days})
    pq.write_table(table, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    each("spark.parquet", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["input"].to_pylist() == days
    pq.write_table(pa.table({"input": pa.array([2_932_897], pa.date32())}), "later.parquet")
    each("later.parquet")
    assert prompts(server) == ["0001-01-01 00:00:00", "9999-12-31 23:59:59", "10000-01-01"]


def test_nanoseconds_and_zones_come_through(server):
    columns = {
        "input": pa.array([1_772_353_800_000_000_123, -1], pa.timestamp("ns", "Europe/Berlin")),
        "hour": pa.array([1, 1000], pa.time64("ns")),
        "seen": [datetime(2026, month, 1, tzinfo=ZoneInfo("America/New_York")) for month in (1, 7)],
        "fixed": pa.array([0, None], pa.timestamp("us", "+05:30")),
    }
    pq.write_table(table := pa.table(columns), "rows.parquet")
    each("rows.parquet", "-o", "out.parquet")
    assert prompts(server) == [
        "2026-03-01 09:30:00.000000123+01:00",
        "1970-01-01 00:59:59.999999999+01:00",
    ]
    assert pq.read_table("out.parquet", columns=list(columns)).equals(table)
    for name in ("out.parquet", "out.xlsx", "out.csv"):
        each("rows.parquet", "-o", name)
        assert "2 kept" in each("rows.parquet", "-o", name, "--only-failed").stderr


def test_short_floats_are_short_wherever_they_are(server):
    kind = pa.struct({"xs": pa.list_(pa.float32()), "by": pa.map_(pa.string(), pa.float32())})
    cells = [{"xs": [0.1, None], "by": [("a", 0.3)]}, {"xs": None, "by": None}, {"xs": [0.7]}]
    pq.write_table(pa.table({"input": pa.array(cells, kind)}), "rows.parquet")
    each("rows.parquet")
    assert prompts(server) == [
        '{"xs":[0.1,null],"by":[["a",0.3]]}',
        '{"xs":null,"by":null}',
        '{"xs":[0.7],"by":null}',
    ]


@pytest.mark.parametrize(
    ("frame", "asked"),
    [
        (pd.DataFrame({"input": [3, None]}), ["3"]),
        (pd.DataFrame({"input": [3.0, 2.5, None]}), ["2.5", "3.0"]),
        (pd.DataFrame({"input": pd.array([2**60 + 1, None], "Int64")}), [str(2**60 + 1)]),
        (pd.DataFrame({"input": np.array([0.1], "float32")}), ["0.1"]),
        (pd.DataFrame({"input": [np.array([0.1], "float32")]}), ["[0.1]"]),
        (pd.DataFrame({"input": [Decimal("0.00000001")]}), ["0.00000001"]),
        (pl.DataFrame({"input": pl.Series([[0.1]], dtype=pl.List(pl.Float32))}), ["[0.1]"]),
        (pa.table({"input": pa.array([0.1], pa.float32())}), ["0.1"]),
    ],
)
def test_a_frame_and_its_parquet_file(server, frame, asked):
    apply(frame, "ask", progress=False)
    assert sorted(prompts(server)) == asked
    pq.write_table(pa.table(frame), "rows.parquet")
    server.requests.clear()

    async def run_file():
        async with Project() as project, project.batch("ask", "rows.parquet", fresh=True) as batch:
            return [outcome async for outcome in batch]

    anyio.run(run_file)
    assert sorted(prompts(server)) == asked


def test_whole_numbers_keep_their_digits(server):
    rows = [{"input": "a", "id": 2**53 + 1, "ean": 4006381333931}, {"input": "b", "id": 0.5}]
    Path("rows.json").write_text(json.dumps(rows))
    server.script(lambda request: Reply(value={"n": 4.0}))
    schema = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}})
    for name in ("out.parquet", "out.xlsx", "out.csv"):
        each("rows.json", "--schema", schema, "-o", name)
    assert pq.read_table("out.parquet")["id"].to_pylist() == [str(2**53 + 1), "0.5"]
    assert f"a,{2**53 + 1},4006381333931,4,\n" in Path("out.csv").read_text()
    ean = openpyxl.load_workbook("out.xlsx").active["C2"]
    assert (ean.value, ean.number_format) == (4006381333931, "0")


def test_a_text_that_fills_several_cells_is_one_again_as_a_row(server):
    Path("rows.txt").write_text(text := "word " * 10_000 + "end")
    each("rows.txt", "-o", "out.xlsx")
    each("out.xlsx", "--fresh")
    assert prompts(server) == [text, text]
