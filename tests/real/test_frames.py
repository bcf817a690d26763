"""`apply` in a real Jupyter kernel, and on a local Dask cluster."""

import os
import re
from pathlib import Path

import pytest

from tests.real.conftest import output_of
from tests.support.command import ROOT
from tests.support.manual import blocks_of
from tests.support.upstream import Reply

IN_A_KERNEL = """
import sys
from jupyter_client.manager import run_kernel

def show(message):
    print(message["content"].get("text", ""), end="")

with run_kernel() as kernel:
    reply = kernel.execute_interactive(sys.argv[1], output_hook=show, timeout=120)["content"]
    assert reply["status"] == "ok", reply
"""
CELL = """
import pandas, polars, relaycli
for library in (pandas, polars):
    labelled = relaycli.apply(library.DataFrame({"input": ["a", "b"]}), "triage", model="gpu")
    print(type(labelled) is library.DataFrame, list(labelled["label"]))
print(relaycli.run_sync("triage", "c", model="gpu").output)
"""
ON_A_CLUSTER = """
import dask.dataframe, pandas, relaycli
from dask.distributed import Client

if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        frame = pandas.DataFrame({{"input": [f"row {{n}}" for n in range(200)]}})
        tickets = dask.dataframe.from_pandas(frame, npartitions=8)
{}
        whole = labelled.compute()
        print(whole.index.tolist() == [*range(200)], whole["label"].equals(whole["input"]))
"""


@pytest.fixture
def python(upstream):
    upstream.script(lambda request: Reply(value={"label": request.prompt}))
    Path("profiles.yaml").write_text(f"""
profiles: {{gpu: {{provider: openai-compatible, model: m, base_url: "{upstream.url}"}}}}
recipes: {{triage: {{prompt: "{{{{ input }}}}", schema: {{properties: {{label: {{type: string}}}}}}}}}}
""")  # noqa: E501
    own = {"PYTHONPATH": str(ROOT), "RELAY_PROFILES": str(Path("profiles.yaml").absolute())}
    program = ROOT / ".real/notebook/bin/python"
    return lambda *arguments: output_of(program, *arguments, env=os.environ | own)


def test_in_a_jupyter_kernel(python, upstream):
    shown = python("-c", IN_A_KERNEL, CELL)
    assert shown.count("True ['a', 'b']") == 2
    assert "2 of 2 rows · 2 cached" in shown
    assert "{'label': 'c'}" in shown
    assert len(upstream.requests) == 3


def test_the_manuals_example_for_dask(python, upstream):
    blocks = blocks_of(ROOT / "docs/reference/library.md")
    [example] = (block.text for block in blocks if block.language == "py")
    Path("job.py").write_text(ON_A_CLUSTER.format(re.sub(r"(?m)^", " " * 8, example)))
    assert python("job.py") == "True True"
    assert len(upstream.requests) == 200
