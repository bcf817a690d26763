import json
import subprocess
import sys

import genai_prices
import pytest

from relaycli import ModelUsage
from relaycli.core.plumbing.storage import cache_folder
from relaycli.models.backends.prices import listed_rates

LOOK_UP = """
import sys, time
time.time = lambda: 1e9
from relaycli.models.backends.prices import listed_rates
print(listed_rates("openai", "gpt-4o-mini").input[0][1], "genai_prices" in sys.modules)
"""


def look_up():
    return subprocess.check_output([sys.executable, "-c", LOOK_UP], text=True).strip()


@pytest.mark.parametrize("prompt", [1000, 900_000])
@pytest.mark.parametrize(
    ("provider", "model", "vendor"),
    [
        ("anthropic", "claude-sonnet-4-5", "anthropic"),
        ("openai", "gpt-6.2-sol", "openai"),
        ("google", "gemini-2.5-flash", "google"),
        ("litellm", "gpt-4o-mini", "openai"),
        ("litellm", "anthropic/claude-sonnet-4-6", "anthropic"),
        ("litellm", "gemini/gemini-2.5-flash", "google"),
        ("litellm", "bedrock/anthropic.claude-sonnet-4-6", "aws"),
    ],
)
def test_a_cost_is_what_the_library_itself_works_out(provider, model, vendor, prompt):
    counts = {"input_tokens": prompt, "output_tokens": 70, "cache_read_tokens": 300}
    counts |= {"cache_write_tokens": 200, "cache_write_1h_tokens": 50}
    theirs = genai_prices.calc_price(
        genai_prices.Usage(**counts), model.rpartition("/")[2], provider_id=vendor
    )
    ours = listed_rates(provider, model).of(ModelUsage(**counts))
    assert ours == pytest.approx(float(theirs.total_price))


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
    assert listed_rates(provider, model) is None


def test_the_library_is_imported_only_for_a_price_that_is_not_kept():
    assert [look_up(), look_up()] == ["0.15 True", "0.15 False"]
    (kept,) = cache_folder("prices").iterdir()
    for stale in (json.dumps(["an hour ago", [[[0, 9]], [[0, 9]]]]), '["torn'):
        kept.write_text(stale)
        assert look_up() == "0.15 True"


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    assert look_up() == "0.15 True"
