"""`pytest --relay-capture`, for clients with an address of their own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.provider import echo

APP = """
import os, socket, pytest, requests

def ask(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    reply = requests.post("https://api.groq.com/openai/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]
"""


def run(tests, *flags, ini="", env=None):
    Path("pytest.ini").write_text(f"[pytest]\nrelay_capture = true\n{ini}")
    Path("test_app.py").write_text(APP + tests)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *flags]
    return subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True
    ).stdout


def test_calls_are_recorded_listed_and_held_to_strictly(internet):
    tests = """
def test_it(relay):
    for text in os.environ.get("TEXTS", "a b").split():
        assert ask(text) == f"You said: {text}"
    assert relay.calls[0].messages == [{"role": "user", "text": "a"}]
    assert relay.calls[0].text == "You said: a"
"""
    internet.script(echo)
    assert "2 recorded" in run(tests, "--relay-record", env=internet.environment)
    internet.stop()
    assert "1 passed in" in run(tests, ini="relay_strict = true\nrelay_offline = true")
    assert "1 unused" in run(tests, env={"TEXTS": "a"})
    assert "went unused" in run(tests, ini="relay_strict = true", env={"TEXTS": "a"})


def test_a_connection_that_ignores_the_proxy_is_caught(provider):
    tests = f"""
def test_model():
    with pytest.raises(OSError):
        socket.create_connection(("api.mistral.ai", 443))

def test_database():
    socket.create_connection(("localhost", {provider.server_port})).close()
"""
    report = run(tests)
    assert "api.mistral.ai was refused" in report
    assert "1 failed, 1 passed" in report
    assert "2 failed" in run(tests, ini="relay_offline = true")
    allowed = f"relay_offline = true\nrelay_allow_hosts = 127.0.0.1:{provider.server_port}"
    assert "1 failed, 1 passed" in run(tests, ini=allowed)


def test_a_test_can_be_left_alone(provider):
    tests = f"""
@pytest.mark.relay(capture=False)
def test_alone():
    assert not {{"OPENAI_API_KEY", "OPENAI_BASE_URL", "HTTPS_PROXY"}} & os.environ.keys()
    socket.create_connection(("localhost", {provider.server_port})).close()

def test_after_it():
    assert os.environ["OPENAI_API_KEY"] == "placeholder"
"""
    assert "2 passed in" in run(tests, ini="relay_offline = true")
