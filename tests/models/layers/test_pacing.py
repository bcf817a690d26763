"""The rate limiter and the circuit breaker, on a virtual clock."""

import math
import random

import anyio
import pytest

from relaycli import (
    FakeModelRuntime,
    ModelInvocationOptions,
    ModelInvocationRequest,
    ModelInvocationResult,
    Runner,
)
from relaycli.models.layers.retry import RETRY_TRANSIENT
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.rate_limits import allowances
from relaycli.runs.run import Run
from tests.support.clock import run_on_virtual_clock
from tests.support.limits import Bucket


class Server(FakeModelRuntime):
    """`decide(prompt)` returns a status and headers. An answer takes half a second."""

    def __init__(self, decide):
        super().__init__([])
        self.decide, self.sent = decide, []

    async def invoke(self, request, options):
        prompt = request.messages[0].text
        await anyio.sleep(0.005)
        status, headers = self.decide(prompt)
        self.sent.append((anyio.current_time(), status))
        await anyio.sleep(0.5 if status == 200 else 0.005)
        if options.on_allowances:
            options.on_allowances(allowances(headers))
        if status != 200:
            raise provider_error({"message": headers.get("message", "no")}, status, headers)
        usage = {"total_tokens": len(prompt) // 4}
        return ModelInvocationResult(provider="p", model="m", output_text="ok", usage=usage)


def run_rows(make_decide, prompts, jobs, wait=900, kind=Server, **queue):
    """Return the server, the map and the seconds that the rows took."""

    async def main():
        server, rows = kind(make_decide()), Run(wait=wait).map(jobs)
        profile = {"runtime": server, "queue": {"max_concurrent": jobs, **queue}}
        runtime = rows.live_stack(Runner({"p": profile}), "p")

        def ask(prompt, _):
            request = ModelInvocationRequest(messages=[{"role": "user", "content": prompt}])
            return runtime.invoke(request, ModelInvocationOptions(retry=RETRY_TRANSIENT))

        async with rows.running():
            async for _ in rows.results(prompts, ask):
                pass
        return server, rows, anyio.current_time()

    return run_on_virtual_clock(main)


def failures(server):
    return sum(status != 200 for _, status in server.sent)


ROWS = [f"row {number}" for number in range(400)]


@pytest.mark.parametrize("style", ["openai", "rounded", "per minute", None])
@pytest.mark.parametrize(
    ("unit", "per_second", "capacity"),
    [
        ("requests", 20, 20),
        ("requests", 20, 40),
        ("requests", 1, 1),
        ("requests", 5, 300),
        ("tokens", 4000, 4000),
    ],
)
def test_a_limit_is_learnt(style, unit, per_second, capacity):
    sizes = random.Random(1)
    prompts = ["word" * sizes.randint(50, 350) for _ in ROWS]

    def limited():
        bucket = Bucket(anyio.current_time, per_second, capacity, unit, style)

        def decide(prompt):
            is_accepted, headers = bucket.take(len(prompt) // 4)
            return 200 if is_accepted else 429, headers | {"message": f"Too many {unit}"}

        return decide

    server, rows, seconds = run_rows(limited, prompts, 64)
    cost = sum(len(prompt) // 4 for prompt in prompts) if unit == "tokens" else len(prompts)
    assert rows.answered == 400
    # A bucket of one loses what it would have gained during each pause.
    share, throttled = (0.7, 200) if capacity == 1 else (0.95, 60)
    assert cost / per_second / seconds >= share
    assert failures(server) <= throttled


def test_a_first_wave_that_is_refused_slowly_does_not_slow_the_rest():
    class Sluggish(Server):
        async def invoke(self, request, options):
            await anyio.sleep(0 if self.sent else 0.5)
            return await super().invoke(request, options)

    def limited():
        bucket = Bucket(anyio.current_time)

        def decide(_):
            is_accepted, headers = bucket.take(1)
            return 200 if is_accepted else 429, headers

        return decide

    _, rows, seconds = run_rows(limited, ROWS, 64, kind=Sluggish)
    assert rows.answered == 400
    assert seconds < 20.2


def between(start, end, status, **headers):
    return lambda: lambda _: (status, headers) if start <= anyio.current_time() < end else (200, {})


@pytest.mark.parametrize(
    ("decide", "most_wasted", "most_seconds"),
    [
        (between(2, 17, 503), 40, 40),
        (between(2, 92, 503), 50, 120),
        (between(2, 92, 500), 60, 120),
        (between(2, 92, 429), 160, 140),
        (between(2, 67, 429, **{"retry-after": "65"}), 16, 85),
        (between(0.4, 0.6, 429, **{"retry-after": "1"}), 16, 20),
    ],
    ids=["15 s", "90 s", "500s", "no retry-after", "65 s", "a moment"],
)
def test_a_bad_spell_fails_no_row(decide, most_wasted, most_seconds):
    server, rows, seconds = run_rows(decide, ROWS, 16)
    assert rows.answered == 400
    assert failures(server) <= most_wasted
    assert seconds <= most_seconds


@pytest.mark.parametrize("status", [429, 503])
def test_random_failures_fail_no_row(status):
    dice = random.Random(2)

    def decide(_):
        return status if anyio.current_time() > 0.1 and dice.random() < 0.2 else 200, {}

    _, rows, _ = run_rows(lambda: decide, ROWS, 16)
    assert rows.answered == 400


@pytest.mark.parametrize(
    ("decide", "named", "most_seconds"),
    [
        (between(2, math.inf, 503), "no answer for 100 s", 105),
        (between(2, math.inf, 429, **{"retry-after": "7200"}), "a wait until", 5),
    ],
)
def test_waiting_ends(decide, named, most_seconds):
    _, rows, seconds = run_rows(decide, ROWS, 16, wait=100)
    assert named in rows.fatal_error.message
    assert seconds < most_seconds


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_has_never_answered_is_not_waited_for(status):
    _, rows, seconds = run_rows(between(0, math.inf, status), ROWS[:8], 4)
    assert rows.failed == 8
    assert seconds < 300


@pytest.mark.parametrize("status", [500, 503])
def test_a_row_that_alone_keeps_failing_fails_alone(status):
    _, rows, seconds = run_rows(lambda: lambda p: (status if p == "row 20" else 200, {}), ROWS, 8)
    assert rows.answered == 399
    assert rows.fatal_error is None
    assert seconds < 40


@pytest.mark.parametrize(
    ("status", "bad", "jobs"), [(500, (2, 5, 8, 10), 4), (500, (9, 10, 11), 4), (503, (3,), 1)]
)
def test_bad_rows_that_hold_every_slot_do_not_block_the_rest(status, bad, jobs):
    prompts = [f"row {number}" for number in bad]
    _, rows, seconds = run_rows(
        lambda: lambda p: (status if p in prompts else 200, {}), ROWS[:12], jobs
    )
    assert rows.answered == 12 - len(bad)
    assert rows.failed == len(bad)
    assert seconds < 30


def test_a_request_that_can_never_fit_fails_alone():
    never = 429, {"message": "Request too large for m on tokens per min"}
    _, rows, seconds = run_rows(lambda: lambda p: never if p == "row 20" else (200, {}), ROWS, 8)
    assert rows.answered == 399
    assert seconds < 27


def test_no_wait_still_leaves_the_usual_retries():
    _, rows, _ = run_rows(between(1, 1.1, 429, **{"retry-after": "1"}), ROWS[:20], 2, wait=0)
    assert rows.answered == 20


def test_a_token_limit_by_hand():
    server, _, _ = run_rows(between(0, 0, 200), ["word" * 100] * 25, 16, tokens_per_minute=1000)
    assert [round(at) for at, _ in server.sent] == [0] * 10 + [60] * 10 + [120] * 5


@pytest.mark.parametrize(
    ("error", "headers", "low", "high"),
    [
        ({"details": [{"retryDelay": "36s"}]}, {}, 36, 36),
        ({"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}, {}, 0, 90_000),
        ({"message": "Please try again in 1m2.5s."}, {}, 62.5, 62.5),
        ({"metadata": {"headers": {"X-RateLimit-Reset": "4102444800000"}}}, {}, 1e8, 1e10),
        ({}, {"x-ratelimit-reset": "4102444800000"}, 1e8, 1e10),
    ],
)
def test_a_wait_that_is_named_elsewhere(error, headers, low, high):
    assert low <= provider_error({"error": error}, 429, headers).retry_after <= high


def test_anthropics_headers_and_azures_minus_one():
    figures = {"limit": "50", "remaining": "9", "reset": "2001-01-01T00:00:00Z"}
    headers = {f"anthropic-ratelimit-requests-{name}": n for name, n in figures.items()}
    headers |= {f"x-ratelimit-{name}-tokens": "-1" for name in figures}
    assert allowances(headers) == [("requests", 50, 9, 0)]
