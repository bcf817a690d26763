import json
import signal
import sys
from pathlib import Path

import pytest

from relaycli import Project, UsageError, function_tool
from tests.support.command import (
    ROOT,
    is_running,
    json_lines,
    relay,
    start_relay,
    tool_runs,
    wait_until,
)
from tests.support.terminal import Terminal
from tests.support.upstream import Failure, Hang, Reply

ADDITION = Reply(calls=[("add", {"a": 7, "b": 5})])
SLEEP_IN_A_CHILD = """
import os, subprocess, sys
print("run", file=open("runs.log", "a"), flush=True)
if not os.path.exists("quick"):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
    print(child.pid, file=open("pid", "w"), flush=True)
    child.wait()
"""
SLEEPER = [sys.executable, "-c", SLEEP_IN_A_CHILD]


def run(*flags, **settings):
    return relay("run", "ask", "sum it", "--tool", "add", *flags, **settings)


def test_a_tool_run_is_recorded_and_replay_runs_nothing(server):
    server.script(ADDITION, lambda request: Reply(f"It is {request.prompt}"))
    assert run("--yes", "--record", "c.jsonl").stdout == "It is 12\n"
    assert run("--replay", "c.jsonl").stdout == "It is 12\n"
    assert run("--yes", "--cassette", "c.jsonl").stdout == "It is 12\n"
    assert tool_runs() == 1
    assert len(server.requests) == 2
    kinds = [line.get("kind") for line in json_lines(Path("c.jsonl"))]
    assert kinds == [None, "tool-start", "tool-outcome", None]


def test_equal_calls_each_keep_their_own_outcome(server, configure):
    configure(tools={"roll": {"command": ["sh", "-c", "echo $$"], "approval": "auto"}})
    server.script(Reply(calls=[("roll", {})] * 2), lambda r: Reply(json.dumps(r.body["messages"])))
    live = relay("run", "ask", "x", "--tool", "roll", "--record", "c.jsonl").stdout
    assert len({message["content"] for message in json.loads(live)[2:]}) == 2
    assert relay("run", "ask", "x", "--tool", "roll", "--replay", "c.jsonl").stdout == live


@pytest.mark.parametrize(
    "command",
    [
        "run ask x --tool add",
        "run ask x --tool add --cassette c.jsonl",
        "run ask x --tool files",
        "run ask --each rows.txt --tool add",
        "eval ask --each rows.txt --tool add",
        "run chain x",
        "run chain --each rows.txt",
        "chat --tool add",
    ],
)
def test_a_tool_that_nobody_can_approve_stops_the_run_before_any_call(server, configure, command):
    steps = [
        {"name": "first", "prompt": "{{ input }}"},
        {"name": "sum", "prompt": "{{ first }}", "tools": ["add"]},
    ]
    configure(recipes={"chain": {"steps": steps}}, mcp_servers={"files": {"command": ["none"]}})
    Path("rows.txt").write_text("x\n")
    assert "Pass --yes" in relay(*command.split(), stdin="x\n", exits=2).stderr
    assert not server.requests


def test_a_dry_run_and_a_replayed_chat_need_no_approval(server):
    server.script(ADDITION, lambda request: Reply(request.prompt))
    assert '"add"' in run("--dry-run").stdout
    chat = ("chat", "--tool", "add")
    relay(*chat, "--yes", "--record", "c.jsonl", stdin="x\n")
    assert relay(*chat, "--replay", "c.jsonl", stdin="x\n").stdout == "12\n"


@pytest.mark.anyio
async def test_a_project_needs_a_way_to_approve(server):
    server.script(ADDITION, lambda request: Reply(request.prompt))
    async with Project() as project:
        for tool in ("add", function_tool(lambda: 1, name="one", needs_approval=True)):
            with pytest.raises(UsageError, match="yes=True"):
                await project.run("ask", "x", tools=[tool])
        assert not server.requests
        denied = await project.run("ask", "x", tools=["add"], approve=lambda _: False)
    assert "did not allow" in denied.text


def test_a_terminal_is_asked_until_always(server):
    server.script(*[ADDITION] * 4, Reply("done"))
    with Terminal("run", "ask", "x", "--tool", "add") as terminal:
        for times, answer in enumerate("nya", 1):
            terminal.wait_for("Run add?", times)
            terminal.press(f"{answer}\r")
        assert terminal.exit_code() == 0
    assert tool_runs() == 3


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("add", '{"a": 7, "b": '), "not a JSON object"),
        (("add", {"a": 7, "b": "five"}), "Invalid arguments"),
        (("ad", {}), "Did you mean 'add'"),
    ],
)
def test_a_broken_call_runs_nothing_and_the_model_is_told(server, call, told):
    server.script(Reply(calls=[call]), Reply("sorry"))
    run("--yes")
    asked, result = server.requests[1].body["messages"][1:]
    assert told in result["content"]
    assert isinstance(json.loads(asked["tool_calls"][0]["function"]["arguments"]), dict)
    assert tool_runs() == 0


def test_a_call_in_a_cut_reply_is_not_run(server):
    server.script(Reply(calls=ADDITION.calls, stop="length"))
    run("--yes", "--allow-partial", exits=5)
    assert tool_runs() == 0


