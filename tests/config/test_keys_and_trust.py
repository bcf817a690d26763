import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from relaycli.config.discovery import load_config
from tests.support.command import DATA, relay
from tests.support.terminal import Terminal
from tests.support.upstream import Failure, Raw, Reply

KEY = "sk-test-0123456789abcdef"
KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY", "MINE"), KEY)


def sent_key(request):
    return KEY in json.dumps(request.headers)


def write_found(**config):
    Path("relay.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("provider", ["openai", "anthropic", "deepseek"])
def test_a_base_url_gets_a_key_only_if_it_is_named(upstream, provider):
    command = ["run", "ask", "hi", "-m", f"{provider}:m", "--base-url", upstream.url]
    relay(*command, env=KEYS)
    relay(*command, "--api-key-env", "MINE", env=KEYS)
    assert [sent_key(request) for request in upstream.requests] == [False, True]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_vendors_variable_moves_host_and_key(upstream, provider):
    moved = {f"{provider.upper()}_BASE_URL": upstream.url}
    missing = relay("run", "ask", "hi", "-m", f"{provider}:m", env=moved, exits=3)
    assert f"{provider.upper()}_API_KEY is not set" in missing.stderr
    relay("run", "ask", "hi", "-m", f"{provider}:m", env=moved | KEYS)
    assert [sent_key(request) for request in upstream.requests] == [True]


def test_ollama_host_may_be_bare(upstream):
    relay("run", "ask", "hi", "-m", "ollama:a:b", env={"OLLAMA_HOST": upstream.origin[7:]})
    assert upstream.requests[0].path == "/v1/chat/completions"
    assert upstream.requests[0].body["model"] == "a:b"


def test_an_echoed_key_is_in_no_file_and_no_message(server, configure):
    leak = {"command": [sys.executable, "-c", "import os; print(os.environ['MINE'])"]}
    configure({"api_key_env": "MINE"}, tools={"leak": leak})
    seen = []
    for steps, flags in [
        ([Failure(401, f"Incorrect key {KEY}")], []),
        ([Raw("x" * 190 + KEY, "text/html")], []),
        ([Reply(f"It is {KEY}.", reasoning=KEY)], ["--stream"]),
        ([Reply(calls=[("leak", {"k": KEY})]), Reply("done")], ["--tool", "leak", "--yes"]),
        ([Reply("unused")], ["--dry-run"]),
    ]:
        server.script(*steps)
        done = relay("run", "ask", "hi", "--record", "c.jsonl", *flags, env=KEYS, exits=None)
        seen += [done.stdout, done.stderr, Path("c.jsonl").read_text()]
    relay("cassette", "prune", "c.jsonl")
    everything = "".join(seen) + Path("c.jsonl").read_text()
    assert "It is [redacted]." in everything
    assert KEY[:9] not in everything


def test_a_key_in_place_of_its_name_is_not_repeated(server):
    assert KEY not in relay("run", "ask", "hi", "--api-key-env", KEY, exits=2).stderr


def test_an_unapproved_file_sends_no_key_until_trusted(upstream):
    profile = {"provider": "ollama", "model": "m", "base_url": upstream.url, "api_key_env": "MINE"}
    config = {"default": "p", "profiles": {"p": profile}, "recipes": {"r": {"prompt": "one"}}}
    write_found(**config)
    Path("below").mkdir()
    for command in (
        ["run", "r"],
        ["chat"],
        ["replay", DATA / "reference-cassette.jsonl", "--against", "p"],
    ):
        assert "relay trust" in relay(*command, env=KEYS, exits=2).stderr
    assert not upstream.requests

    assert "MINE" in relay("trust").stderr
    config["recipes"]["r"]["prompt"] = "two"
    write_found(**config)
    relay("run", "r", "--record", "c.jsonl", env=KEYS)
    assert sent_key(upstream.requests[0])

    profile["api_key_env"] = "OPENAI_API_KEY"
    write_found(**config)
    relay("run", "r", env=KEYS, exits=2)
    relay("run", "r", "--replay", "c.jsonl")
    relay("run", "r", "--profiles", "relay.yaml", env=KEYS)
    relay("trust")
    relay("trust", "--revoke")
    relay("run", "r", env=KEYS, exits=2)


@pytest.mark.parametrize(
    "flags", [[], ["--dry-run"], ["--replay", "c.jsonl"], ["--dry-run", "--replay", "c.jsonl"]]
)
def test_an_unapproved_file_runs_nothing_even_with_yes(upstream, flags):
    touch = ["touch", "ran"]
    Path("t.py").write_text("open('ran', 'w')\ndef f(): ...")
    Path("c.jsonl").touch()
    write_found(
        default="p",
        profiles={"p": {"provider": "ollama", "model": "m", "available": {"command": touch}}},
        tools={"f": {"python": "t.py:f"}},
        mcp_servers={"s": {"command": touch}},
    )
    done = relay("run", "ask", "x", "--tool", "s", "--tool", "f", "--yes", *flags, exits=None)
    assert done.returncode in (2, 6)
    assert not Path("ran").exists()


def test_a_terminal_asks_once(upstream):
    write_found(profiles={"p": {"provider": "openai", "model": "m", "base_url": upstream.url}})
    with Terminal("run", "ask", "hi", "-m", "p") as terminal:
        terminal.wait_for("Trust this file?")
        assert upstream.url in terminal.text
        terminal.press("y\r")
        assert terminal.exit_code() == 0
    relay("run", "ask", "hi", "-m", "p")


LOOPBACK = {"provider": "openai-compatible", "model": "m", "base_url": "http://127.0.0.1:1/v1"}


@pytest.mark.parametrize(
    ("config", "needs_approval"),
    [
        ({"default": "p", "profiles": {"p": LOOPBACK}, "recipes": {"r": {"prompt": "x"}}}, False),
        ({"profiles": {"p": {"provider": "local", "model": "a/b"}}}, False),
        ({"profiles": {"p": LOOPBACK | {"base_url": "http://127.0.0.1.example.com"}}}, True),
        ({"profiles": {"p": LOOPBACK | {"provider_options": {"n": 1}}}}, True),
        ({"profiles": {"p": LOOPBACK | {"available": {"url": "http://example.com"}}}}, True),
        ({"profiles": {"p": {"provider": "claude-code", "model": "m"}}}, True),
        ({"profiles": {"p": {"candidates": ["mine"]}}}, True),
        ({"profiles": {"OpenAI": LOOPBACK}}, True),
        ({"profiles": {"mine": LOOPBACK}}, True),
        ({"default": "openai:gpt"}, True),
        ({"recipes": {"ask": {"prompt": "x"}}}, True),
        ({"recipes": {"r": {"prompt": "x", "profile": "mine"}}}, True),
        ({"recipes": {"r": {"prompt": "x", "tools": ["read_file"]}}}, True),
    ],
)
def test_what_needs_approval(config, needs_approval):
    own = Path.home() / ".config/relay/relay.yaml"
    own.parent.mkdir(parents=True)
    own.write_text("profiles: {mine: {provider: anthropic, model: m}}")
    write_found(**config)
    Path("deep/er").mkdir(parents=True)
    loaded = load_config(None, {}, Path("deep/er"))
    assert "mine" in loaded.config.profiles
    assert bool(loaded.pending) == needs_approval


def test_an_approval_of_version_1_still_holds():
    shutil.copy(DATA / "stored/profiles-v1.yaml", "relay.yaml")
    relay("trust")
    [store] = (Path.home() / ".local/share/relay/trust").iterdir()
    store.write_text((DATA / "stored/approval-v1.json").read_text().replace("DIR", str(Path.cwd())))
    assert load_config(None, {}).pending is None
