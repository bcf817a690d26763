"""A batch: one task over many rows, resumed from a cassette or the batch cache."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from itertools import takewhile
from types import TracebackType
from typing import Any, Self

from relaycli.core.advice import worded
from relaycli.core.errors import (
    BudgetError,
    ModelInvocationError,
    RequestCancelledError,
    UsageError,
)
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import CancelToken
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.runs.batch.inputs import BoundRow, RowSource
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.batch.plan import Plan
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import OpenTask, Tally, Task

TakeOutcome = Callable[[RowOutcome], Awaitable[None]]
RunBatch = Callable[["Batch", str, TakeOutcome], Awaitable[None]]
"""Runs an entered batch, which has this title, and passes on each outcome."""


async def run_quietly(batch: "Batch", _title: str, take: TakeOutcome) -> None:
    """The `RunBatch` that shows nothing."""
    async for outcome in batch.started_rows():
        await take(outcome)


class Batch:
    """Made by `Project.batch`. Enter it with `async with`, and iterate it once for the outcomes.

    All rows are read and checked when it is made. The calls start with the iteration.
    """

    unit = "row"
    """What its summary counts."""

    def __init__(
        self,
        run: Run,
        task: Task[Any],
        source: RowSource,
        options: BatchOptions,
        *,
        keeps_shortfalls: bool = False,
    ) -> None:
        provider_batch = bool(options.get("provider_batch"))
        task.require_support(run.budget, provider_batch=provider_batch)
        self.run = run
        self.options = options
        self.uses_batch_service = provider_batch and task.setting.cassette.mode != "replay"
        self.is_interrupted = False
        """Whether the run was told to stop, and so wrote no output."""
        self.replayed = 0
        """How many rows were answered from the cassette or the cache."""
        self._task = task
        self._keeps_shortfalls = keeps_shortfalls
        self._map = run.map(task.concurrency, task.name, provider_batch=self.uses_batch_service)
        self._opened: OpenTask[Any] | None = None
        self._has_started = False
        self._resources = AsyncExitStack()
        self.plan = self._resources.enter_context(Plan(task, source, options))

    async def __aenter__(self) -> Self:
        async with self._resources as resources:
            resources.enter_context(self.run)
            self._opened = await resources.enter_async_context(
                self._task.open(
                    self._map, self.plan.source, keeps_shortfalls=self._keeps_shortfalls
                )
            )
            self._opened.prepare(self._inputs, fresh=bool(self.options.get("fresh")))
            await resources.enter_async_context(self._map.running())
            self._resources = resources.pop_all()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._resources.__aexit__(kind, error, traceback)

    async def __aiter__(self) -> AsyncIterator[RowOutcome]:
        """Yield an outcome for every row that is to be run, in order. A fatal error is raised."""
        rest = (row for row in enumerate(self.plan.rows, 1) if self.plan.is_to_run(row[0]))

        def left_out(until: int | None) -> Iterator[RowOutcome]:
            message = f"Not started because of the budget: {self.run.budget.stop_reason}"
            for number, cells in takewhile(lambda row: row[0] != until, rest):
                yield RowOutcome(number, cells, error=ModelInvocationError("ABORTED", message))

        async for outcome in self.started_rows():
            for skipped in left_out(outcome.row):
                if not self.fatal_error:
                    yield skipped
            yield outcome
        if self.fatal_error:
            raise self.fatal_error
        for skipped in left_out(None):
            yield skipped

    @property
    def answered(self) -> int:
        """How many rows have a complete, valid answer so far."""
        return self._map.answered

    @property
    def failed(self) -> int:
        """How many rows have failed so far."""
        return self._map.failed

    @property
    def not_started(self) -> int:
        """After the run, how many rows a fatal error or the budget left out."""
        return self.plan.count - self.answered - self.failed

    @property
    def is_faultless(self) -> bool:
        """After the run, whether every row was started and none failed."""
        return not (self.failed or self.not_started)

    @property
    def fatal_error(self) -> ModelInvocationError | None:
        """The failure that stopped the batch, if one did."""
        return self._map.fatal_error

    @property
    def bill(self) -> Bill:
        """What the batch has paid so far, which leaves out what it replayed."""
        return self._map.bill

    @property
    def pending_requests(self) -> int:
        """How many requests a provider's batch service still holds."""
        return self._map.pending_requests

    def warnings(self) -> Iterator[str]:
        """Say what the user should know before the rows start."""
        if self._opened:
            yield from self._opened.warnings(self._inputs())
        if self._map.is_short_of_descriptors:
            at_once = counted(self._map.concurrency, "row")
            yield f"Running {at_once} at once, since `ulimit -n` allows no more."

    def summary(self) -> Iterator[Tally]:
        """After the run, say what the task's steps or parts did."""
        return self._opened.summary() if self._opened else iter(())

    async def complete(self, title: str, take: TakeOutcome, run_batch: RunBatch) -> None:
        """Enter and run the batch, as a part of a larger job. Raise unless every row has ended."""
        async with self:
            await run_batch(self, title, take)
        if self.fatal_error:
            raise self.fatal_error
        if self.is_interrupted:
            raise RequestCancelledError
        if self.not_started:
            raise BudgetError(self.run.budget.stop_reason)

    async def started_rows(self) -> AsyncIterator[RowOutcome]:
        """For the command: yield only the outcomes of rows that start, and raise no fatal error.

        At the end the output file is committed, unless the batch was cancelled.
        """
        if not self._opened or self._has_started:
            raise RuntimeError("A batch can be iterated once, inside its `async with` block")
        self._has_started = True
        async for outcome in self._outcomes():
            if self.plan.output:
                self.plan.output.add(outcome)
            yield outcome
        # A run that has given up waiting is stopped too, but it writes what it has.
        error = self.fatal_error
        self.is_interrupted = (
            isinstance(error, RequestCancelledError) if error else self.run.stop.cancelled
        )
        if not self.is_interrupted:
            self.plan.commit()

    def _outcomes(self) -> AsyncIterator[RowOutcome]:
        return self._run_rows(self.plan.bound_rows())

    async def _run_rows(self, rows: Iterable[BoundRow]) -> AsyncIterator[RowOutcome]:
        assert self._opened
        async for row, result in self._map.results(rows, partial(self._answer, self._opened)):
            if isinstance(result, SendResult):
                self.replayed += result.replayed
                yield RowOutcome(row.number, row.cells, result)
            else:
                result.message = worded(result.message, self._task.setting.front_end.wording)
                yield RowOutcome(row.number, row.cells, error=result)

    @staticmethod
    async def _answer(task: OpenTask[Any], row: BoundRow, stop: CancelToken) -> SendResult:
        if isinstance(row.input, UsageError):
            raise ModelInvocationError("INVALID_REQUEST", row.input.message)
        try:
            return await task.run(row.input, row.occurrence, stop)
        except Exception as error:
            error.add_note(f"In row {row.number} of the batch")
            raise

    def _inputs(self) -> Iterator[tuple[Any, int]]:
        for row in self.plan.bound_rows():
            if not isinstance(row.input, UsageError):
                yield row.input, row.occurrence
