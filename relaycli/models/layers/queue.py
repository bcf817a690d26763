"""Limiting the calls to a back end: how many at once, and how many a minute."""

import math
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelMessage
from relaycli.models.layers.rate_limiter import RateLimiter

_WINDOW_SECONDS = 60.0
# How often affinity may pass over the call that has waited longest.
_MAX_OVERTAKES = 8


class _Waiter:
    def __init__(self, scope: str | None) -> None:
        self.scope = scope
        self.admitted = False
        self.woken = anyio.Event()


class ProviderQueue:
    """Admits calls first in, first out, within a concurrency limit and a rate limit.

    `requests_per_minute` is a sliding window that counts calls as they are admitted.
    `affinity_mode` prefers calls with the scope that was admitted last, but passes over the
    longest-waiting call at most eight times. The queue runs no task of its own.
    """

    def __init__(
        self,
        max_concurrent: int,
        requests_per_minute: int | None = None,
        affinity_mode: bool = False,
    ) -> None:
        if max_concurrent < 1 or (requests_per_minute or 0) < 0:
            raise UsageError("A queue's limits must be at least 1")
        self._max_concurrent = max_concurrent
        self._affinity_mode = affinity_mode
        self._dispatched: deque[float] = deque(maxlen=requests_per_minute or 0)
        self._line: OrderedDict[_Waiter, None] = OrderedDict()
        self._active_scope: str | None = None
        self._overtakes = 0
        self.running = 0
        self.rate_limiter = RateLimiter()
        """What a profile's calls also wait for, once they have a slot."""

    @asynccontextmanager
    async def slot(self, scope: str | None = None) -> AsyncIterator[None]:
        """Wait for a turn, and hold one of the concurrent slots for the length of the block."""
        waiter = _Waiter(scope)
        self._line[waiter] = None
        try:
            self._dispatch()
            while not waiter.admitted:
                waiter.woken = anyio.Event()
                keeps_watch = waiter is self._first and self.running < self._max_concurrent
                with anyio.CancelScope(deadline=self._window_opens if keeps_watch else math.inf):
                    await waiter.woken.wait()
                self._dispatch()
            yield
        finally:
            if waiter.admitted:
                self.running -= 1
            else:
                del self._line[waiter]
            self._dispatch()

    @property
    def _first(self) -> _Waiter:
        return next(iter(self._line))

    @property
    def _window_opens(self) -> float:
        full = self._dispatched and len(self._dispatched) == self._dispatched.maxlen
        return self._dispatched[0] + _WINDOW_SECONDS if full else -math.inf

    def _dispatch(self) -> None:
        while self._line and self.running < self._max_concurrent:
            now = anyio.current_time()
            if now < self._window_opens:
                self._first.woken.set()
                return
            waiter = self._choose()
            del self._line[waiter]
            self.running += 1
            self._dispatched.append(now)
            self._active_scope = waiter.scope
            waiter.admitted = True
            waiter.woken.set()

    def _choose(self) -> _Waiter:
        chosen = first = self._first
        if self._affinity_mode and self._active_scope and self._overtakes < _MAX_OVERTAKES:
            chosen = next((w for w in self._line if w.scope == self._active_scope), first)
        self._overtakes = 0 if chosen is first else self._overtakes + 1
        return chosen


def share_rate(queue: ProviderQueue, other: ProviderQueue) -> None:
    """Count `queue`'s calls toward `other`'s rate limits. Each keeps its own slots."""
    queue._dispatched, queue.rate_limiter = other._dispatched, other.rate_limiter


class Queued(Layer):
    """Sends calls through a queue. With `warmup`, a one-token call goes ahead of the first."""

    def __init__(self, inner: ModelRuntime, queue: ProviderQueue, *, warmup: bool = False) -> None:
        super().__init__(inner)
        self._queue = queue
        self._cold = warmup
        self._warming = anyio.Lock()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if self._cold and not (options.wind_down and options.wind_down.cancelled):
            await self._warm_up(options)
        async with AsyncExitStack() as slot:
            with options.waiting():
                await slot.enter_async_context(self._queue.slot(options.scope))
            return await self.inner.invoke(request, options)

    async def _warm_up(self, options: ModelInvocationOptions) -> None:
        greeting = ModelInvocationRequest(
            messages=[ModelMessage(role="user", content="hi")], max_output_tokens=1
        )
        quiet = ModelInvocationOptions(
            on_status=options.on_status, on_notice=options.on_notice, _context=options._context
        )
        async with self._warming:
            if self._cold:
                with suppress(ModelInvocationError):
                    async with self._queue.slot():
                        await self.inner.invoke(greeting, quiet)
                self._cold = False
