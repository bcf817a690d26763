"""Retrying through a batch service's rate limits and outages."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.limits import MAX_WAIT_SECONDS
from relaycli.core.runtime import ModelInvocationOptions

_Result = TypeVar("_Result")

_MIN_TRIES = 4
_FIRST_SECONDS = 0.5


class Backoff:
    """Exponential back-off. `wait` gives the seconds for which failures in a row are retried."""

    def __init__(self, options: ModelInvocationOptions, wait: Callable[[], float]) -> None:
        self._options = options
        self._wait = wait
        self.reset()

    def reset(self) -> None:
        self._failures, self._since = 0, math.inf

    async def pause_after(self, error: ModelInvocationError) -> None:
        """Sleep until the next try, or raise `error` if there is to be none."""
        now, retry_after = anyio.current_time(), error.retry_after or 0
        self._failures, self._since = self._failures + 1, min(self._since, now)
        left = self._since + self._wait() - now
        is_early_try = self._failures < _MIN_TRIES and retry_after <= MAX_WAIT_SECONDS
        if not error.retryable or (retry_after >= left and not is_early_try):
            raise error
        if self._failures >= _MIN_TRIES or retry_after > MAX_WAIT_SECONDS:
            self._options.on_notice(f"Waiting: {error.message}")
        delay = min(_FIRST_SECONDS * 2 ** min(self._failures - 1, 10), MAX_WAIT_SECONDS)
        await self._options.pause(max(retry_after, delay if is_early_try else min(delay, left)))

    async def retrying(self, call: Callable[[], Awaitable[_Result]]) -> _Result:
        """Retry a call until it succeeds. It must be free to repeat and to cancel."""
        self.reset()
        while True:
            try:
                with self._options.cancellable(), self._options.waiting():
                    return await call()
            except ModelInvocationError as error:
                await self.pause_after(error)
