import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command import DATA, ROOT, relay, steady
from tests.support.terminal import Terminal


@pytest.fixture
def machine(upstream, closed_url):
    """One CLI, one local server and one key."""
    Path("bin").mkdir()
    Path("bin/claude").write_text("#!/bin/sh\necho '2.1.0 (Claude Code)'")
    Path("bin/claude").chmod(0o755)
    return {
        "PATH": str(Path("bin").absolute()),
        "OLLAMA_HOST": upstream.origin,
        "LM_STUDIO_BASE_URL": closed_url,
        "GEMINI_API_KEY": "secret-value",
    }


def test_doctor(machine, upstream, snapshot):
    assert steady(relay("doctor", env=machine).stdout) == snapshot
    Path("relay.yaml").write_text("profiles: {p: {provider: ollama}}")
    assert "relay.yaml:1: profiles.p.model" in relay("doctor", env=machine, exits=1).stdout
    assert not upstream.requests


def test_init_writes_a_file_that_works_and_is_trusted(machine, snapshot):
    relay("init", env=machine)
    written = Path("relay.yaml").read_text()
    assert steady(written) == snapshot
    assert relay("run", "ask", "hi", env=machine).stdout == "Hello.\n"
    assert "already there" in relay("init", env=machine, exits=2).stderr
    assert Path("relay.yaml").read_text() == written


def test_init_never_makes_a_paid_model_the_default(machine, closed_url):
    relay("init", "--user", env=machine | {"OLLAMA_HOST": closed_url})
    assert "Default: local:" in relay("profiles").stdout


def test_listings(snapshot):
    shutil.copy(DATA / "stored/profiles-v1.yaml", "relay.yaml")
    for command in (["profiles"], ["recipes"], ["recipes", "triage"], ["--help"]):
        assert relay(*command).stdout == snapshot
    Path("copy.yaml").write_text(relay("recipes", "summarise").stdout)
    previews = [relay("run", name, "x", "--dry-run").stdout for name in ("copy.yaml", "summarise")]
    assert json.loads(previews[0]) == json.loads(previews[1])


def test_an_unknown_command_gets_a_suggestion():
    assert "replay" in relay("repaly", exits=2).stderr


SHELLS = {
    "bash": (["bash", "--norc"], "source {}/relay.bash"),
    "zsh": (["zsh", "-f"], "fpath=({} $fpath); autoload -U compinit; compinit -u -D"),
    "fish": (["fish", "--no-config"], "set fish_autosuggestion_enabled 0; source {}/relay.fish"),
}


@pytest.mark.parametrize("name", SHELLS)
def test_completion_in_its_shell(name, monkeypatch):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    shutil.copy(DATA / "stored/profiles-v1.yaml", "relay.yaml")
    Path("other.yaml").write_text("profiles: {elsewhere: {}, '$(touch pwned)': {}}")
    program, setup = SHELLS[name]
    with Terminal(program=program) as terminal:
        terminal.press(setup.format(ROOT / "completions") + "; echo rea''dy\r")
        terminal.wait_for("ready")
        for typed, completed in [
            ("relay ru\ttri\t--dry\t-m lap\t", "relay run triage --dry-run -m laptop"),
            ("relay cassette pr\toth\t", "relay cassette prune other.yaml"),
            ("relay chat --tool sca\t-m claude-\tx", "relay chat --tool scale -m claude-code:x"),
            ("relay conformance --profiles other.yaml els\t", "other.yaml elsewhere"),
        ]:
            terminal.press(typed)
            terminal.wait_for(completed)
            terminal.press("\x15")
    assert not Path("pwned").exists()
