"""Timers, which anyio lacks. A task that sleeps instead costs a tenth of a batch's CPU time."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import Protocol

import anyio
from anyio.lowlevel import current_token


class Timer(Protocol):
    """A callback that is due."""

    def cancel(self) -> None: ...


class Timers(Protocol):
    """An event loop's clock and timers, as asyncio has them."""

    def time(self) -> float: ...

    def call_at(self, when: float, callback: Callable[[], object], /) -> Timer: ...


def running_timers() -> Timers:
    """Return the timers of the running event loop."""
    loop = current_token().native_token
    return loop if isinstance(loop, asyncio.AbstractEventLoop) else _TrioTimers()


class _TrioTimers:
    def time(self) -> float:
        return anyio.current_time()

    def call_at(self, when: float, callback: Callable[[], object], /) -> Timer:
        async def wait() -> None:
            with scope:
                await anyio.sleep_until(when)
                callback()

        scope = anyio.CancelScope()
        import_module("trio.lowlevel").spawn_system_task(wait)
        return scope
