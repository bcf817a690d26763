"""A bare question, code from an answer, short schemas, folders and MCP files."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from relaycli import Project
from tests.support.command import ROOT, free_port, json_lines, relay, wait_until
from tests.support.upstream import Reply

MCP_SERVER = str(ROOT / "tests/support/mcp_server.py")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def names_in(request):
    return [line[4:-4] for line in request.prompt.splitlines() if line.startswith("--- ")]


@pytest.mark.parametrize("arguments", [["a b"], ["a b", "--raw"], ["-m", "main", "a b"]])
def test_a_question_needs_no_command(server, arguments):
    assert relay(*arguments).stdout == "A B\n"


def test_a_single_word_is_a_command(server):
    assert "in quotes" in relay("why", "is", "it", exits=2).stderr
    assert "in quotes" not in relay("repaly", exits=2).stderr
    assert not server.requests
    assert relay("为什么？").stdout == "为什么？\n"


def test_the_help_opens_with_examples_and_everyday_options():
    start = relay("run", "--help").stdout.partition("The input:")[0]
    assert start.index('relay "Why') < start.index("Everyday options:") < start.index("--continue")


def test_extract_prints_the_code_alone(server):
    server.script(Reply("Here:\n```make\nall:\n\techo a*b*c\n```\nand\n```\nmore\n```"))
    assert relay("a b", "-x", "--stream").stdout == "all:\n\techo a*b*c\n"
    assert json.loads(relay("a b", "-x", "--json").stdout)["outputText"] == "all:\n\techo a*b*c\n"


@pytest.mark.parametrize("reply", [Reply("rm it all"), Reply("```\nrm it all", stop="length")])
def test_without_whole_code_nothing_goes_down_the_pipe(server, reply):
    server.script(reply)
    done = relay("a b", "-x", exits=5)
    assert done.stdout == ""
    assert "rm it all" in done.stderr


async def test_extract_for_rows_and_in_python(server):
    server.script(lambda r: Reply("```\ncode\n```" if r.prompt == "good" else "none"))
    write({"rows.txt": "good\nbad\n"})
    good, bad = json_lines(relay("run", "ask", "--each", "rows.txt", "-x", exits=1).stdout)
    assert good["outputText"] == "code\n"
    assert "no code block" in bad["error"]["message"]
    async with Project() as project:
        assert (await project.run("ask", "good", extract=True)).text == "code\n"


@pytest.mark.parametrize("flags", [["--schema", "a"], ["--split", "100"]])
def test_extract_is_refused_where_it_has_no_meaning(server, flags):
    assert "--extract takes code" in relay("a b", "-x", *flags, exits=2).stderr
    assert not server.requests


def test_a_short_schema_in_an_option_and_in_a_recipe(server):
    short, value = "name, age: int, kind: bug|idea", {"name": "A", "age": 3, "kind": "bug"}
    write({"r.yaml": f'prompt: "{{{{ input }}}}"\nschema: "{short}"'})
    server.script(Reply(value=value | {"kind": "other"}), Reply(value=value))
    assert json.loads(relay("a b", "--schema", short).stdout) == value
    assert json.loads(relay("run", "r.yaml", "a b").stdout) == value
    assert server.requests[0].body == server.requests[2].body
    write({"r.yaml": "prompt: x\nschema: 'age: itn'"})
    assert "r.yaml:2: schema: " in relay("run", "r.yaml", exits=2).stderr
    assert "No such file" in relay("a b", "--schema", "missing.json", exits=2).stderr


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_folder_gives_its_files_but_not_the_hidden_or_ignored(server, is_repository):
    ignored = ["src/a.log", "src/build/deep/b.py", "src/sub/own.txt", "src/.env", "src/.d/c"]
    write(dict.fromkeys([*ignored, "src/a.py", "src/keep.log", "src/sub/b.py"], "text"))
    write({"src/.gitignore": "*.log\n!keep.log\nbuild/\n", "src/sub/.gitignore": "own.txt"})
    if is_repository:
        subprocess.run(["git", "init", "-q"], check=True)
    assert "Left out 3 files that git ignores" in relay("a b", "-f", "src").stderr
    assert names_in(server.requests[0]) == ["src/a.py", "src/keep.log", "src/sub/b.py"]
    rows = json_lines(relay("run", "ask", "--each", "src").stdout)
    assert [row["input"]["file"] for row in rows] == ["a.py", "keep.log", "sub/b.py"]
    relay("a b", "-f", "src/**/b.py")
    assert names_in(server.requests[-1]) == ["src/sub/b.py"]


def test_the_rules_of_outer_and_inner_repositories(server):
    write({".gitignore": "*.key\ndata/\n", "src/inner/.gitignore": "x", "data/.gitignore": "x"})
    write(
        dict.fromkeys(["src/a.key", "src/a", "src/inner/x", "src/inner/y", "data/x", "data/y"], "t")
    )
    for folder in (".", "src/inner"):
        subprocess.run(["git", "init", "-q", folder], check=True)
    for source in ("src", "data", "src/*.key"):
        relay("a b", "-f", source)
    assert list(map(names_in, server.requests)) == [
        ["src/a", "src/inner/y"],
        ["data/y"],
        ["src/a.key"],
    ]


def test_rules_that_cannot_be_read_leak_nothing(server):
    write({"src/.gitignore": "secret", "src/secret": "s", "src/a": "a"})
    assert "Install git" in relay("a b", "-f", "src", env={"PATH": "/none"}, exits=2).stderr
    assert not server.requests


def test_what_a_folder_cannot_give_is_named(server):
    write({"d/a.txt": "a", "d/b.so": b"\x7fELF\0\0\xff", "bad/a.txt": b"caf\xe9", "empty/.x": ""})
    assert "d/b.so: left out" in relay("a b", "-f", "d", "--record", "d/calls.jsonl").stderr
    assert relay("a b", "-f", "d", "--replay", "d/calls.jsonl").stdout.endswith("---\nA\n")
    assert "bad/a.txt is not UTF-8" in relay("a b", "-f", "bad", exits=2).stderr
    for nothing in ("empty", "d/*.py"):
        assert "no file to send" in relay("a b", "-f", nothing, exits=2).stderr
    assert len(server.requests) == 1


def test_an_mcp_file_offers_its_servers_and_they_stay_with_the_chat(server):
    maths = {"command": "${PYTHON}", "args": [MCP_SERVER], "env": {"BANNER": "${UNSET:-1}"}}
    servers = {"add": maths, "off": {"command": "false", "disabled": True}}
    write({"tools/.mcp.json": json.dumps({"mcpServers": servers})})
    call = Reply(calls=[("multiply", {"a": 6, "b": 7})])
    server.script(call, lambda request: Reply(request.prompt))
    flags, env = ["--mcp", "tools/.mcp.json"], {"PYTHON": sys.executable, "RELAY_HISTORY": "text"}
    assert "--yes" in relay("a b", *flags, env=env, exits=2).stderr
    assert relay("a b", *flags, "--yes", "--record", "c.jsonl", env=env).stdout == "42\n"
    relay("chat", "-c", "--yes", stdin="more\n", env=env)
    assert server.requests[-1].tool_names == ["multiply", "explode", "weather_now"]
    assert relay("a b", *flags, "--replay", "c.jsonl").stdout == "42\n"


def test_an_mcp_server_with_the_older_transport(server):
    port = free_port()
    entry = {"type": "sse", "url": f"http://127.0.0.1:{port}/sse"}
    write({"mcp.json": json.dumps({"mcpServers": {"old": entry}})})

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command, silent = [sys.executable, MCP_SERVER, str(port)], subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | {"SSE": "1"}, stderr=silent) as process:
        try:
            wait_until(is_listening)
            relay("chat", "a b", "--mcp", "mcp.json", "--yes")
        finally:
            process.kill()
    assert "multiply" in server.requests[0].tool_names


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("{", "is not JSON"),
        ("[]", 'no "mcpServers"'),
        ('{"mcpServers": {}}', "names no MCP server"),
        ('{"mcpServers": {"s": {}}}', "either 'command' or 'url'"),
        ('{"mcpServers": {"s": {"command": "x", "args": "y"}}}', 's: "args" must be a list'),
        ('{"mcpServers": {"s": {"command": "${TOKEN}"}}}', "variable TOKEN, which is not set"),
    ],
)
def test_a_mistake_in_an_mcp_file_is_named(server, text, named):
    write({"mcp.json": text})
    assert named in relay("a b", "--mcp", "mcp.json", "--yes", exits=2).stderr
