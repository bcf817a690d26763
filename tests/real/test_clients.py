"""Real clients at their default settings: directly, under `relay exec`, and through `serve`."""

import itertools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.real.clients import PIXEL
from tests.support import upstream as scripted
from tests.support.command import RELAY, ROOT, relay
from tests.support.provider import KEY
from tests.support.serving import profile, profiles_file, serving
from tests.support.upstream import Raw, Reply

PYTHON = [ROOT / ".real/clients/bin/python", Path(__file__).with_name("clients.py")]
NODE = ["node", Path(__file__).with_name("vercel_client.mjs"), ROOT / ".real"]
SUM, WORD = "The tool says 5.", "Five."
EXPECTED = {
    "openai_chat": [WORD, WORD],
    "openai_responses": [WORD, WORD],
    "openai_embeddings": [0.5, -0.25],
    "openai_images": [WORD, True, True],
    "anthropic_messages": [WORD, WORD],
    "anthropic_count_tokens": 12,
    "anthropic_tool_runner": SUM,
    "google_genai": [WORD, SUM],
    "langgraph": SUM,
    "instructor": "Ada",
    "llama_index": [SUM, WORD],
    "openai_agents": [SUM, SUM],
    "pydantic_ai": SUM,
    "dspy": WORD,
    "inspect_ai": ["success", 1.0],
    "vercel openai gpt-5.4-mini": [SUM, SUM],
    "vercel anthropic claude-haiku-4-5": [SUM, SUM],
}
OTHER_ROUTES = {
    "/embeddings": {"data": [{"embedding": [0.5, -0.25], "index": 0}], "usage": {}},
    "/count_tokens": {"input_tokens": 12},
    "/images/": {"created": 1, "data": [{"b64_json": PIXEL}]},
}
RESULT = re.compile(
    r'"(?:role": "tool|type": "(?:tool_result|function_call_output)|functionResponse)"'
)


def model(request):
    """It calls `add` if it can, and tells the result."""
    said = json.dumps(request.body)
    if bodies := [body for route, body in OTHER_ROUTES.items() if route in request.path]:
        return Raw(bodies[0])
    if RESULT.search(said):
        return Reply(SUM if re.search(r'"5"|: 5\}', said) else "The result was lost.")
    if '"name": "add"' in said:
        return Reply(calls=[("add", {"a": 2, "b": 3})])
    if '"Person"' in said:
        return Reply(calls=[("Person", {"name": "Ada"})])
    return Reply(f"<answer>{WORD}</answer>" if "<answer>" in said else WORD)


@pytest.fixture
def run(closed_url, monkeypatch):
    """Run a client in a new home, so with no cache, where only loopback answers."""

    def run(name, env, *before):
        numbers = (SimpleNamespace(hex=f"{number:012}") for number in itertools.count())
        monkeypatch.setattr(scripted, "uuid", SimpleNamespace(uuid4=numbers.__next__))
        command = [*NODE, *name.split()[1:]] if " " in name else [*PYTHON, name]
        fence = {"HTTPS_PROXY": closed_url.removesuffix("/v1")}
        done = subprocess.run(
            [*before, *command],
            env=os.environ | fence | env | {"HOME": tempfile.mkdtemp(dir=Path.home())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def under_exec(mode):
    return *RELAY, "exec", mode, "calls.jsonl", "--"


def received(provider):
    """Take each request's route, body and headers, but for what a client draws at random."""
    requests, provider.requests = provider.requests, []
    return [
        (
            r.method,
            r.path,
            re.sub(rb"--[0-9a-f]{32}", b"", r.data),
            r.headers.keys() - {"connection"},
        )
        for r in requests
    ]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_client_gets_the_same_directly_while_recorded_and_on_replay(name, provider, run):
    provider.script(model)
    # This one wants the version in its base URL, and relay must take what the others are given.
    own = {"ANTHROPIC_BASE_URL": provider.url} if "vercel" in name else {}
    assert run(name, provider.variables | own) == EXPECTED[name]
    directly = received(provider)
    assert run(name, provider.variables, *under_exec("--record")) == EXPECTED[name]
    assert received(provider) == directly
    provider.stop()
    assert run(name, {}, *under_exec("--replay")) == EXPECTED[name]
    assert KEY not in Path("calls.jsonl").read_text()
    assert f"{len(directly)} HTTP request" in relay("replay", "calls.jsonl").stdout


@pytest.mark.parametrize("name", ["openai_chat", "openai_responses", "anthropic_messages"])
def test_a_real_model_is_recorded_through_ollama(name, ollama, run):
    named = {"MODEL": ollama.model}
    server = {"OPENAI_BASE_URL": ollama.url, "ANTHROPIC_BASE_URL": ollama.origin}
    live = named | server | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    directly = run(name, live)
    assert all(directly)
    assert run(name, live, *under_exec("--record")) == directly
    assert run(name, named, *under_exec("--replay")) == directly
    assert directly[0].split("\n")[0].strip() in relay("replay", "calls.jsonl").stdout


@pytest.mark.parametrize(
    "name",
    [
        *("openai_agents", "pydantic_ai", "dspy", "inspect_ai", "vercel openai gpt-5.4-mini"),
        "anthropic_tool_runner",
    ],
)
def test_a_client_uses_any_profile_through_the_translating_server(name, upstream, run, tmp_path):
    upstream.script(model)
    profiles = profiles_file(tmp_path, main=profile(upstream))
    for mode in ("--record", "--replay"):
        with serving(*profiles, mode, tmp_path / "calls.jsonl") as served:
            variables = dict(re.findall(r"(\w+_BASE_URL)=(\S+)", served.stdout))
            keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], served.token)
            assert run(name, variables | keys) == EXPECTED[name]
        upstream.stop()
    assert {request.path for request in upstream.requests} == {"/v1/chat/completions"}
