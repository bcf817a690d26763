"""A seeded storm: thousands of calls through a composite whose servers fail in every way."""

from collections import Counter
from pathlib import Path

import pytest

from relaycli import ModelInvocationError, Runner, SessionOptions, send
from relaycli.core.plumbing.tasks import map_in_order
from relaycli.models.layers.queue import Queued
from tests.support import responses  # noqa: F401  It adds its route.
from tests.support.command import wait_until
from tests.support.storm import CALLS, stormy
from tests.support.upstream import Upstream

SLOTS = 16


def slots_held(runner, name):
    layer = runner.runtime(name)._stack
    while not isinstance(layer, Queued):
        layer = layer.inner
    return layer._queue.running


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_every_call_ends_in_a_right_answer_or_a_typed_error(api):
    outcomes, files_before = Counter(), open_files()
    with Upstream(stormy(1)) as first, Upstream(stormy(2)) as second:
        shared = {
            "model": "m",
            "max_retries": 1,
            "request_timeout_ms": 1000,
            "queue": {"max_concurrent": SLOTS},
        }
        runner = Runner(
            {
                "a": {"provider": "openai", "base_url": first.url, "api": api, **shared},
                "b": {"provider": "anthropic", "base_url": second.url, **shared},
                "both": {"candidates": ["a", "b"]},
            }
        )

        async def call(number):
            pieces = []
            options = SessionOptions(
                profile="both",
                on_text=pieces.append if number % 2 else None,
                is_retryable=lambda error: error.retryable,
                backoff_ms=lambda *_: 0,
            )
            try:
                result = await send(runner, options, [f"question {number}"])
            except ModelInvocationError as error:
                return error.code
            if result.shortfall:
                return result.shortfall.kind
            assert result.text == f"QUESTION {number}"
            assert "".join(pieces) == (result.text if number % 2 else "")
            return "right"

        async def count(kind):
            outcomes[kind] += 1

        async with runner:
            await map_in_order(call, range(CALLS), count, 2 * SLOTS)
            assert [slots_held(runner, name) for name in "ab"] == [0, 0]
    print(dict(outcomes))
    assert outcomes.total() == CALLS
    assert {"right", "cut", "empty", "PROVIDER_UNAVAILABLE", "RUNTIME_FAILURE"} <= set(outcomes)
    wait_until(lambda: open_files() <= files_before)
