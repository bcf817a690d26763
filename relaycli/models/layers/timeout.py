"""Limits on waiting: for a sign of life, and for the reply to grow."""

from collections.abc import Callable
from functools import partial

import anyio

from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.plumbing.timers import running_timers
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    SlowToStart,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

# A server that sends only keep-alives gets this many timeouts, and at least this long.
_STALL_FACTOR = 10
_MIN_STALL_SECONDS = 30
# A timer that is later than this shows that the process was suspended, or too busy to read.
_LATE_SECONDS = 0.1


class Timeout(Layer):
    """Raises `RequestTimeoutError` once the back end has been silent for `timeout_ms`.

    `first_token_ms` replaces that limit until the reply has begun.
    """

    def __init__(
        self, inner: ModelRuntime, timeout_ms: float, first_token_ms: float | None = None
    ) -> None:
        super().__init__(inner)
        self._seconds = timeout_ms / 1000
        self._first_seconds = (first_token_ms or timeout_ms) / 1000
        while isinstance(inner, Layer):
            inner = inner.inner
        self._slow_starter = inner if isinstance(inner, SlowToStart) else None

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if self._slow_starter:
            await self._slow_starter.start(options)
        with anyio.CancelScope() as scope:
            watch = _Watchdog(self._seconds, self._first_seconds, options, scope.cancel)
            options = options._replace(on_activity=watch.progress, on_keep_alive=watch.keep_alive)
            try:
                return await self.inner.invoke(request, options)
            finally:
                watch.stop()
        raise watch.error(self.id)


class _Watchdog:
    """Calls `on_timeout` unless it hears from the back end in time. It starts when it is made."""

    def __init__(
        self,
        seconds: float,
        first: float,
        options: ModelInvocationOptions,
        on_timeout: Callable[[], object],
    ) -> None:
        self._seconds = seconds
        self._silence = first
        self._stall = max(seconds * _STALL_FACTOR, _MIN_STALL_SECONDS, first)
        self._options = options
        self._on_timeout = on_timeout
        self._timers = running_timers()
        self._last_sign = self._last_progress = self._timers.time()
        self._schedule(self._last_sign)

    def keep_alive(self) -> None:
        self._last_sign = self._timers.time()
        (self._options.on_keep_alive or self._options.on_activity)()

    def progress(self) -> None:
        self._last_sign = self._last_progress = self._timers.time()
        self._silence = self._seconds
        self._options.on_activity()

    def stop(self) -> None:
        self._timer.cancel()

    def error(self, name: str) -> ModelInvocationError:
        if self._deadline == self._last_sign + self._silence:
            return RequestTimeoutError(f"{name} was silent for {self._silence:g} s")
        message = f"{name} kept the connection alive, but wrote nothing for {self._stall:g} s"
        return ModelInvocationError("PROVIDER_UNAVAILABLE", message, retryable=False)

    def _check(self) -> None:
        now = self._timers.time()
        if now >= self._deadline:
            self._on_timeout()
        else:
            self._schedule(now)

    def _schedule(self, now: float) -> None:
        # The first token brings the deadline forward, so look again in time for that.
        due = min(self._deadline, now + self._seconds)
        self._timer = self._timers.call_at(due, partial(self._wake, due))

    def _wake(self, due: float) -> None:
        now = self._timers.time()
        late = now - due
        if late > _LATE_SECONDS:  # What came meanwhile gets read first.
            self._timer = self._timers.call_at(now + min(late, self._seconds), self._check)
        else:
            self._check()

    @property
    def _deadline(self) -> float:
        return min(self._last_sign + self._silence, self._last_progress + self._stall)
