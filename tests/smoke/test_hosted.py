"""Real, paid calls to hosted providers: a few short ones each, and none without its key.

SMOKE_<PROVIDER>_MODEL picks another model, as in SMOKE_OPEN_ROUTER_MODEL.
"""

import json
import os
from datetime import datetime

import pytest

from relaycli.models.backends.registry import PROVIDERS
from tests.support.command import relay

# Taken before each test clears it.
USER_ENVIRONMENT = dict(os.environ)
NETWORK_VARIABLES = ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR")

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "openai": "gpt-5.4-mini",
    "open-router": "openai/gpt-5.4-mini",
    "deepseek": "deepseek-flash",
    "google": "gemini-flash-lite-latest",
    "litellm": "anthropic/claude-haiku-4-5",
}
FRANCE = "What is the capital of France? Answer in one word."
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "email": {"type": "string"},
    },
    "required": ["name", "age"],
}


@pytest.fixture(params=MODELS)
def ask(request):
    provider = request.param
    keys = PROVIDERS["anthropic" if provider == "litellm" else provider].key_variables
    if not any(map(USER_ENVIRONMENT.get, keys)):
        pytest.skip(f"{' or '.join(keys)} is not set")
    env = {k: v for k, v in USER_ENVIRONMENT.items() if k in (*keys, *NETWORK_VARIABLES)}
    override = f"SMOKE_{provider.upper().replace('-', '_')}_MODEL"
    target = f"{provider}:{USER_ENVIRONMENT.get(override, MODELS[provider])}"
    return lambda *args: relay("run", "ask", *args, "-m", target, env=env).stdout


def test_text(ask):
    answer = json.loads(ask(FRANCE, "--json"))
    assert "Paris" in answer["outputText"]
    assert answer["usage"]["inputTokens"] > 0
    assert answer["usage"]["outputTokens"] > 0


def test_streaming(ask):
    assert "Paris" in ask(FRANCE, "--stream")


def test_a_schema(ask):
    person = json.loads(ask("Ada is 36 years old.", "--schema", json.dumps(PERSON)))
    assert person["name"] == "Ada"
    assert person["age"] == 36


def test_a_tool(ask):
    prompt = "Use the current_time tool, then tell me the year in digits."
    answer = json.loads(ask(prompt, "--tool", "current_time", "--yes", "--json"))
    assert answer["steps"] >= 2
    assert str(datetime.now().year) in answer["outputText"]
