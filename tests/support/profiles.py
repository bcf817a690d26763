"""Fixtures for a profiles file whose default model is the test server."""

import sys
from pathlib import Path

import pytest
import yaml

from tests.support.upstream import Reply

ADD = """
import json, sys
arguments = json.load(sys.stdin)
print(arguments, file=open("runs.log", "a"))
print(arguments["a"] + arguments["b"])
"""


@pytest.fixture
def configure(upstream, monkeypatch):
    """Write the profiles file: a default profile on the test server, and a tool that logs."""

    def write(profile=None, profiles=None, add=None, tools=None, **sections):
        main = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
        numbers = {"a": {"type": "number"}, "b": {"type": "number"}}
        adder = {
            "description": "Add two numbers.",
            "input_schema": {"type": "object", "properties": numbers, "required": ["a", "b"]},
            "command": [sys.executable, "add.py"],
        }
        config = {
            "default": "main",
            "profiles": {"main": main | {"max_retries": 0} | (profile or {}), **(profiles or {})},
            "tools": {"add": adder | (add or {}), **(tools or {})},
            **sections,
        }
        Path("add.py").write_text(ADD)
        Path("profiles.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    monkeypatch.setenv("RELAY_PROFILES", str(Path("profiles.yaml").absolute()))
    write()
    return write


@pytest.fixture
def server(upstream, configure):
    """The test server behind the default profile. It echoes in capitals until scripted."""
    upstream.script(lambda request: Reply(request.prompt.upper()))
    return upstream
