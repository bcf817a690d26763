"""Timeout, retry, fallback, warm-up and availability, on a virtual clock."""

import anyio
import pytest

from relaycli import (
    AllCandidatesFailedError,
    ModelInvocationError,
    ModelInvocationOptions,
    ModelInvocationRequest,
    ModelInvocationResult,
    RequestCancelledError,
    RequestTimeoutError,
    with_availability_cache,
)
from relaycli.models.layers.fallback import Fallback
from relaycli.models.layers.queue import ProviderQueue, Queued
from relaycli.models.layers.retry import RETRY_TRANSIENT, Retry
from relaycli.models.layers.timeout import Timeout
from tests.support.clock import run_on_virtual_clock

REQUEST = ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}])
PATIENT = ModelInvocationOptions(retry=RETRY_TRANSIENT)


class Scripted:
    """Each step is an error to raise, or the pauses between a reply's chunks. The last repeats."""

    id = "scripted"

    def __init__(self, *steps):
        self.steps, self.calls = list(steps), []

    async def invoke(self, request, options):
        self.calls.append((round(anyio.current_time(), 1), request.max_output_tokens))
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        if isinstance(step, Exception):
            raise step
        for pause in step:
            await anyio.sleep(pause)
            options.on_activity()
        return ModelInvocationResult(provider="p", model="m", output_text="ok")

    @property
    def times(self):
        return [time for time, _ in self.calls]


def invoke(runtime, options=PATIENT, *, at=(0,)):
    async def later(seconds):
        await anyio.sleep(seconds)
        await runtime.invoke(REQUEST, options)

    async def main():
        if len(at) == 1:
            return await runtime.invoke(REQUEST, options)
        async with anyio.create_task_group() as group:
            for seconds in at:
                group.start_soon(later, seconds)
        return None

    return run_on_virtual_clock(main)


def limited(retry_after=None):
    return ModelInvocationError("RATE_LIMITED", "slow down", retry_after=retry_after)


def test_each_chunk_restarts_the_timeout():
    assert invoke(Timeout(Scripted([9, 9, 9]), 10_000)).output_text == "ok"
    with pytest.raises(RequestTimeoutError):
        invoke(Timeout(Scripted([9, 11]), 10_000))


def test_by_default_only_timeouts_are_retried_after_a_second():
    backend = Scripted([99])
    with pytest.raises(RequestTimeoutError, match="Request timed out after 3 retries"):
        invoke(Retry(Timeout(backend, 10_000), 3), ModelInvocationOptions())
    assert backend.times == [0, 11, 22, 33]
    with pytest.raises(ModelInvocationError, match="slow down"):
        invoke(Retry(Scripted(limited(), [0]), 3), ModelInvocationOptions())


def test_retry_after_is_honoured_up_to_a_minute():
    backend = Scripted(limited(40), limited(61), [0])
    with pytest.raises(ModelInvocationError, match="wait of 61 s"):
        invoke(Retry(backend, 3))
    assert backend.times == [0, 40]


def test_a_back_off_frees_its_slot_and_waiting_in_line_is_not_timed():
    backend = Scripted(limited(30), [8])
    invoke(Retry(Queued(Timeout(backend, 10_000), ProviderQueue(1)), 1), at=(0, 1, 1, 1))
    assert backend.times == [0, 1, 9, 17, 30]


def test_warm_up_runs_once_ahead_of_all_and_may_fail():
    for first in ([5], limited()):
        backend = Scripted(first, [0])
        invoke(Queued(backend, ProviderQueue(4), warmup=True), at=(0, 0, 0))
        ready = 5 if first == [5] else 0
        assert backend.calls == [(0, 1), *[(ready, None)] * 3]


@pytest.mark.parametrize(
    "error",
    [
        limited(3600),
        limited(30),
        ModelInvocationError("PROVIDER_UNAVAILABLE", "x", unreachable=True),
    ],
)
def test_a_dead_candidate_is_passed_at_once_and_rests(error):
    first, second = Scripted(error), Scripted([0])
    invoke(Fallback({"a": Retry(first, 3), "b": Retry(second, 3)}), at=(0, 10, 31))
    assert first.times == [0, 31]
    assert second.times == [0, 10, 31]


def test_when_all_fail_every_cause_is_told():
    refused = ModelInvocationError("AUTHENTICATION_FAILED", "no key")
    with pytest.raises(AllCandidatesFailedError, match="a: slow down\n  b: no key") as raised:
        invoke(Fallback({"a": Scripted(limited()), "b": Scripted(refused)}))
    assert raised.value.code == "RATE_LIMITED"
    assert raised.value.causes["b"] == refused


def test_cancellation_does_not_move_on():
    second = Scripted([0])
    with pytest.raises(RequestCancelledError):
        invoke(Fallback({"a": Scripted(RequestCancelledError()), "b": second}))
    assert not second.calls


def test_an_availability_check_is_cached_and_shared():
    checks = []

    async def check():
        checks.append(round(anyio.current_time()))
        await anyio.sleep(1)
        return False

    async def main():
        cached = with_availability_cache(check, 30_000, now=anyio.current_time)
        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(cached)
        for _ in range(2):
            await anyio.sleep(20)
            assert await cached() is False

    run_on_virtual_clock(main)
    assert checks == [0, 41]


def test_a_candidate_that_timed_out_rests_too():
    first, second = Scripted([99]), Scripted([0])
    invoke(Fallback({"a": Timeout(first, 5000), "b": second}), at=(0, 10))
    assert first.times == [0]
    assert second.times == [5, 10]
