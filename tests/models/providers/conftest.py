import pytest

import tests.support.gemini
import tests.support.responses  # noqa: F401
from relaycli import Runner, SessionOptions, send


@pytest.fixture
async def ask(upstream):
    """Take a turn as the command would. Equal profiles share a back end, and what it has learnt."""
    runners = {}

    async def ask(target="openai:m", messages=("hi",), profile=None, secrets=None, **options):
        provider, _, model = target.partition(":")
        fields = {"provider": provider, "model": model, "base_url": upstream.url, **(profile or {})}
        runner = runners.setdefault(repr(fields), Runner({"p": fields}, secrets))
        retries = {"is_retryable": lambda error: error.retryable, "backoff_ms": lambda *_: 0}
        return await send(
            runner, SessionOptions(profile="p", max_steps=5, **retries | options), messages
        )

    yield ask
    for runner in runners.values():
        await runner.aclose()