def test_an_endless_loop_stops_at_the_step_limit(server):
    server.script(ADDITION)
    assert "step limit (10)" in run("--yes", exits=5).stderr
    assert "step limit (2)" in run("--yes", "--max-steps", 2, exits=5).stderr
    assert len(server.requests) == 12


@pytest.mark.parametrize("provider", ["deepseek", "anthropic"])
def test_provider_state_goes_back_even_from_a_cassette(server, configure, provider):
    configure({"provider": provider})
    server.script(Reply(calls=ADDITION.calls, reasoning="pondering"), Failure(500), Reply("12"))
    run("--yes", "--cassette", "c.jsonl", exits=4)
    run("--yes", "--cassette", "c.jsonl")
    for request in server.requests[1:]:
        assert "pondering" in json.dumps(request.body["messages"][1])
    assert "pondering" not in json.dumps(json_lines(Path("c.jsonl"))[-1]["request"])


def test_no_timeout_retry_or_fallback_runs_a_tool_again(server, configure):
    configure(
        {"max_retries": 2, "request_timeout_ms": 3000, "provider": "deepseek"},
        profiles={
            "other": {"provider": "anthropic", "model": "x", "base_url": server.url},
            "both": {"candidates": ["main", "other"]},
        },
    )
    first = Reply(calls=ADDITION.calls, reasoning="private")
    server.script(first, Hang(), Failure(500), Failure(500), Reply("12"))
    assert json.loads(run("--yes", "-m", "both", "--json").stdout)["profile"] == "other"
    assert tool_runs() == 1
    assert "private" not in json.dumps(server.requests[-1].body)


def test_ctrl_c_ends_a_tool_and_it_is_not_run_again_silently(server, configure):
    configure(add={"command": SLEEPER})
    server.script(ADDITION, Reply("done"))
    with start_relay(
        "run", "ask", "sum it", "--tool", "add", "--yes", "--cassette", "c.jsonl"
    ) as process:
        grandchild = wait_until(lambda: Path("pid").exists() and Path("pid").read_text().strip())
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    wait_until(lambda: not is_running(grandchild))
    Path("quick").touch()
    assert "--rerun-tools" in run("--yes", "--cassette", "c.jsonl", exits=5).stderr
    assert tool_runs() == 1
    run("--yes", "--cassette", "c.jsonl", "--rerun-tools")
    assert tool_runs() == 2


def test_keywords_withhold_a_tool_and_stderr_says_so(server, configure):
    configure(add={"keywords": ["plus"]})
    assert "add (plus)" in run("--yes").stderr
    relay("run", "ask", "1 PLUS 1", "--tool", "add", "--yes")
    assert [request.tool_names for request in server.requests] == [[], ["add"]]


def test_a_python_tool_that_prints_or_hangs(server, configure):
    Path("t.py").write_text(
        "import time\nopen('imports.log', 'a').write('x')\n"
        "def nap(seconds: int) -> str:\n    print('noise')\n    time.sleep(seconds)"
    )
    configure(tools={"nap": {"python": "t.py:nap", "timeout_ms": 200}})
    server.script(Reply(calls=[("nap", {"seconds": 9999})]), lambda request: Reply(request.prompt))
    command = ["run", "ask", "x", "--tool", "nap", "--yes"]
    live = relay(*command, "--record", "c.jsonl")
    assert live.stdout == "Error: The tool gave no result within 0.2 s.\n"
    assert relay(*command, "--replay", "c.jsonl").stdout == live.stdout
    assert Path("imports.log").read_text() == "x"


def test_tools_and_a_schema_together(server):
    server.script(ADDITION, Reply(calls=[("answer", {"value": [12]})]))
    assert run("--yes", "--schema", '{"type": "array"}').stdout == "[12]\n"
    assert server.requests[0].body["tool_choice"] == "required"


def test_an_mcp_server_that_does_not_start_is_named(server, configure):
    dying = [sys.executable, "-c", "raise SystemExit('no such root')"]
    configure(mcp_servers={"files": {"command": dying}})
    assert "no such root" in relay("run", "ask", "x", "--tool", "files", "--yes", exits=2).stderr


def test_an_mcp_server_is_stopped_when_the_run_fails(server, configure):
    configure(
        mcp_servers={"m": {"command": [sys.executable, str(ROOT / "tests/support/mcp_server.py")]}}
    )
    server.script(Failure(401))
    relay("run", "ask", "x", "--tool", "m", "--yes", exits=3)
    assert not is_running(Path("mcp.pid").read_text())


def test_only_the_answer_is_streamed_to_a_pipe(server):
    server.script(Reply("Let me check.", calls=ADDITION.calls), Reply("12"))
    assert run("--yes", "--stream").stdout == "12\n"


def test_an_mcp_servers_own_secret_is_masked(server, configure):
    program = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
    configure(mcp_servers={"m": {"command": program, "environment": {"MY_TOKEN": "1234567890"}}})
    server.script(Reply(calls=[("multiply", {"a": 123456789, "b": 10})]), Reply("done"))
    assert "← multiply [redacted]" in relay("run", "ask", "x", "--tool", "m", "--yes").stderr
