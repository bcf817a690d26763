"""The runtime protocol, and the options that go with a call but are not part of its request."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, runtime_checkable

import anyio

from relaycli.core.errors import ModelInvocationError, RequestCancelledError
from relaycli.core.events import Listener, Status
from relaycli.core.media import FileKind
from relaycli.core.plumbing.tasks import MaybeAwaitable, ignore, maybe_await
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)

if TYPE_CHECKING:
    from relaycli.core.allowance import Allowance
    from relaycli.core.inspection import Inspection
    from relaycli.core.outcomes import ModelBatchInvocationOutcome

Clock = Callable[[], float]
"""Monotonic seconds, like `time.perf_counter`."""


def elapsed_ms(started: float, now: Clock) -> float:
    """Return the milliseconds since `started`, to one decimal."""
    return round((now() - started) * 1000, 1)


class CancelToken:
    """Ends the calls that hold it with `RequestCancelledError`. Use it on the loop's thread."""

    def __init__(self) -> None:
        self._cancelled = False
        self._scopes: set[anyio.CancelScope] = set()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Cancel the calls in progress, and all later ones that are given this token."""
        self._cancelled = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Raise `RequestCancelledError` from the block if the token is or gets cancelled."""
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


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """Which failures besides timeouts to try again, and after how long."""

    is_retryable: Callable[[ModelInvocationError], bool] | None = None
    on_retry: Callable[[int, int, str], object] | None = None
    backoff_ms: Callable[[int, str], float] | None = None


@dataclass(slots=True)
class PromptReuse:
    """What a caller knows of the calls that will begin like this one."""

    shared: tuple[int, int] | None = None
    """Where the part that a batch's rows share ends: a message's index, and its `cache_mark`."""
    is_conversation: bool = False
    """Whether the next call will repeat all of this one."""
    skipped: int = 0
    """How many of a history's oldest messages to leave out below the cassette."""


RoomFor = Callable[[float, float, "ModelInvocationOptions"], AbstractAsyncContextManager[None]]
"""Holds room in a budget for an attempt, given the least and the most that it can cost."""


class CallContext(NamedTuple):
    """What a call's run tells the layers below it. It is no part of the public interface."""

    emit: Listener = ignore
    recipe: str = ""
    """What the call's cost is booked under."""
    is_waited_out: Callable[[ModelInvocationError], bool] | None = None
    """Whether a circuit breaker will try again after this failure, so that no retry has to."""
    row: str = ""
    """The row that the call is for, by which a provider's batch tells equal requests apart."""
    reuse: PromptReuse | None = None
    room_for: RoomFor | None = None
    inspection: "Inspection | None" = None


