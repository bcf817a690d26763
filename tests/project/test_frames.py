"""`apply` and `run_sync`."""

import datetime
import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import relaycli
from tests.support.command import wait_until
from tests.support.upstream import Failure, Reply

SCHEMA = {
    "type": "object",
    "properties": {"size": {"type": "integer"}, "letters": {"type": "array"}},
}
MEASURE = {"prompt": "{{ input }}", "schema": SCHEMA}
DAY = datetime.date(2026, 1, 2)
CELLS = {"input": ["ab", "bad", "c"], "day": [DAY] * 3, "blob": [b"\xff"] * 3}


def measuring(request):
    text = request.prompt
    return Failure(400) if text == "bad" else Reply(value={"size": len(text), "letters": [*text]})


@pytest.fixture(autouse=True)
def model(upstream):
    upstream.script(measuring)
    own = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    Path("relay.yaml").write_text(json.dumps({"default": "own", "profiles": {"own": own}}))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_same_kind_comes_out_with_more_columns(kind):
    frame = kind(CELLS)
    labelled = relaycli.apply(frame, MEASURE)
    assert type(labelled) is type(frame)
    cells = pa.table(labelled).to_pydict()
    assert list(cells) == [*CELLS, "size", "letters", "error"]
    assert {name: cells[name] for name in CELLS} == CELLS
    assert cells["size"] == [2, None, 1]
    assert cells["letters"] == [["a", "b"], None, ["c"]]
    assert [bool(error) for error in cells["error"]] == [False, True, False]


def test_pandas_keeps_its_index_and_types():
    frame = pd.DataFrame({"text": ["ab", None, "c"], "n": [1, 2, 3]}, index=[7, 7, 5])
    frame = frame.astype({"text": "category", "n": "int8"})
    labelled = relaycli.apply(frame, MEASURE, map={"input": "text"})
    pd.testing.assert_frame_equal(labelled[["text", "n"]], frame)
    assert labelled["size"].tolist() == [2, pd.NA, 1]
    assert labelled["error"].isna().all()
    exploded = relaycli.apply(frame, MEASURE, map={"input": "text"}, explode="letters")
    assert exploded.index.tolist() == [7, 7, 7, 5]


def test_an_empty_frame_gets_the_columns(upstream):
    labelled = relaycli.apply(pd.DataFrame({"input": []}), MEASURE)
    assert list(labelled) == ["input", "size", "letters", "error"]
    assert upstream.requests == []


def test_groups_are_a_frame_of_their_own(upstream):
    steps = [{"name": "all", "group_by": "who", **MEASURE}]
    frame = pl.DataFrame({"who": ["x", "y", "x"], "input": ["a", "b", "c"]})
    groups = relaycli.apply(frame, {"steps": steps})
    assert groups.select("who", "count", "all.size").rows() == [("x", 2, 4), ("y", 1, 1)]


def test_mistakes_cost_nothing(upstream):
    with pytest.raises(relaycli.UsageError, match="no column 'input'"):
        relaycli.apply(pd.DataFrame({"text": ["a"]}), MEASURE)
    with pytest.raises(TypeError, match="not list"):
        relaycli.apply([{"input": "a"}], MEASURE)
    assert upstream.requests == []


async def test_both_block_inside_a_running_loop(capsys):
    assert relaycli.run_sync(MEASURE, "abc").output["size"] == 3
    assert relaycli.apply(pd.DataFrame({"input": ["a"]}), MEASURE)["size"].tolist() == [1]
    assert capsys.readouterr().err == "1 of 1 rows\n"


def test_ctrl_c_loses_no_answer(upstream):
    upstream.script(Reply("ok", delay=0.3))
    Path("script.py").write_text(
        "import pyarrow, relaycli\n"
        "relaycli.apply(pyarrow.table({'input': [*map(str, range(24))]}), 'ask', jobs=4)"
    )
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.PIPE) as process:
        wait_until(lambda: len(upstream.requests) > 4)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].rstrip().endswith(b"KeyboardInterrupt")
    assert len(upstream.requests) < 24
    subprocess.run([sys.executable, "script.py"], check=True)
    assert len(upstream.requests) == 24


def test_the_output_file_is_exploded_as_the_frame_is():
    frame = pd.DataFrame({"input": ["ab"]})
    labelled = relaycli.apply(frame, MEASURE, explode="letters", output="o.csv")
    assert list(pd.read_csv("o.csv")["letters"]) == list(labelled["letters"]) == ["a", "b"]


def test_a_condition_and_keep_see_columns_that_the_recipe_does_not_use(upstream):
    frame = pd.DataFrame({**CELLS, "Unit Price": [5, 1, 9], "id": [7, 8, 9]})
    labelled = relaycli.apply(frame, MEASURE, where="unit_price > 2", keep=["id"], output="o.csv")
    assert labelled["size"].dropna().to_dict() == {0: 2, 2: 1}
    assert pd.read_csv("o.csv")["id"].tolist() == [7, 8, 9]
    assert len(upstream.requests) == 2
