"""The three coding agents as programs: recorded under `exec`, and as clients of `serve`."""

import json
import os
import subprocess

import pytest

from tests.real.harnesses import BIN, CODEX_QUIET, KEY, wire_harness
from tests.support.command import RELAY, relay
from tests.support.serving import profile, profiles_file, serving
from tests.support.upstream import Reply

PROMPT, ANSWER = "What does note.txt say?", "It says marmalade."
MASKS = ("--mask", "date,uuid,cwd,tmp")
# codex takes its address from its own settings alone.
CODEX = ("sh", "-c", 'exec "$@" -c openai_base_url="$OPENAI_BASE_URL"', "sh", BIN / "codex")
COMMANDS = {
    "claude-code": (BIN / "claude", "-p"),
    "codex": (*CODEX, "exec", "--skip-git-repo-check", "-s", "danger-full-access", *CODEX_QUIET),
    "opencode": (BIN / "opencode", "run", "-m", "openai/gpt-5.4"),
}
READ_IN_SCRIPT = 'text(await tools.exec_command({"cmd": "cat note.txt"}))'


def reading_model(name, folder):
    def step(request):
        if "marmalade" in json.dumps(request.body):
            return Reply(ANSWER)
        path = str(folder / "note.txt")
        script = ("functions.exec", READ_IN_SCRIPT)
        calls = {
            "claude-code": ("Read", {"file_path": path}),
            "opencode": ("read", {"filePath": path}),
            "codex": ("exec", {"input": READ_IN_SCRIPT}) if "messages" in request.body else script,
        }
        is_title = name == "opencode" and not request.tool_names
        return Reply("A title") if is_title else Reply(calls=[calls[name]])

    return step


def run_in(folder, name, closed_url, variables, *before, prompt=PROMPT):
    """Run an agent in a new folder, with a new home, where only loopback answers."""
    (home := folder.with_name(f"{folder.name}-home")).mkdir()
    folder.mkdir()
    (folder / "note.txt").write_text("marmalade")
    wired = wire_harness(name, closed_url.removesuffix("/v1"), home)["environment"]
    quiet = {n: value for n, value in wired.items() if not n.endswith(("_KEY", "_BASE_URL"))}
    return subprocess.run(
        [*before, *COMMANDS[name], prompt],
        env=os.environ | quiet | variables | {"HOME": str(home), "PWD": str(folder)},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_replays_in_another_folder_on_another_date(name, provider, closed_url, tmp_path):
    first, cassette = tmp_path / "first", tmp_path / "calls.jsonl"
    provider.script(reading_model(name, first))
    # These two zones are 26 hours apart, so they never have the same date.
    live = provider.variables | {"CODEX_API_KEY": KEY, "TZ": "Etc/GMT+12"}
    done = run_in(first, name, closed_url, live, *RELAY, "exec", "--record", cassette, *MASKS, "--")
    assert (done.returncode, done.stdout.strip()) == (0, ANSWER), done.stderr
    provider.stop()
    (first / "note.txt").unlink()

    replay = (*RELAY, "exec", "--replay", cassette, *MASKS, "--")
    done = run_in(tmp_path / "other", name, closed_url, {"TZ": "Pacific/Kiritimati"}, *replay)
    assert (done.returncode, done.stdout.strip()) == (0, ANSWER), done.stderr
    assert ANSWER in relay("replay", cassette).stdout
    assert not any(key in cassette.read_text() for key in (KEY, live["OPENAI_API_KEY"]))


def test_codex_uses_any_profile_through_the_translating_server(upstream, closed_url, tmp_path):
    upstream.script(reading_model("codex", tmp_path))
    with serving(*profiles_file(tmp_path, main=profile(upstream))) as served:
        variables = {"OPENAI_BASE_URL": served.url, "CODEX_API_KEY": served.token}
        done = run_in(tmp_path / "work", "codex", closed_url, variables)
    assert (done.returncode, done.stdout.strip()) == (0, ANSWER), done.stderr
    assert [request.path for request in upstream.requests] == ["/v1/chat/completions"] * 2


def test_claude_shows_its_first_miss_and_not_its_last(provider, closed_url, tmp_path):
    cassette, name = tmp_path / "calls.jsonl", "claude-code"
    record, replay = ((*RELAY, "exec", m, cassette, *MASKS, "--") for m in ("--record", "--replay"))
    run_in(tmp_path / "first", name, closed_url, provider.variables, *record, prompt="Say yes")
    done = run_in(tmp_path / "other", name, closed_url, {}, *replay, prompt="Say no")
    for shown in (done.stdout, done.stderr):
        assert "Say [-yes-]{+no+}" in shown
        assert shown.count("[-") == 2
