"""The runtime protocol, and what travels with a call without being part of its request."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import anyio

from relaycli.core.errors import ModelInvocationError, RequestCancelledError
from relaycli.core.types import (
    ModelBatchInvocationOutcome,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.plumbing.tasks import ignore

Clock = Callable[[], float]
"""Monotonic seconds, like `time.perf_counter`."""


def elapsed_ms(started: float, now: Clock) -> float:
    return round((now() - started) * 1000, 1)


class CancelToken:
    """Ends the calls that hold it with `RequestCancelledError`. Use it on the loop's thread."""

    def __init__(self) -> None:
        self._cancelled = False
        self._scopes: set[anyio.CancelScope] = set()

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        self._cancelled = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def guard(self) -> Iterator[None]:
        if self._cancelled:
            raise RequestCancelledError
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)
        if scope.cancelled_caught:
            raise RequestCancelledError


@dataclass(frozen=True, slots=True)
class Status:
    """What a slow call is busy with. `done` and `total` are the bytes of a download."""

    label: str
    done: int = 0
    total: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """Which failures besides timeouts to try again, and after how long."""

    is_retryable: Callable[[ModelInvocationError], bool] | None = None
    on_retry: Callable[[int, int, str], object] | None = None
    backoff_ms: Callable[[int, str], float] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelInvocationOptions:
    cancel: CancelToken | None = None
    scope: str | None = None
    """Calls of one scope stay together in a queue with `affinity_mode`."""
    retry: RetryPolicy = RetryPolicy()

    on_text: Callable[[str], object] | None = None
    """Asks for streaming, and gets each piece of the answer. Not every back end streams."""
    on_reasoning: Callable[[str], object] = ignore
    on_activity: Callable[[], object] = ignore
    """Called for every chunk of any kind, which restarts the timeout."""
    on_status: Callable[[Status], object] = ignore
    on_notice: Callable[[str], object] = ignore
    """Gets what the user should hear of, such as a retry or a fallback."""

    has_fallback: bool = False
    """Another candidate is waiting, so no long wait is worth it."""
    occurrence: int | None = None
    """Which of several equal requests this is. By default the cassette counts."""
    accepts: Callable[[ModelInvocationResult], bool] | None = None
    """Whether a recorded result will do, or is worth paying for again."""

    def cancellable(self) -> AbstractContextManager[None]:
        return self.cancel.guard() if self.cancel else nullcontext()


DEFAULT_OPTIONS = ModelInvocationOptions()


@runtime_checkable
class ModelRuntime(Protocol):
    """Turns a request into a result, or raises `ModelInvocationError`."""

    @property
    def id(self) -> str: ...

    def capabilities(self) -> ModelRuntimeCapabilities: ...

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult: ...


@runtime_checkable
class BatchModelRuntime(ModelRuntime, Protocol):
    """A runtime that takes several requests in one physical call."""

    async def invoke_batch(
        self,
        requests: Sequence[ModelInvocationRequest],
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
    ) -> Sequence[ModelBatchInvocationOutcome]: ...


@runtime_checkable
class SlowToStart(Protocol):
    """A runtime with one-off work, such as a download, that no request timeout should count."""

    async def start(self, options: ModelInvocationOptions = DEFAULT_OPTIONS) -> None: ...


@runtime_checkable
class Closeable(Protocol):
    """A runtime that holds connections."""

    async def aclose(self) -> None: ...


class Layer:
    """The base of runtimes that wrap another, and pass for it."""

    def __init__(self, inner: ModelRuntime) -> None:
        self.inner = inner

    @property
    def id(self) -> str:
        return self.inner.id

    def capabilities(self) -> ModelRuntimeCapabilities:
        # A layer has no `invoke_batch`.
        return self.inner.capabilities().replace(physical_batch=None, max_batch_size=None)
