"""Real clients that no hook reaches are refused by name, and those of a newer Node replay."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.recorder.test_guard import FILE, address, needs_guard, run
from tests.support.command import ROOT
from tests.support.direct_clients import BODY, NODE, client_command
from tests.support.internet import Internet
from tests.support.provider import echo

JAVA = """
import java.net.URI;
import java.net.http.*;

public class Ask {
    public static void main(String[] arguments) {
        var request = HttpRequest.newBuilder(URI.create(arguments[0]))
            .POST(HttpRequest.BodyPublishers.ofString(arguments[1])).build();
        try {
            HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        } catch (Exception swallowed) {}
    }
}
"""
GO = """
package main

import ("net/http"; "os"; "strings")

func main() {
    client := http.Client{Transport: &http.Transport{}}
    client.Post(os.Args[1], "application/json", strings.NewReader(os.Args[2]))
}
"""
MCP_SERVER = """
import urllib.request
from mcp.server import MCPServer

server = MCPServer("asking")

@server.tool()
def ask(url: str, body: str) -> str:
    return urllib.request.urlopen(url, body.encode()).read().decode()

server.run()
"""
MCP_CLIENT = """
import sys, anyio
from mcp import Client, StdioServerParameters

async def main():
    async with Client(StdioServerParameters(command=sys.executable, args=["server.py"])) as client:
        await client.call_tool("ask", {"url": sys.argv[1], "body": sys.argv[2]})

anyio.run(main)
"""


def program(name):
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".real/go/bin")
    return found or pytest.skip(f"{name} is not installed")


def java():
    Path("Ask.java").write_text(JAVA)
    return [program("java"), "Ask.java"], "java Ask.java"


def go():
    Path("ask.go").write_text(GO)
    subprocess.run([program("go"), "build", "ask.go"], check=True)
    return ["./ask"], "ask"


def mcp():
    Path("server.py").write_text(MCP_SERVER)
    return [sys.executable, "-c", MCP_CLIENT], "server.py"


@needs_guard
@pytest.mark.parametrize("build", [java, go, mcp])
def test_a_client_is_named_while_recording_and_refused_on_replay(build, provider):
    command, name = build()
    command += [f"{provider.url}/chat/completions", BODY]
    done = run("--record", "--", *command, env=provider.variables)
    assert (done.returncode, len(provider.requests)) == (1, 1), done.stderr
    assert f"{name} (pid " in done.stderr
    done = run("--replay", "--offline", "--", *command)
    assert (done.returncode, len(provider.requests)) == (6, 1), done.stderr
    assert f"{name} (pid " in done.stderr
    assert f"to {address(provider)} was refused" in done.stderr


@pytest.mark.parametrize("name", [*NODE, "http.client"])
def test_the_hooks_work_in_a_new_node_and_an_old_python(name):
    _, *arguments = client_command(name, "https://api.groq.com/openai/v1/chat/completions")
    runtime = ROOT / (".real/node/bin/node" if name in NODE else ".real/python3.9/bin/python")
    with Internet() as internet:
        internet.script(echo)
        live = run("--record", "--", runtime, *arguments, env=internet.environment)
    assert "You said: Hi" in live.stdout, live.stderr
    assert FILE.read_text()
    assert run("--replay", "--offline", "--", runtime, *arguments).stdout == live.stdout
