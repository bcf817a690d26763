"""When a stored result of a tool is reused, in the cache and in a cassette."""

import json
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

import pytest

from relaycli import Project
from tests.support.command import json_lines, relay, start_relay, tool_runs, wait_until
from tests.support.upstream import Reply

BATCH = ("run", "ask", "--each", "rows.txt", "--tool", "stock", "--yes")
STORES = pytest.mark.parametrize("store", [(), ("--cassette", "c.jsonl")], ids=["cache", "tape"])
CODE = """
def level():
    return {}

def stock() -> str:
    print("run", file=open("runs.log", "a"))
    return str(level())
"""
SERVE = "from mcp.server.mcpserver import MCPServer\ns = MCPServer('s')\ns.tool()(stock)\ns.run()"
KINDS = {
    "command": ("print(stock())", "tools", {"command": [sys.executable, "s.py"]}),
    "shell": ("print(stock())", "tools", {"command": ["sh", "-c", f"{sys.executable} s.py|cat"]}),
    "python": ("", "tools", {"python": "s.py:stock"}),
    "mcp": (SERVE, "mcp_servers", {"command": [sys.executable, "s.py"]}),
}


@pytest.fixture(autouse=True)
def model(server):
    def reply(request):
        if request.body["messages"][-1]["role"] == "tool":
            return Reply(request.prompt)
        return Reply(calls=[("stock", {})])

    server.script(reply)
    Path("rows.txt").write_text("nails\n")


def answer(*flags):
    return json.loads(relay(*BATCH, *flags).stdout)["outputText"]


@STORES
@pytest.mark.parametrize("kind", KINDS)
def test_an_edited_tool_runs_again(server, configure, store, kind):
    ending, section, settings = KINDS[kind]
    configure(**{section: {"stock": settings}})
    Path("s.py").write_text(CODE.format(1) + ending)
    assert answer(*store) == "1"
    Path("s.py").write_text(CODE.format(2) + ending)
    assert [answer(*store), answer(*store)] == ["2", "2"]
    assert (tool_runs(), len(server.requests)) == (2, 3)


@STORES
def test_a_failure_is_tried_again_and_the_same_failure_costs_no_call(server, configure, store):
    configure(tools={"stock": {"command": ["printenv", "LEVEL"]}})
    assert answer(*store) == answer(*store) == "Error: Exit code 1"
    assert len(server.requests) == 2
    assert '"7"' in relay(*BATCH, *store, env={"LEVEL": "7"}).stdout
    assert answer(*store) == "7"


@STORES
def test_a_file_that_the_tool_writes_does_not_make_it_run_again(configure, store):
    configure(tools={"stock": {"command": ["sh", "-c", "echo run >> runs.log; cat level.txt"]}})
    Path("rows.txt").write_text("nails\nscrews\nbolts\n")
    Path("runs.log").touch()
    Path("level.txt").write_text("1")
    for _ in "12":
        relay(*BATCH, *store)
    assert tool_runs() == 3
    Path("level.txt").write_text("2")
    assert [line["outputText"] for line in json_lines(relay(*BATCH, *store).stdout)] == ["2"] * 3


def test_replay_gives_what_was_recorded_and_a_moved_cassette_still_fits(configure, monkeypatch):
    configure(tools={"stock": {"command": ["cat", "level.txt"]}})
    failure = answer("--record", "c.jsonl")
    Path("level.txt").write_text("1")
    assert answer("--replay", "c.jsonl") == failure
    assert answer("--cassette", "c.jsonl") == "1"
    recorded = Path("c.jsonl").read_bytes()
    Path("moved").mkdir()
    for name in ("level.txt", "rows.txt", "profiles.yaml", "c.jsonl"):
        Path(name).rename(f"moved/{name}")
    monkeypatch.chdir("moved")
    assert answer("--cassette", "c.jsonl", "--profiles", "profiles.yaml") == "1"
    assert Path("c.jsonl").read_bytes() == recorded


@STORES
def test_a_second_attempt_that_was_stopped_is_not_repeated_silently(configure, store):
    script = "test -e slow || exit 1; echo run >> runs.log; sleep 99"
    configure(tools={"stock": {"command": ["sh", "-c", script]}})
    answer(*store)
    Path("slow").touch()
    with start_relay(*BATCH, *store) as process:
        wait_until(Path("runs.log").exists)
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            with suppress(TimeoutExpired):
                process.wait(0.5)
    assert "--rerun-tools" in relay(*BATCH, *store, exits=1).stdout


@pytest.mark.anyio
async def test_one_process_sees_an_edit_to_a_python_file(configure):
    configure(tools={"stock": {"python": "s.py:stock"}})
    async with Project(cassette="c.jsonl") as project:
        for level in "12":
            Path("s.py").write_text(CODE.format(level))
            async with project.batch("ask", "rows.txt", tools=["stock"], yes=True) as batch:
                assert [row.result.text async for row in batch] == [level]
