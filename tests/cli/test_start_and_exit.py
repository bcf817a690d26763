"""What a short command does not import, and what its quick exit does not lose."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.upstream import Reply

LIBRARIES = """
bs4 cryptography h2 huggingface_hub jinja2 jsonschema litellm lxml mammoth markdown_it mcp mistralrs
numpy openpyxl PIL prompt_toolkit pyarrow pypdfium2 regex rich sklearn starlette tqdm uvicorn yaml
"""
OWN_PARTS = """
bridges conformance evals recorder review files.tables files.documents.parts runs.batch.batch
runs.output runs.pages runs.packing runs.agreement runs.row_cache runs.tasks.split runs.tasks.steps
models.backends.harness models.backends.batches models.layers.circuit_breaker
"""
HEAVY = {*LIBRARIES.split(), *(f"relaycli.{name}" for name in OWN_PARTS.split())}
LISTING = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("modules.txt").write_text(" ".join(sys.modules)))
from relaycli.cli.app import main
main()
"""


def run(*arguments):
    """Start Python afresh. The usual `relay` of these tests has everything imported already."""
    command = [sys.executable, *map(str, arguments)]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run(command, capture_output=True, text=True, input="", env=variables)


def imported_by(*arguments):
    done = run("-c", LISTING, *arguments)
    assert done.returncode == 0, done.stderr
    return set(Path("modules.txt").read_text().split())


@pytest.mark.parametrize("provider", ["openai-compatible", "openai", "anthropic"])
def test_one_call_imports_nothing_heavy(upstream, provider):
    modules = imported_by("run", "ask", "hi", "-m", f"{provider}:m", "--base-url", upstream.url)
    assert "httpx2" in modules
    assert not modules & {*HEAVY, "relaycli.store.cassette"}


def test_a_replay_imports_no_back_end(upstream):
    asking = ["run", "ask", "hi", "-m", "openai:m"]
    assert not imported_by(*asking, "--base-url", upstream.url, "--record", "c.jsonl") & HEAVY
    back_end = {"httpx2", "relaycli.models.backends.openai"}
    assert not imported_by(*asking, "--replay", "c.jsonl") & {*HEAVY, *back_end}
    assert not imported_by("replay", "c.jsonl") & {*LIBRARIES.split(), *back_end}


def test_help_and_completion_import_no_event_loop():
    unused = {*HEAVY, "anyio"}
    assert not imported_by("--help") & unused
    assert imported_by("--names", "recipes") & unused <= {"yaml"}


LEAVES_A_FILE_OPEN = "notes = open('notes.txt', 'w'); notes.write('kept')"
WRITES_AT_EXIT = "import atexit; atexit.register(write)"
WRITES_IN_A_THREAD = "import threading; threading.Timer(0.5, write).start()"
USES_HTTP2 = "import httpcore2._async.http2; write()"
TOOL = """
import pathlib

def write():
    pathlib.Path("notes.txt").write_text("kept")

async def note() -> str:
    '''Take a note.'''
    global notes
    {action}
    return "done"
"""


@pytest.mark.parametrize(
    "action", [LEAVES_A_FILE_OPEN, WRITES_AT_EXIT, WRITES_IN_A_THREAD, USES_HTTP2]
)
def test_a_tool_works_as_in_any_python_process(upstream, action):
    if action == USES_HTTP2:
        pytest.importorskip("h2")  # The slim package lacks it.
    upstream.script(Reply(calls=[("note", {})]), Reply("Cut", stop="length"))
    Path("tools.py").write_text(TOOL.format(action=action))
    tools = {"note": {"python": "tools.py:note", "approval": "auto"}}
    Path("tools.yaml").write_text(json.dumps({"tools": tools}))
    options = ["-m", "openai-compatible:m", "--base-url", upstream.url, "--profiles", "tools.yaml"]
    done = run("-m", "relaycli", "run", "ask", "hi", "--tool", "note", *options)
    assert done.returncode == 5, done.stderr
    assert Path("notes.txt").read_text() == "kept"
