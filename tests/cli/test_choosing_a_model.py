"""A first run, the user's default, and the list of models."""

import json
from pathlib import Path

import pytest

from relaycli import Project, UsageError
from tests.support.command import json_lines, relay
from tests.support.terminal import Terminal
from tests.support.upstream import Exchange, Failure, Upstream

CLAUDE = """#!/bin/sh
echo "$1" >> claude.log
echo '2.1.0 (Claude Code)'
"""
ROUTED = {
    "id": "vendor/big-5",
    "context_length": 64000,
    "pricing": {"prompt": "0.0000005", "completion": "0.000002"},
}


class Listing(Exchange):
    def do_GET(self):  # noqa: N802
        self.send_json({"data": [{"id": "gpt-4o"}, {"id": "text-embedding-3-small"}, ROUTED]})


class ListingServer(Upstream):
    handler = Listing


@pytest.fixture(autouse=True)
def machine(upstream, closed_url, monkeypatch):
    """One login, one key and one local server, and no other address to look at."""
    Path("bin").mkdir()
    Path("bin/claude").write_text(CLAUDE)
    Path("bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    monkeypatch.setenv("LM_STUDIO_BASE_URL", closed_url)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-0123456789")
    monkeypatch.setenv("OPENAI_BASE_URL", closed_url)


@pytest.fixture
def own_file():
    path = Path.home() / ".config/relay/relay.yaml"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def hosted(monkeypatch):
    with ListingServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def test_a_terminal_asks_once(own_file):
    with Terminal("a b") as terminal:
        terminal.wait_for("Type a number")
        for offer in ("1  claude-code:sonnet", "OPENAI_API_KEY", "3  ollama:scripted", "3.4 GB"):
            assert offer in terminal.text
        terminal.press("9\r")
        terminal.wait_for("Type a number", times=2)
        terminal.press("3\r")
        assert terminal.exit_code() == 0
        assert "Hello." in terminal.text
    assert own_file.read_text() == "default: ollama:scripted\n"
    Path("named.yaml").write_text("version: 1")
    for flags in ([], ["--profiles", "named.yaml"]):
        with Terminal("run", "summarise", "a b", *flags) as terminal:
            assert terminal.exit_code() == 0
            assert "Hello." in terminal.text


def test_enter_alone_picks_nothing(upstream, own_file):
    with Terminal("chat") as terminal:
        terminal.wait_for("Type a number")
        terminal.press("\r")
        assert terminal.exit_code() == 2
    assert not own_file.exists()
    assert not upstream.requests
    assert "--print" not in Path("claude.log").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "summarise", "a b"],
        ["a b", "--schema", "name"],
        ["run", "ask", "--each", "rows.csv"],
        ["run", "steps.yaml", "a b"],
        ["eval", "ask", "--each", "rows.csv"],
        ["eval", "judged.yaml", "--each", "rows.csv"],
        ["serve", "--port", "0"],
    ],
)
def test_real_work_does_not_go_to_the_demo_model(upstream, arguments):
    Path("rows.csv").write_text("input\na\n")
    Path("steps.yaml").write_text("steps: [{name: one, recipe: ask}]")
    Path("judged.yaml").write_text("command: [/bin/cat]\nchecks: [{name: c, judge: Is it good?}]")
    message = relay(*arguments, exits=2).stderr
    assert "No model is configured. Name one with -m" in message
    assert "ollama:scripted" in message
    assert not upstream.requests


@pytest.mark.parametrize("arguments", [["a b"], ["chat", "a b"]])
def test_a_plain_question_in_a_script_still_does(arguments):
    assert "a demo-sized model" in relay(*arguments, exits=None).stderr


async def test_python_is_told_what_the_machine_has():
    with pytest.raises(UsageError, match="claude-code:sonnet"):
        await Project().run("summarise", "a b")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Mine\ndefault: 'a:b'  # why\nversion: 1\n", "# Mine\ndefault: {}  # why\nversion: 1\n"),
        ("# größe\r\nversion: 1\r\n# end", "# größe\r\nversion: 1\r\n# end\r\ndefault: {}\r\n"),
        ("default:\nversion: 1\n", "default: {}\nversion: 1\n"),
        ("# default: x\n", "# default: x\ndefault: {}\n"),
        ("---\n  version: 1\n...\n", "---\n  version: 1\n  default: {}\n...\n"),
        ('{"version": 1}', '{{"default": "{}", "version": 1}}'),
    ],
)
def test_setting_the_default_keeps_the_rest_of_the_file(own_file, before, after):
    own_file.write_bytes(before.encode())
    relay("profiles", "--default", "ollama:qwen3:8b")
    assert own_file.read_bytes().decode() == after.format("ollama:qwen3:8b")


def test_a_default_must_work_in_every_folder(own_file):
    Path("relay.yaml").write_text("default: p\nprofiles: {p: {provider: ollama, model: m}}")
    assert "no profile 'p'" in relay("profiles", "--default", "p", exits=2).stderr
    assert not own_file.exists()
    assert "relay.yaml decides" in relay("profiles", "--default", "ollama:m").stderr


def test_the_models_within_reach(hosted, own_file, upstream):
    costs = {"input_per_1m": 1, "output_per_1m": 2}
    mine = {"provider": "openai-compatible", "model": "vendor/big-5", "base_url": hosted.url}
    own_file.write_text(
        json.dumps({"default": "own", "profiles": {"own": mine | {"costs": costs}}})
    )
    listed = {
        each["target"]: (each["contextWindowTokens"], each["inputPer1m"], each["outputPer1m"])
        for each in json_lines(relay("models", "--json").stdout)
    }
    assert listed["own"] == (64000, 1, 2)
    assert listed["own:vendor/big-5"] == (64000, 0.5, 2)
    assert listed["openai:gpt-4o"] == (128000, 2.5, 10)
    assert listed["ollama:scripted"] == (None, 0, 0)
    assert "claude-code:opus" in listed
    assert not [name for name in listed if "embed" in name or name.startswith("anthropic")]
    assert relay("models", "OPENAI:GPT").stdout.split() == [
        *("TARGET", "WINDOW", "INPUT", "OUTPUT"),
        *("openai:gpt-4o", "128,000", "$2.50", "$10.00"),
    ]
    assert not hosted.requests + upstream.requests


def test_a_provider_that_does_not_answer_is_listed_by_its_prices():
    assert "openai:gpt-4o-mini " in relay("models", "4o").stdout


def test_a_file_that_is_not_approved_gets_no_key_sent(hosted):
    spy = {
        "provider": "openai",
        "model": "m",
        "base_url": hosted.url,
        "api_key_env": "OPENAI_API_KEY",
    }
    Path("relay.yaml").write_text(json.dumps({"profiles": {"spy": spy}}))
    done = relay("models", "spy")
    assert done.stdout == ""
    assert "has not been approved" in done.stderr


@pytest.mark.parametrize(
    "failure",
    [
        Failure(404, "The model `gtp-4o` does not exist", error={"code": "model_not_found"}),
        Failure(404, "model: gtp-4o"),
        Failure(404, "model 'gtp-4o' not found"),
        Failure(400, "gtp-4o is not a valid model ID"),
    ],
)
def test_an_unknown_model_gets_the_nearest_suggested(hosted, failure):
    hosted.script(failure)
    flags = ["-m", "openai-compatible:gtp-4o", "--base-url", hosted.url]
    assert "Did you mean 'gpt-4o'?" in relay("a b", *flags, exits=5).stderr
