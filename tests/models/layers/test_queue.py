import random

import anyio
import pytest

from relaycli.models.layers.queue import ProviderQueue
from tests.support.clock import run_on_virtual_clock


def admissions(queue, scopes, seconds=1):
    """When each of these calls, all made at once, is let in."""
    admitted = []

    async def call(scope):
        async with queue.slot(scope):
            admitted.append((scope, round(anyio.current_time())))
            await anyio.sleep(seconds)

    async def main():
        async with anyio.create_task_group() as group:
            for scope in scopes:
                group.start_soon(call, scope)

    run_on_virtual_clock(main)
    return admitted


def test_first_in_first_out():
    assert admissions(ProviderQueue(2), "abcde") == list(zip("abcde", [0, 0, 1, 1, 2], strict=True))


def test_the_window_slides_from_each_dispatch():
    times = [time for _, time in admissions(ProviderQueue(1, 2), "abcde", seconds=10)]
    assert times == [0, 10, 60, 70, 120]


def test_affinity_keeps_a_scope_together_but_starves_no_one():
    def order(scopes):
        return "".join(scope for scope, _ in admissions(ProviderQueue(1, None, True), scopes))

    assert order("ababab") == "aaabbb"
    assert order("ab" + "a" * 20) == "a" * 9 + "b" + "a" * 12


@pytest.mark.parametrize("seed", range(5))
def test_1000_calls_with_random_cancellations(seed):
    chance = random.Random(seed)
    limit, rate = chance.randint(1, 12), chance.randint(20, 200)
    queue = ProviderQueue(limit, rate, affinity_mode=True)
    waiting, started, patient = [], [], set()
    running = peak = longest_at_front = at_front = 0

    async def call(number):
        nonlocal running, peak, longest_at_front, at_front
        await anyio.sleep(chance.uniform(0, 30))
        if (patience := chance.choice([None, None, chance.uniform(0, 200)])) is None:
            patient.add(number)
        waiting.append(number)
        with anyio.move_on_after(patience):
            async with queue.slot("busy" if chance.random() < 0.8 else chance.choice("xyz")):
                at_front = 0 if waiting[0] == number else at_front + 1
                longest_at_front = max(longest_at_front, at_front)
                waiting.remove(number)
                started.append((anyio.current_time(), number))
                running += 1
                peak = max(peak, running)
                try:
                    await anyio.sleep(chance.uniform(0.1, 3))
                finally:
                    running -= 1
        if number in waiting:
            waiting.remove(number)

    async def main():
        async with anyio.create_task_group() as group:
            for number in range(1000):
                group.start_soon(call, number)

    run_on_virtual_clock(main)
    times = [time for time, _ in started]
    assert peak == limit
    assert all(late - early >= 60 - 1e-6 for early, late in zip(times, times[rate:], strict=False))
    assert patient <= {number for _, number in started}
    assert len(started) < 1000
    assert longest_at_front <= 8
    assert queue.running == 0
