import subprocess
import sys

import pytest

from relaycli.backends.prices import estimated_prices
from relaycli.plumbing.storage import cache_folder

LOOK_UP = """
import sys
from relaycli.backends.prices import estimated_prices
print(estimated_prices("openai", "gpt-4o-mini"), "litellm" in sys.modules)
"""
ANSWER = "(0.15, 0.6) False\n"


def look_up():
    return subprocess.check_output([sys.executable, "-c", LOOK_UP], text=True)


@pytest.mark.parametrize(
    ("provider", "model", "prices"),
    [
        ("anthropic", "claude-sonnet-4-6", (3, 15)),
        ("openai", "gpt-4o-mini", (0.15, 0.6)),
        ("google", "gemini-2.5-flash", (0.3, 2.5)),
        ("litellm", "gpt-4o-mini", (0.15, 0.6)),
        ("litellm", "anthropic/claude-sonnet-4-6", (3, 15)),
        ("litellm", "bedrock/anthropic.claude-sonnet-4-6", (3, 15)),
    ],
)
def test_a_hosted_model_has_its_prices(provider, model, prices):
    assert estimated_prices(provider, model) == prices


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "no-such-model"),
        ("openai", "claude-sonnet-4-6"),
        ("openai-compatible", "gpt-4o-mini"),
        ("claude-code", "claude-sonnet-4-6"),
        ("litellm", "ollama/llama3"),
    ],
)
def test_an_unknown_price_is_absent(provider, model):
    assert estimated_prices(provider, model) is None


def test_the_extract_is_cached_and_mended_without_importing_litellm():
    assert look_up() == ANSWER
    (extract,) = cache_folder("prices").iterdir()
    extract.write_text('{"openai/gpt-4o-mini": [1, 2]}')
    assert look_up() == "(1, 2) False\n"
    extract.write_text('{"openai/gpt')
    assert look_up() == ANSWER


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    assert look_up() == ANSWER
