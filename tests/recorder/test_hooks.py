"""The hooks, by which clients in Python and Node are recorded though they ignore the proxy."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.recorder.test_capture import run_pytest, write_suite
from tests.support.command import RELAY, relay
from tests.support.direct_clients import NODE, PYTHON, client_command
from tests.support.provider import echo
from tests.support.upstream import Raw

FILE = Path("calls.jsonl")


def run(mode, *command, flags=(), **options):
    return relay("exec", mode, FILE, *flags, "--", *command, **options)


@pytest.mark.parametrize("name", [*PYTHON, *NODE])
def test_a_client_is_recorded_and_replays(name, internet):
    internet.script(echo)
    urls = [f"{internet.url}/chat/completions", "https://api.groq.com/openai/v1/chat/completions"]
    *command, _ = client_command(name, "")
    both = "sh", "-ec", f'"$@" {urls[0]}; "$@" {urls[1]}', "sh", *command
    live = run("--record", *both, env=internet.environment)
    assert live.stdout.count("You said: Hi") == 2
    assert "2 recorded" in live.stderr
    assert run("--replay", *both, flags=["--offline"]).stdout == live.stdout
    assert len(internet.requests) == 2


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("http.client", "ConnectionRefusedError"),
        ("httpx", "httpx.ConnectError"),
        ("aiohttp", "ClientConnectorError"),
        ("fetch", "ECONNREFUSED"),
    ],
)
def test_other_services_answer_or_refuse_as_before(name, error, provider, closed_url):
    provider.script(Raw({"found": 3}))
    *command, _ = client_command(name, "")
    both = f'"$@" {provider.origin}/search; "$@" {closed_url} 2>&1; true'
    FILE.touch()
    said = run("--replay", "sh", "-c", both, "sh", *command).stdout
    assert said.startswith('{"found": 3}')
    assert error in said


def test_a_models_call_is_seen_after_another_on_the_same_connection(provider):
    provider.script(lambda request: echo(request) if request.body else Raw("ok"))
    code = f"""
import urllib3
pool = urllib3.PoolManager(retries=False)
pool.request("GET", "{provider.origin}/health")
body = {{"model": "m", "messages": [{{"role": "user", "content": "Hi"}}]}}
pool.request("POST", "{provider.url}/chat/completions", json=body)
"""
    assert "1 recorded" in run("--record", sys.executable, "-c", code).stderr


def test_an_offline_replay_names_the_client_that_it_refuses(provider):
    FILE.touch()
    *command, url = client_command("fetch", f"{provider.origin}/search")
    swallowed = "sh", "-c", '"$@" 2>/dev/null; true', "sh", *command, url
    told = run("--replay", *swallowed, flags=["--offline"], exits=6).stderr
    assert "from node" in told
    assert f"to 127.0.0.1:{provider.server_port} was refused" in told
    assert not provider.requests
    run("--replay", *command, url, flags=["--offline", "--allow-host", "localhost"])
    assert len(provider.requests) == 1


def test_relay_itself_is_recorded_when_it_asks_a_local_model(upstream):
    asking = *RELAY, "run", "ask", "Hi", "--no-stdin", "-m", "ollama:m"
    local = {"OLLAMA_HOST": upstream.origin}
    assert run("--record", *asking, env=local).stdout == "Hello.\n"
    upstream.stop()
    assert run("--replay", *asking, env=local).stdout == "Hello.\n"


def test_the_users_own_start_up_code_still_runs():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import sys; sys.mark = 'own'")
    code = "import sys; print(sys.mark, sys.modules['sitecustomize'].__file__)"
    done = run("--record", sys.executable, "-c", code, env={"PYTHONPATH": "own"})
    assert done.stdout == f"own {Path.cwd()}/own/sitecustomize.py\n"
    if shutil.which("node"):
        Path("own.cjs").write_text("console.log('own')")
        variables = {"NODE_OPTIONS": "--require ./own.cjs"}
        assert run("--record", "node", "-e", "0", env=variables).stdout == "own\n"


def test_pytests_own_process_has_the_hook(provider):
    provider.script(echo)
    *_, code, url = client_command("aiohttp", f"{provider.url}/chat/completions")
    test = f"""
def test_it(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", {url!r}])
    exec({code!r}, {{}})
    assert "You said: Hi" in capsys.readouterr().out
"""
    write_suite(test, ini="relay_offline = true")
    assert "1 recorded" in run_pytest("--relay-record")
    provider.stop()
    assert "1 passed" in run_pytest()
