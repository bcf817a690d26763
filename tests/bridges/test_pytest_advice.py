"""The fixture treats recipes as the command does, and gives advice that works in pytest."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.upstream import Reply

PROJECT = """
import pydantic, pytest, relaycli

class Person(pydantic.BaseModel):
    name: str

def test_no_schema(relay):
    with pytest.raises(relaycli.UsageError, match="needs a JSON Schema"):
        relay.run("extract", "Ada is 36.")

def test_class(relay):
    assert relay.run("extract", "Ada is 36.", schema=Person).output == Person(name="Ada")

@pytest.mark.anyio
async def test_own_runner(relay):
    await relaycli.send(relay.runner, relaycli.SessionOptions(profile=%r), ["hi"])
"""


def pytest_says(model, *flags):
    Path("test_app.py").write_text(PROJECT % model)
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    variables = os.environ | {"RELAY_MODEL": model}
    return subprocess.run(command, env=variables, capture_output=True, text=True).stdout


def test_a_schema_is_demanded_and_a_miss_names_pytests_options(upstream, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    upstream.script(Reply(value={"name": "Ada"}))
    assert "3 passed" in pytest_says("ollama:m", "--relay-record")
    said = pytest_says("ollama:other", "--tb=short")
    assert "2 failed, 1 passed" in said
    errors = [line for line in said.splitlines() if line.startswith("E ")]
    assert sum("--relay-record-missing" in line for line in errors) == 2
    assert not any("any-model" in line or "any_model" in line for line in errors)
    assert "3 passed" in pytest_says("ollama:other", "--relay-record-missing")
