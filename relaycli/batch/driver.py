"""The driver of many calls: several at once, results in order, and rules for when to stop."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import takewhile
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream

from relaycli.core.errors import (
    AllCandidatesFailedError,
    ModelInvocationError,
    ProviderUnavailableError,
)
from relaycli.core.runtime import CancelToken
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.pricing import Bill
from relaycli.plumbing.limits import GRACE_SECONDS, MAX_WAIT_SECONDS
from relaycli.plumbing.tasks import is_interruption, map_in_order

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def is_fatal(error: ModelInvocationError, *, any_answered: bool) -> bool:
    """Whether every other call would fail in the same way."""
    if isinstance(error, AllCandidatesFailedError):
        return all(is_fatal(cause, any_answered=any_answered) for cause in error.causes.values())
    if error.status in (403, 404):  # A content filter may say this of one prompt alone.
        return not any_answered
    return (
        error.code in ("AUTHENTICATION_FAILED", "ABORTED")
        or error.unreachable
        or isinstance(error, ProviderUnavailableError)
        or (error.retry_after or 0) > MAX_WAIT_SECONDS
    )


class Driver:
    """Runs one call for each item, until a fatal error or the budget stops it.

    Once stopped it starts no new call, but finishes those in flight. Use it inside `running`.
    """

    def __init__(self, concurrency: int, max_cost: float | None = None) -> None:
        self.answered = 0
        self.failed = 0
        self.bill = Bill()
        """What this run paid for, which leaves out what it replayed."""
        self.fatal_error: ModelInvocationError | None = None
        self.wind_down = CancelToken()
        """Cancelled when the reader leaves. Calls pass it on, so that they send nothing more."""
        self._concurrency = concurrency
        self._max_cost = math.inf if max_cost is None else max_cost
        self._tasks: TaskGroup | None = None
        self._results: MemoryObjectReceiveStream[Any] | None = None
        self._crash: Exception | None = None

    def charge(self, reply: ModelInvocationResult) -> None:
        """Count a reply toward the budget, unless it was replayed."""
        if not reply.replayed:
            self.bill.add(reply)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the workers alive. If the block ends early, calls in flight get time to finish."""
        failure: BaseException | None = None
        async with anyio.create_task_group() as self._tasks:
            try:
                yield
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # The task group would wrap it, and cancel at once.
                failure = error
            finally:
                self.wind_down.cancel()
                if self._results:
                    self._results.close()
            grace = 0 if is_interruption(failure) else GRACE_SECONDS
            self._tasks.cancel_scope.deadline = anyio.current_time() + grace
        if failure:
            raise failure

    async def results(
        self, items: Iterable[_Item], call: Callable[[_Item], Awaitable[_Result]]
    ) -> AsyncIterator[tuple[_Item, _Result | ModelInvocationError]]:
        """Start the calls, and yield each item with its result or error, in the items' order.

        Any error but a `ModelInvocationError` is raised, in its item's place.
        """
        if self._tasks is None or self.wind_down.cancelled or self._results:
            raise RuntimeError("A batch can be iterated once, inside its `async with` block")
        sender, self._results = anyio.create_memory_object_stream[Any]()

        async def attempt(item: _Item) -> tuple[_Item, _Result | Exception]:
            try:
                result = await call(item)
            except ModelInvocationError as error:
                self._count_failure(error)
                return item, error
            except Exception as error:  # Raised here, it would cancel the other calls.
                self._crash = error
                return item, error
            self.answered += 1
            return item, result

        async def emit(finished: object) -> None:
            with suppress(anyio.BrokenResourceError):
                await sender.send(finished)

        async def work() -> None:
            with sender:
                try:
                    allowed = takewhile(lambda _: self._may_start, items)
                    await map_in_order(attempt, allowed, emit, self._concurrency)
                except Exception as error:
                    self._crash = error

        self._tasks.start_soon(work)
        async for item, outcome in self._results:
            if isinstance(outcome, Exception) and not isinstance(outcome, ModelInvocationError):
                raise outcome
            yield item, outcome
        if self._crash:
            raise self._crash

    @property
    def _may_start(self) -> bool:
        cost_is_unknown = self.bill.unpriced_calls and math.isfinite(self._max_cost)
        is_over_budget = cost_is_unknown or self.bill.usd >= self._max_cost
        return not (is_over_budget or self.fatal_error or self._crash or self.wind_down.cancelled)

    def _count_failure(self, error: ModelInvocationError) -> None:
        self.failed += 1
        if not self.fatal_error and is_fatal(error, any_answered=self.answered > 0):
            self.fatal_error = error
