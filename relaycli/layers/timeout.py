"""Limits on waiting: for a sign of life, and for the reply to grow."""

import anyio
from anyio.lowlevel import current_token

from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    SlowToStart,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.plumbing.tasks import background_tasks, until_cancelled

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
        watch = _Watchdog(self._seconds, self._first_seconds, options)
        options = options._replace(on_activity=watch.progress, on_keep_alive=watch.keep_alive)
        result = None
        async with background_tasks() as group:
            group.start_soon(until_cancelled, watch.run, group.cancel_scope)
            result = await self.inner.invoke(request, options)
        if result is None:
            raise watch.error(self.id)
        return result


class _Watchdog:
    def __init__(self, seconds: float, first: float, options: ModelInvocationOptions) -> None:
        self._seconds = seconds
        self._silence = first
        self._stall = max(seconds * _STALL_FACTOR, _MIN_STALL_SECONDS, first)
        self._options = options
        # Read twice for each piece of a stream, and asyncio's own clock is ten times as quick.
        self._clock = getattr(current_token().native_token, "time", anyio.current_time)
        self._last_sign = self._last_progress = anyio.current_time()

    def keep_alive(self) -> None:
        self._last_sign = self._clock()
        (self._options.on_keep_alive or self._options.on_activity)()

    def progress(self) -> None:
        self._last_sign = self._last_progress = self._clock()
        self._silence = self._seconds
        self._options.on_activity()

    async def run(self, scope: anyio.CancelScope) -> None:
        while (now := anyio.current_time()) < self._deadline:
            # The first token brings the deadline forward, so look again in time for that.
            await anyio.sleep_until(due := min(self._deadline, now + self._seconds))
            if (late := anyio.current_time() - due) > _LATE_SECONDS:
                await anyio.sleep(min(late, self._seconds))  # What came meanwhile gets read.
        scope.cancel()

    def error(self, name: str) -> ModelInvocationError:
        if self._deadline == self._last_sign + self._silence:
            return RequestTimeoutError(f"{name} was silent for {self._silence:g} s")
        message = f"{name} kept the connection alive, but wrote nothing for {self._stall:g} s"
        return ModelInvocationError("PROVIDER_UNAVAILABLE", message, retryable=False)

    @property
    def _deadline(self) -> float:
        return min(self._last_sign + self._silence, self._last_progress + self._stall)
