import subprocess
import sys
from pathlib import Path

from tests.support.upstream import Reply

PROJECT = """
import sys
import pytest

def test_nothing_heavy_at_start():
    assert "relaycli.bridges.pytest_plugin" in sys.modules
    assert "relaycli.core" not in sys.modules

@pytest.mark.parametrize("team", ["a/b", "a b"])
def test_sync(relay, team):
    result = relay.run("triage", "It crashes", vars={"team": team})
    assert result.output == {"label": "bug"}

@pytest.mark.anyio
@pytest.mark.relay(model="mine:other")
async def test_async(relay):
    assert "bug" in (await relay.asend(["Hello"], system_prompt="Be brief.")).text
"""


def pytest_says(*flags):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *flags]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_a_project_records_replays_and_notices_a_changed_prompt(upstream):
    upstream.script(Reply(value={"label": "bug"}))
    profiles = Path("relay.yaml")
    profiles.write_text(
        "default: mine\n"
        f"profiles: {{mine: {{provider: ollama, model: m, base_url: '{upstream.url}'}}}}\n"
        "recipes: {triage: {prompt: 'Label for {{ team }}: {{ input }}', schema: {type: object}}}"
    )
    Path("test_app.py").write_text(PROJECT)
    assert "--relay-record" in pytest_says()
    assert not upstream.requests

    assert "4 passed" in pytest_says("--relay-record")
    assert len(list(Path("cassettes/test_app").iterdir())) == 3
    assert "4 passed" in pytest_says("--relay-record-missing")
    assert len(upstream.requests) == 3
    upstream.stop()
    assert "4 passed" in pytest_says()

    profiles.write_text(profiles.read_text().replace("Label for", "Sort for"))
    failed = pytest_says()
    assert "2 failed" in failed
    assert "[-Label-]{+Sort+} for a/b: It crashes" in failed