@dataclass(frozen=True, kw_only=True)
class ModelInvocationOptions:
    """Cancellation, callbacks and retry policy for one call. None of it is digested."""

    cancel: CancelToken | None = None
    wind_down: CancelToken | None = None
    """Like `cancel`, but a call that has been sent, and so is being paid for, may finish."""
    scope: str | None = None
    """Calls of one scope stay together in a queue with `affinity_mode`."""
    retry: RetryPolicy = RetryPolicy()

    on_text: Callable[[str], object] | None = None
    """Gets each piece of the answer. Not every back end streams."""
    on_reasoning: Callable[[str], object] = ignore
    on_model: Callable[[str], object] = ignore
    """Gets the name of the model before its text: as configured, and then as it reports it."""
    streams_refusal: bool = True
    """Whether the words in which a model declines go to `on_text`, like an answer."""
    on_activity: Callable[[], object] = ignore
    """Called for every chunk, which restarts the timeout."""
    on_keep_alive: Callable[[], object] | None = None
    """If set, it gets every chunk, and `on_activity` only those that add to the reply."""
    on_abandoned: Callable[[ModelInvocationResult], object] = ignore
    """Gets what is known or estimated of an attempt that was given up, but may be billed."""
    on_status: Callable[[Status], object] = ignore
    on_notice: Callable[[str], object] = ignore
    """Gets what the user should hear of, such as a retry or a fallback."""

    paced: bool = False
    """Whether the call is one of many, which wait for the limits that the queue has learnt."""
    on_allowances: Callable[[Sequence["Allowance"]], object] | None = None
    """Gets the rate limits that a response reports."""
    has_fallback: bool = False
    """Another candidate is waiting, so no long wait is worth it."""
    splits_reasoning: bool = False
    """Whether reasoning that a model writes into its text goes to `on_reasoning` instead."""
    occurrence: int | None = None
    """Which of several equal requests this is. By default the cassette counts."""
    repeats_last: bool = False
    """Whether a repeat that a cassette lacks gets the last one again, and is not paid for."""
    fits_only_model: bool = False
    """Whether, on replay, the records of a cassette's only model fit whatever the target."""
    accepts: Callable[[ModelInvocationResult], bool] | None = None
    """Whether a recorded result will do, or is worth paying for again."""

    _context: CallContext = CallContext()  # noqa: RUF009

    def _replace(self, **changes: Any) -> Self:
        """A quick `dataclasses.replace`, since most layers change the options of each call."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def cancellable(self) -> AbstractContextManager[None]:
        """Return a context in which `cancel` interrupts the work, if it is set."""
        return self.cancel.guard() if self.cancel else nullcontext()

    def waiting(self) -> AbstractContextManager[None]:
        """Return a context for a wait before sending, which `wind_down` interrupts."""
        return self.wind_down.guard() if self.wind_down else nullcontext()

    async def pause(self, seconds: float) -> None:
        """Sleep before sending, unless `cancel` or `wind_down` interrupts."""
        with self.cancellable(), self.waiting():
            await anyio.sleep(seconds)


DEFAULT_OPTIONS = ModelInvocationOptions()


@runtime_checkable
class ModelRuntime(Protocol):
    """Turns a request into a result, or raises `ModelInvocationError`."""

    @property
    def id(self) -> str:
        """A name for messages, usually `PROVIDER:MODEL`."""

    def capabilities(self) -> ModelRuntimeCapabilities:
        """Declare what this runtime supports."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        """Send one request, and return the whole reply."""


@runtime_checkable
class BatchModelRuntime(ModelRuntime, Protocol):
    """A runtime that takes several requests in one physical call."""

    async def invoke_batch(
        self,
        requests: Sequence[ModelInvocationRequest],
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
    ) -> Sequence["ModelBatchInvocationOutcome"]:
        """Send the requests together, and return one outcome for each, in order."""


class SlowToStart(ABC):
    """A runtime with one-off work, such as a download, that no request timeout should count."""

    @abstractmethod
    async def start(self, options: ModelInvocationOptions = DEFAULT_OPTIONS) -> None: ...


class KnowsItsModel(ABC):
    """A runtime that can find out which files its model takes, where that differs by model."""

    @abstractmethod
    async def accepted_files(self, options: ModelInvocationOptions) -> Sequence[FileKind]: ...


@runtime_checkable
class Closeable(Protocol):
    """A runtime that holds connections."""

    def aclose(self) -> MaybeAwaitable[object]: ...


async def close_runtime(runtime: object) -> None:
    """Close a runtime, if it holds anything to close."""
    if isinstance(runtime, Closeable):
        await maybe_await(runtime.aclose())


class Layer:
    """The base of policies: a runtime that wraps another, and takes its id and capabilities."""

    def __init__(self, inner: ModelRuntime) -> None:
        self.inner = inner

    @property
    def id(self) -> str:
        return self.inner.id

    def capabilities(self) -> ModelRuntimeCapabilities:
        """Return the wrapped runtime's capabilities, without physical batches."""
        # A layer has no `invoke_batch`.
        return self.inner.capabilities().replace(physical_batch=None, max_batch_size=None)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        """Send one request through the wrapped runtime."""
        return await self.inner.invoke(request, options)

    async def aclose(self) -> None:
        """Close the wrapped runtime."""
        await close_runtime(self.inner)
