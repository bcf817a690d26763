"""A limit on silence: the clock restarts with each chunk."""

from dataclasses import replace

import anyio

from relaycli.core.errors import RequestTimeoutError
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    SlowToStart,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class Timeout(Layer):
    """Raises `RequestTimeoutError` once the back end has been silent for `timeout_ms`."""

    def __init__(self, inner: ModelRuntime, timeout_ms: float) -> None:
        super().__init__(inner)
        self._seconds = timeout_ms / 1000
        while isinstance(inner, Layer):
            inner = inner.inner
        self._slow_starter = inner if isinstance(inner, SlowToStart) else None

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if self._slow_starter:
            await self._slow_starter.start(options)

        def restart_clock() -> None:
            scope.deadline = anyio.current_time() + self._seconds
            options.on_activity()

        with anyio.move_on_after(self._seconds) as scope:
            return await self.inner.invoke(request, replace(options, on_activity=restart_clock))
        raise RequestTimeoutError(f"{self.id} was silent for {self._seconds:g} s")
