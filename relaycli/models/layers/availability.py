"""Asking whether a back end is there, before waiting in line for it."""

import math
import time
from collections.abc import Awaitable, Callable

import anyio

from relaycli.core.errors import ProviderUnavailableError
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Clock,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

AvailabilityCheck = Callable[[], Awaitable[bool]]


def with_availability_cache(
    check: AvailabilityCheck, ttl_ms: float, *, now: Clock = time.monotonic
) -> AvailabilityCheck:
    """Run `check` at most once in `ttl_ms`, however many calls ask at the same time."""
    lock = anyio.Lock()
    available, expires = False, -math.inf

    async def cached() -> bool:
        nonlocal available, expires
        async with lock:
            if now() >= expires:
                available = await check()
                expires = now() + ttl_ms / 1000
            return available

    return cached


class Availability(Layer):
    """Fails a call at once, with `ProviderUnavailableError`, if `check` returns false."""

    def __init__(self, inner: ModelRuntime, check: AvailabilityCheck) -> None:
        super().__init__(inner)
        self._check = check

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        try:
            available = await self._check()
        except Exception as error:
            message = f"The availability check of {self.id} raised {error!r}"
            raise ProviderUnavailableError(message) from error
        if not available:
            raise ProviderUnavailableError(f"{self.id} is unavailable, says its availability check")
        return await self.inner.invoke(request, options)
