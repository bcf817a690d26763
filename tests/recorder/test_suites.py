"""A whole suite: its misses, its renamed tests, its review, and the routes behind the capture."""

import json
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.recorder.test_capture import prompts, run_pytest, write_suite
from tests.support.command import ROOT, json_lines, relay, start_relay
from tests.support.provider import echo
from tests.support.upstream import Reply

AGENT = """
import json, os, urllib.request

def ask(number):
    messages = [
        {"role": "system", "content": "You help customers. Be polite. Use the tools."},
        {"role": "user", "content": f"Where is order {number}?"},
    ]
    while True:
        body = json.dumps({"model": "gpt-5.4-mini", "messages": messages}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = urllib.request.Request(url, body, {"content-type": "application/json"})
        reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        if not reply.get("tool_calls"):
            return reply["content"]
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Sent"}
        messages += [reply, result]
"""
TESTS = "@pytest.mark.parametrize('n', range({}))\ndef test_order(n): assert ask(n)"


def support_agent(request):
    system, question, *later = (message["content"] for message in request.body["messages"])
    is_curt = "curt" in system
    if later:
        return Reply("Sent." if is_curt else "It is on its way.")
    return Reply(
        calls=[("refund" if is_curt and " 7?" in question else "look_up", {"q": question})]
    )


def commit():
    for arguments in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m a"):
        subprocess.run(["git", *arguments.split()], check=True, capture_output=True)


def test_one_changed_word_in_200_tests(provider):
    provider.script(support_agent)
    write_suite(TESTS.format(200), AGENT)
    assert "400 recorded" in run_pytest("--relay-record", env=provider.variables)
    commit()
    write_suite(TESTS.format(200), AGENT.replace("polite", "curt"))
    said = run_pytest("-n", "2", env={"CI": "true"})
    assert "relay: 200 tests missed" in said
    assert "200 failed" in said
    assert said.count("You help customers") == 1
    assert len(said.splitlines()) < 300

    run_pytest("--relay-record-missing", env=provider.variables)
    for is_pruned in (False, True):
        diff = "cassette", "diff", "--git", "HEAD", "cassettes"
        review = relay(*diff, "--markdown", exits=1).stdout
        assert len(review.encode()) < 3000
        assert "**Tool calls that changed (1)**\n\n- `test_app/test_order[7].jsonl`" in review
        assert ("Not pruned" not in review) == is_pruned
        total = json_lines(relay(*diff, "--json", exits=1).stdout)[-1]
        assert total.pop("costUsd")["new"] > 0
        assert total == {
            "cassettes": 200,
            "calls": 400,
            "added": 0,
            "removed": 0,
            "verdicts": {"same": 199, "text-differs": 200, "changed": 1},
            "promptEdits": [{"old": "polite", "new": "curt", "calls": 400}],
        }
        run_pytest("--relay-prune")


@pytest.mark.parametrize("flag", ["--relay-record-missing", "--relay-prune"])
def test_a_renamed_test_finds_its_recording(provider, flag):
    provider.script(echo)
    tests = """
def test_{0}_one(): assert ask("Same") and ask("One") == "You said: One"
def test_{0}_two(): assert ask("Same") and ask("Two") == "You said: Two"
def test_kept(): assert ask("Kept")
"""
    write_suite(tests.format("old") + "def test_gone(): assert ask('Gone')")
    run_pytest("--relay-record", env=provider.variables)
    provider.stop()
    before = prompts()
    write_suite(tests.format("new"))
    Path("test_app.py").write_text(Path("test_app.py").read_text() + "def test_copy(): ask('Kept')")
    assert "1 failed, 3 passed" in run_pytest()
    assert prompts() == before

    write_suite(tests.format("new"))
    assert "1 passed" in run_pytest(flag, "-k", "new_one")
    assert prompts().keys() == {*before, "test_new_one"}
    assert "removed cassettes/test_app/test_gone.jsonl" in run_pytest("--relay-prune")
    assert prompts() == {
        "test_new_one": ["Same", "One"],
        "test_new_two": ["Same", "Two"],
        "test_kept": ["Kept"],
    }


def test_a_renamed_module_keeps_the_fixtures_own_calls(provider):
    write_suite("def test_it(relay): assert relay.send(['Hi'], profile='openai:m').text")
    run_pytest("--relay-record", env=provider.variables)
    provider.stop()
    Path("test_app.py").rename("test_other.py")
    assert "1 passed" in run_pytest()
    assert "1 passed" in run_pytest("--relay-prune")
    assert list(Path("cassettes").rglob("*.jsonl")) == [Path("cassettes/test_other/test_it.jsonl")]


@pytest.mark.parametrize(
    ("command", "told"),
    [("no-such-relay", "Cannot run `no-such-relay`"), ("sh -c 'exit 2'", "is too old")],
)
def test_the_small_plugin_says_when_relay_is_missing(command, told):
    Path("pytest_relaycli").symlink_to(ROOT / "relaycli/bridges/capture")
    write_suite("def test(): pass")
    plugins = ("pytest_relaycli.standalone",)
    said = run_pytest(env={"RELAY_COMMAND": command}, plugins=plugins)
    assert told in said
    assert len(said.strip().splitlines()) == 1


def test_the_control_routes_need_their_token(provider):
    with start_relay("serve", "--pass-through", "--control", stdin=subprocess.PIPE) as server:
        greeting = json.loads(server.stdout.readline())
        url, token = f"{greeting['url']}/relay/v1/cassettes", greeting["token"]
        headers = {"authorization": f"Bearer {token}"}
        assert httpx.post(url, json={"path": "a.jsonl"}).status_code == 401
        assert "mode" in httpx.post(url, json={"path": "a", "mode": "x"}, headers=headers).text
        assert httpx.delete(f"{url}/7", headers=headers).status_code == 404
        call = httpx.post(f"{greeting['variables']['OPENAI_BASE_URL']}/chat/completions", json={})
        assert "No cassette is in use" in call.text
        server.stdin.close()
        assert server.wait(30) == 0
