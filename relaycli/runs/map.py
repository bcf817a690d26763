"""`Map`: one call for each of many items, several at once, with the results in order."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream

from relaycli.core.errors import (
    DeferredError,
    GaveUpWaitingError,
    ModelInvocationError,
    RequestCancelledError,
)
from relaycli.core.events import Events
from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.tasks import is_interruption, map_in_order
from relaycli.core.runtime import (
    CallContext,
    CancelToken,
    ModelInvocationOptions,
    ModelRuntime,
    PromptReuse,
)
from relaycli.core.system.processes import allow_open_files
from relaycli.core.types import ModelMessage
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner, live_stack, turn_context, with_cassette
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.turn import Turn
from relaycli.models.layers.failures import is_fatal
from relaycli.runs.budget import Budget
from relaycli.runs.reporting import Reporting
from relaycli.runs.row_key import RowKey

if TYPE_CHECKING:
    from relaycli.core.plumbing.spool import Spool
    from relaycli.runs.packing.pack import Savings, Terms
    from relaycli.runs.row_cache import RowCache

Item = TypeVar("Item")
Result = TypeVar("Result")

# A call holds its row's file, and a connection or a program's pipes.
_DESCRIPTORS_A_CALL, _SPARE_DESCRIPTORS = 5, 32


class SharedByRun(Protocol):
    """What a map takes from its `Run`."""

    budget: Budget
    events: Events
    stop: CancelToken
    cancel: CancelToken | None
    wait: float


class Map:
    """Runs a call for each item, until a fatal error, the budget or the run's `stop` ends it.

    Once stopped it sends nothing more, but finishes the calls in flight. Past the budget, items
    that cost nothing still go through. Use it inside `running`.
    """

    runs_items_again = False
    """Whether an item starts over each time that it has waited for a provider's batch."""
    is_looking_ahead = False
    """Whether items are being tried only to gather their requests, and will be run again."""

    def __init__(self, run: SharedByRun, recipe: str, concurrency: int) -> None:
        self.answered = 0
        self.failed = 0
        self.fatal_error: ModelInvocationError | None = None
        self.bill = Bill()
        """This map's share of what the run has paid."""
        self.events = Events(self.bill.note, run.events.emit)
        self.concurrency = min(concurrency, _concurrency_limit(concurrency))
        self.is_short_of_descriptors = self.concurrency < concurrency
        self.budget = run.budget
        self._run = run
        self._recipe = recipe
        self._no_spending = CancelToken()
        self._no_spending.cancel()
        self._stacks: dict[tuple[str, str], ModelRuntime] = {}
        self._tasks: TaskGroup | None = None
        self._results: MemoryObjectReceiveStream[Any] | None = None
        self._crash: Exception | None = None
        self._is_halted = self._is_drained = False
        self._start_another: Callable[[], bool] = lambda: False

    @property
    def pending_requests(self) -> int:
        """How many requests a provider's batch service still holds."""
        return 0

    def live_stack(self, runner: Runner, target: str) -> ModelRuntime:
        """Return the stack for the calls that are not cached. All items and steps share it."""
        key = target, repr(runner.candidates(target))
        if key not in self._stacks:
            self._stacks[key] = self._build_stack(runner, target)
        return self._stacks[key]

    def packer(self, stack: ModelRuntime, terms: "Terms", savings: "Savings") -> ModelRuntime:
        """Wrap a live stack, so that packed rows share their calls."""
        from relaycli.runs.packing.packer import LivePacker

        return LivePacker(stack, terms, savings)

    def _build_stack(self, runner: Runner, target: str) -> ModelRuntime:
        from relaycli.models.layers.circuit_breaker import CircuitBreaker

        breaker = CircuitBreaker(
            live_stack(runner, target), self._run.wait, lambda: self._start_another()
        )
        return self._metered(breaker)

    def _metered(self, stack: ModelRuntime) -> ModelRuntime:
        room_for = self.budget.room_for if self.budget.is_limited else None
        return Reporting(stack, self.events, self._recipe, room_for)

    def stop_token(self, stop: CancelToken) -> CancelToken:
        """Return the stop token for a call that starts now. Past the budget, it is cancelled."""
        return self._no_spending if self._run.budget.is_spent else stop

    @cached_property
    def _replies(self) -> "Spool":
        from relaycli.core.plumbing.spool import Spool

        return Spool()

    def close(self) -> None:
        if "_replies" in vars(self):
            self._replies.close()

    def call_options(self, stop: CancelToken) -> ModelInvocationOptions:
        """Return the options of a call, or of a wait, that `stop` keeps from starting."""
        return ModelInvocationOptions(
            cancel=self._run.cancel,
            wind_down=stop,
            on_status=self.events.emit,
            on_notice=self.events.notice,
            _context=CallContext(self.events.emit, self._recipe),
        )

    def prepare(
        self, cache: "RowCache", keys: Callable[[], Iterable[RowKey]], *, fresh: bool
    ) -> None:
        """Fail now if these rows could not be run. With `fresh`, forget their cached answers."""
        cache.require_collected(keys(), fresh=fresh)
        cache.prepare(forget=keys() if fresh else ())

    def prepare_row(self, cache: "RowCache", key: RowKey, *, fresh: bool) -> None:
        """Like `prepare`, for one more row that is only known now."""
        cache.require_collected([key], fresh=fresh)
        cache.forget([key] if fresh else ())

    async def take_turn(
        self,
        cache: "RowCache",
        key: RowKey,
        options: SessionOptions,
        messages: list[ModelMessage],
        stop: CancelToken,
        reuse: PromptReuse | None = None,
    ) -> SendResult:
        """Run one item's turn, with its replies and tool runs kept in `cache`."""
        async with cache.row(key, self.call_options(stop)) as context:
            if cache.mode == "record":  # A second answer would supersede the first in the cassette.
                from relaycli.runs.remembering import Remembering

                remembering = Remembering(
                    context.runtime, cache.row_id(key), self._replies, marks_replayed=True
                )
                context = context._replace(runtime=remembering)
            return await Turn(
                context._replace(reuse=reuse), options, messages, key.occurrence, stop
            ).run()

    async def take_lone_turn(
        self,
        runner: Runner,
        options: SessionOptions,
        messages: list[ModelMessage],
        stop: CancelToken,
    ) -> SendResult:
        """Run a turn that is not cached, and that waits out no outage."""
        target = options.profile
        live = lru_cache(lambda: self._metered(live_stack(runner, target)))
        context = turn_context(runner, target)._replace(runtime=with_cassette(runner, target, live))
        return await Turn(context, options, messages, wind_down=stop).run()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the workers alive. Leaving early stops the run, after the calls in flight."""
        failure: BaseException | None = None
        async with anyio.create_task_group() as self._tasks:
            try:
                yield
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # The task group would wrap it, and cancel at once.
                failure = error
            finally:
                if not self._is_drained:
                    self._run.stop.cancel()
                if self._results:
                    self._results.close()
            grace = 0 if is_interruption(failure) else GRACE_SECONDS
            self._tasks.cancel_scope.deadline = anyio.current_time() + grace
        if failure:
            raise failure

    async def results(
        self, items: Iterable[Item], call: Callable[[Item, CancelToken], Awaitable[Result]]
    ) -> AsyncIterator[tuple[Item, Result | ModelInvocationError]]:
        """Start the calls, and yield each item with its result or error, in the items' order.

        `call` also gets a stop token, and an item that this stops is left out.
        Any error but a `ModelInvocationError` is raised, in its item's place.
        """
        if self._tasks is None or (self._results and not self._is_drained):
            raise RuntimeError("A map takes one set of items at a time, inside `running`")
        self._is_drained = False
        sender, self._results = anyio.create_memory_object_stream[Any]()

        async def emit(finished: object) -> None:
            with suppress(anyio.BrokenResourceError):
                if finished:
                    await sender.send(finished)

        def keep_starter(start_another: Callable[[], bool]) -> None:
            self._start_another = start_another

        async def work() -> None:
            with sender:
                try:
                    allowed = takewhile(lambda _: self._may_start, items)
                    attempt = partial(self._attempt, call)
                    await map_in_order(attempt, allowed, emit, self.concurrency, keep_starter)
                except Exception as error:
                    self._crash = error

        self._tasks.start_soon(work)
        async for item, outcome in self._results:
            if isinstance(outcome, Exception) and not isinstance(outcome, ModelInvocationError):
                raise outcome
            yield item, outcome
        if self._crash:
            raise self._crash
        self._results.close()
        self._is_drained = True

    async def _attempt(
        self, call: Callable[[Item, CancelToken], Awaitable[Result]], item: Item
    ) -> tuple[Item, Result | Exception] | None:
        stop = self.stop_token(self._run.stop)
        try:
            result = await call(item, stop)
        except DeferredError:  # It was left out of a provider's batch, or that has not ended.
            return None
        except GaveUpWaitingError as error:
            self.fatal_error = self.fatal_error or error
            self._run.stop.cancel()
            return None
        except ModelInvocationError as error:
            if self.stop_token(stop).cancelled and isinstance(error, RequestCancelledError):
                return None
            self.failed += 1
            if self._is_fatal(error):
                self.fatal_error, self._is_halted = self.fatal_error or error, True
            return item, error
        except Exception as error:  # Raised here, it would cancel the other calls.
            self._crash = error
            return item, error
        self.answered += result is not None
        return item, result

    def _is_fatal(self, error: ModelInvocationError) -> bool:
        return is_fatal(error, any_answered=self.answered > 0)

    @property
    def _may_start(self) -> bool:
        return not (self._is_halted or self._crash or self._run.stop.cancelled)


def _concurrency_limit(wanted: int) -> int:
    """How many calls the process has file descriptors for. It first asks for more."""
    allowed = allow_open_files(wanted * _DESCRIPTORS_A_CALL + _SPARE_DESCRIPTORS)
    return max((allowed - _SPARE_DESCRIPTORS) // _DESCRIPTORS_A_CALL, 1)
