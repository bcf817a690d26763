"""Tools as people really write them, and files as they really are."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from pydantic import Field

from relaycli import function_tool
from relaycli.engine.tools.builtin import read_file
from tests.support.command import ROOT, free_port, relay, wait_until
from tests.support.upstream import Reply

SERVER = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]


def asking(upstream, *tools, **servers):
    profile = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    config = {"default": "p", "profiles": {"p": profile}, "mcp_servers": servers}
    Path("p.yaml").write_text(json.dumps(config))
    offered = [f"--tool={name}" for name in [*tools, *servers]]
    return ["run", "ask", "hi", "--yes", "--profiles", "p.yaml", *offered]


def results(upstream):
    return [m["content"] for m in upstream.requests[-1].body["messages"] if m["role"] == "tool"]


def test_a_banner_structured_data_and_clashing_names_need_no_setting(upstream):
    ask = asking(
        upstream, a={"command": SERVER, "environment": {"BANNER": "1"}}, b={"command": SERVER}
    )
    upstream.script(
        Reply(calls=[("weather_now", {}), ("b_multiply", {"a": 2, "b": 3})]), Reply("ok")
    )
    relay(*ask, "--record", "c.jsonl")
    names = ["a_multiply", "a_explode", "weather_now", "b_multiply", "b_explode"]
    assert upstream.requests[0].tool_names == names
    assert results(upstream) == ['Mild.\n{"celsius":14}', "6"]
    relay(*ask, "--replay", "c.jsonl")


def test_prefix_and_only(upstream):
    relay(*asking(upstream, a={"command": SERVER, "prefix": "m_", "only": ["multiply"]}))
    assert upstream.requests[0].tool_names == ["m_multiply"]
    said = relay(*asking(upstream, a={"command": SERVER, "only": ["multipy"]}), exits=2).stderr
    assert "Did you mean 'multiply'" in said


def test_a_server_that_needs_a_token_beside_a_proxy(upstream, closed_url):
    port, token = free_port(), {"TOKEN": "Bearer very-secret-1"}
    url, env = f"http://127.0.0.1:{port}/mcp", token | {"HTTP_PROXY": closed_url}

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*SERVER, str(port)], env=os.environ | token) as server:
        try:
            wait_until(listening)
            assert "`headers`" in relay(*asking(upstream, a={"url": url}), env=env, exits=2).stderr
            ask = asking(upstream, a={"url": url, "headers": {"Authorization": {"env": "TOKEN"}}})
            upstream.script(Reply(calls=[("multiply", {"a": 2, "b": 3})]), Reply("ok"))
            relay(*ask, env=env)
            assert "TOKEN is not set" in relay(*ask, exits=3).stderr
        finally:
            server.kill()
    assert results(upstream) == ["6"]


async def test_a_pydantic_field_as_a_default():
    def forecast(city: str = Field(description="Where"), days: int = Field(3, ge=1)):
        return [city, days]

    tool = function_tool(forecast)
    assert await tool.execute({"city": "Oslo"}) == ["Oslo", 3]
    assert tool.input_schema["required"] == ["city"]
    assert tool.input_schema["properties"]["days"] == {
        "default": 3,
        "minimum": 1,
        "type": "integer",
    }


def test_a_key_is_masked_before_anything_is_cut(upstream):
    key = "sk-" + "k3y" * 55
    Path("a.txt").write_text(f"{'x' * 130} find {key}\n")
    Path("b.txt").write_text(f"{'x' * 99_950}{key}{'y' * 100}")
    calls = [("search_files", {"text": "find"}), ("read_file", {"path": "b.txt"})]
    upstream.script(
        Reply(calls=[*calls, ("read_file", {"path": "b.txt", "start_line": 2})]), Reply("ok")
    )
    relay(*asking(upstream, "search_files", "read_file"), env={"MY_API_KEY": key})
    assert ["[redacted]" in result for result in results(upstream)] == [True, True, False]
    assert "k3y" not in str(results(upstream))


def test_all_of_a_very_long_line_can_be_read():
    Path("a.txt").write_text(text := f"first\n{'abc' * 50_000}\nlast\n")
    read, start = "", 1
    while cut := re.search(
        r"\n\[cut; go on with start_line=(\d+)\]$", page := read_file("a.txt", start)
    ):
        read, start = read + page[: cut.start()], int(cut[1])
    assert read + page == text


def test_an_mcp_servers_token_is_masked_in_what_any_tool_returns(upstream):
    Path("a.txt").write_text("very-secret-1")
    server = {"url": upstream.url, "headers": {"Authorization": {"env": "TRACKER_PAT"}}}
    upstream.script(Reply(calls=[("read_file", {"path": "a.txt"})]), Reply("ok"))
    relay(*asking(upstream, "read_file", unused=server)[:-1], env={"TRACKER_PAT": "very-secret-1"})
    assert results(upstream) == ["[redacted]"]
