"""`relay serve` with real programs in front of it and behind it, and a scripted model."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.real.harnesses import wire_harness
from tests.support.command import ROOT
from tests.support.serving import SUMS, adding_model, profile, profiles_file, serving, tool_loops
from tests.support.upstream import Reply


def output_of(*command, env=None):
    done = subprocess.run(
        command,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.quick
def test_the_vercel_ai_sdk_is_recorded_and_replayed(upstream, tmp_path):
    script = Path(__file__).with_name("vercel_tool_loop.mjs")
    profiles = profiles_file(tmp_path, main=profile(upstream))
    upstream.script(adding_model)
    for mode in ("--record", "--replay"):
        with serving(*profiles, mode, tmp_path / "calls.jsonl") as served:
            lines = output_of("node", script, ROOT / ".real", served.url, served.token).splitlines()
        assert [json.loads(line) for line in lines] == [["They are 5 and 30.", "stop", 214]] * 2
        upstream.stop()
    assert len(upstream.requests) == 4


def test_the_claude_cli_serves_the_sdks_tool_loops(upstream, tmp_path):
    def model(request):
        conversation = json.dumps(request.body["messages"])
        if "tool-result" in conversation:
            return Reply(value={"tool_calls": [], "reply": "They are 5 and 30."})
        calls = [{"name": name, "arguments": arguments} for name, arguments in SUMS]
        return Reply(value={"tool_calls": calls, "reply": None})

    upstream.script(model)
    profiles = profiles_file(tmp_path, main=wire_harness("claude-code", upstream.origin, tmp_path))
    for mode in ("--record", "--replay"):
        with serving(*profiles, mode, tmp_path / "calls.jsonl") as served:
            assert tool_loops(served) == ["They are 5 and 30."] * 4
        upstream.stop()
    assert [r.headers["user-agent"].partition("/")[0] for r in upstream.requests] == [
        "claude-cli"
    ] * 8


def test_the_claude_cli_runs_its_own_tool_loop_as_a_client(upstream, tmp_path):
    (note := tmp_path / "note.txt").write_text("marmalade")
    read = ("Read", {"file_path": str(note)})
    upstream.script(Reply("I will look.", calls=[read], reasoning="Hmm."), Reply("It is jam."))
    with serving(*profiles_file(tmp_path, main=profile(upstream))) as served:
        claude = wire_harness("claude-code", served.origin, tmp_path)
        env = claude["environment"] | {"ANTHROPIC_API_KEY": served.token}
        assert output_of(claude["executable"], "-p", "Read the note", env=env) == "It is jam.\n"
        served.logged("content.cache_control")
    said, result = (
        m for m in upstream.requests[1].body["messages"] if m["role"] in ("assistant", "tool")
    )
    assert said["reasoning_content"] == "Hmm."
    assert "marmalade" in result["content"]
