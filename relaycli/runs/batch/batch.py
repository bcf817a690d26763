"""A batch: one task over many rows, resumed from a cassette or the batch cache."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from itertools import chain, takewhile
from types import TracebackType
from typing import Any, Literal, Self

from relaycli.core.advice import worded
from relaycli.core.errors import (
    BlankRowError,
    BudgetError,
    ModelInvocationError,
    RequestCancelledError,
    UsageError,
)
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import CancelToken
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.files.tables.spooled import Rows
from relaycli.runs.asker import Asker, AskSettings
from relaycli.runs.batch.inputs import RowSource
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.batch.plan import RowPlan
from relaycli.runs.open_model import Sharing
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import BoundRow, Task
from relaycli.runs.trace import Summary, Tally, Trace

TakeOutcome = Callable[[RowOutcome], Awaitable[None]]
RunBatch = Callable[["Batch", str, TakeOutcome], Awaitable[None]]
"""Runs an entered batch, which has this title, and passes on each outcome."""

_MAX_PACKED_ROWS_AT_ONCE = 2000


async def run_quietly(batch: "Batch", _title: str, take: TakeOutcome) -> None:
    """The `RunBatch` that shows nothing."""
    async for outcome in batch.started_rows():
        await take(outcome)


def ask_settings(plan: RowPlan, options: BatchOptions, *, asks_each: bool = False) -> AskSettings:
    """Return how a plan's rows are asked. Raise `UsageError` if all of them are blank."""
    blanks = (row.input for row in plan.bound_rows())
    first = next(blanks, None)
    is_blank = isinstance(first, BlankRowError) and not plan.kept
    if is_blank and all(isinstance(row, BlankRowError) for row in blanks):
        raise UsageError(f"Every row is blank. {first}")
    sharing: Sharing = "unless sampled"
    if asks_each:
        sharing = "never"
    elif options.get("unique"):
        sharing = "always"
    fresh, pack = bool(options.get("fresh")), options.get("pack")
    return AskSettings(fresh=fresh, sharing=sharing, pack=pack, source=plan.source)


class Batch:
    """Made by `Project.batch`. Enter it with `async with`, and iterate it once for the outcomes.

    All rows are read and checked when it is made. The calls start with the iteration.
    """

    def __init__(
        self,
        run: Run,
        task: Task[Any],
        source: RowSource,
        options: BatchOptions,
        *,
        keeps_shortfalls: bool = False,
        asks_each: bool = False,
    ) -> None:
        provider_batch = bool(options.get("provider_batch"))
        task.require_support(run.budget, provider_batch=provider_batch)
        self.run = run
        self.options = options
        self.unit = "row"
        """What its summary counts."""
        self.uses_batch_service = provider_batch and task.setting.cassette.mode != "replay"
        self.is_interrupted = False
        """Whether the run was told to stop, and so wrote no output."""
        self.answered = 0
        """How many rows have a complete, valid answer so far."""
        self.failed = 0
        self.skipped = 0
        """How many rows were blank."""
        self.replayed = 0
        """How many rows were answered from the cassette or the cache."""
        self.make_rows: Callable[[Batch], Awaitable[Rows]] | None = None
        """If it is set, it gives the real rows on entering, as grouping does."""
        self.make_outcomes: Callable[[Batch], AsyncIterator[RowOutcome]] = _every_row
        """Decides which rows go to `run_rows`, and yields an outcome for each line."""
        self.earlier: list[Batch] = []
        """The batches that made its rows."""
        self.notes: list[Tally] = []
        """More lines for its summary."""
        self.resources = AsyncExitStack()
        self._task = task
        pack = options.get("pack")
        at_once = task.concurrency * (pack or 1)  # Each packed row waits for its call.
        at_once = min(at_once, max(task.concurrency, pack or 0, _MAX_PACKED_ROWS_AT_ONCE))
        self._map = run.map(at_once, task.name, provider_batch=self.uses_batch_service)
        self._summary = Summary()
        self._is_scored = keeps_shortfalls
        self._is_entered = self._has_started = False
        with ExitStack() as opening:
            self.plan = opening.enter_context(RowPlan(task, source, options))
            settings = ask_settings(self.plan, options, asks_each=asks_each)
            self.resources.enter_context(opening.pop_all())
        self.asker = Asker(task, self._map, replace(settings, keeps_shortfalls=keeps_shortfalls))

    async def __aenter__(self) -> Self:
        async with self.resources as resources:
            resources.enter_context(self.run)
            if self.make_rows:
                rows = await self.make_rows(self)
                self.plan = resources.enter_context(RowPlan(self._task, rows, self.options))
            await resources.enter_async_context(self.asker.opened())
            self.asker.prepare(self._inputs)
            await resources.enter_async_context(self._map.running())
            self.resources = resources.pop_all()
        self._is_entered = True
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.resources.__aexit__(kind, error, traceback)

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
    def kept_answers(self) -> int:
        """How many rows have an answer, even if their outcomes have not been yielded."""
        return max(self.answered, self._map.answered)

    @property
    def not_started(self) -> int:
        """After the run, how many rows a fatal error or the budget left out."""
        return self.plan.count - self.answered - self.failed - self.skipped

    @property
    def is_faultless(self) -> bool:
        """After the run, whether every row was started and none failed."""
        if self.failed or self.not_started:
            return False
        return all(batch.is_faultless for batch in self.earlier)

    @property
    def fatal_error(self) -> ModelInvocationError | None:
        """The failure that stopped the batch, if one did."""
        return self._map.fatal_error

    def halt(self, error: ModelInvocationError) -> None:
        """Make a row's error the one that the batch ends with."""
        self._map.fatal_error = self._map.fatal_error or error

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
        yield from self.asker.warnings(self._inputs)
        hint = "" if self._is_scored else self.plan.packing_hint()
        if hint:
            yield hint
        if self._map.is_short_of_descriptors:
            at_once = counted(self._map.concurrency, "row")
            yield f"Running {at_once} at once, since `ulimit -n` allows no more."

    def summary(self) -> Iterator[Tally]:
        """After the run, say what the task's steps or parts did, and which values were given."""
        counts = () if self._is_scored else self.plan.counts.tallies()
        packing, packs = self.asker.packing, []
        if packing and packing.savings.calls:
            packs.append(Tally(packing.savings.describe("went")))
        return chain(packs, self._summary.tallies(), counts, self.notes)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """After the run, how often each value of an enum or a boolean stands in the output."""
        counts = self.plan.counts.by_property
        return {name: dict(values.most_common()) for name, values in counts.items()}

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
        if not self._is_entered or self._has_started:
            raise RuntimeError("A batch can be iterated once, inside its `async with` block")
        self._has_started = True
        async for outcome in self.make_outcomes(self):
            self._count(outcome)
            self.plan.add(outcome)
            yield outcome
        # A run that has given up waiting is stopped too, but it writes what it has.
        error = self.fatal_error
        self.is_interrupted = (
            isinstance(error, RequestCancelledError) if error else self.run.stop.cancelled
        )
        if not self.is_interrupted:
            self.plan.commit(self.unit)

    async def run_rows(self, rows: Iterable[BoundRow]) -> AsyncIterator[RowOutcome]:
        """Run these rows, several at once, and yield the outcomes of those that start, in order."""
        traces: dict[int, Trace] = {}

        async def answer(row: BoundRow, stop: CancelToken) -> SendResult | None:
            # A row that waits for a provider's batch is run again, and only its last run counts.
            trace = Trace()
            if not self._map.is_looking_ahead:
                traces[row.number] = trace
            return await self._answer(row, stop, trace)

        async for row, result in self._map.results(rows, answer):
            trace = traces.pop(row.number)
            self._summary.add(trace, is_answered=isinstance(result, SendResult))
            steps = {name: step.outcome for name, step in trace.steps.items()}
            if isinstance(result, ModelInvocationError):
                result.message = worded(result.message, self._task.setting.front_end.wording)
                yield RowOutcome(row.number, row.cells, error=result, steps=steps)
            else:
                answered_by = self._who_answered(trace) if result else None
                yield RowOutcome(row.number, row.cells, result, None, answered_by, steps)

    def _who_answered(self, trace: Trace) -> Literal["model", "packed"] | None:
        if not self.options.get("agreement"):
            return None
        return "packed" if trace.is_packed else "model"

    async def _answer(self, row: BoundRow, stop: CancelToken, trace: Trace) -> SendResult | None:
        if isinstance(row.input, BlankRowError):
            return None
        if isinstance(row.input, UsageError):
            raise ModelInvocationError("INVALID_REQUEST", row.input.message)
        try:
            result = await self.asker.answer(row, stop, trace)
            result.raise_for_shortfall()
        except Exception as error:
            error.add_note(f"In row {row.number} of the batch")
            raise
        return result

    def _count(self, outcome: RowOutcome) -> None:
        if outcome.result:
            self.answered += 1
            self.replayed += outcome.result.replayed
        elif outcome.error:
            self.failed += 1
        else:
            self.skipped += 1

    def _inputs(self) -> Iterator[tuple[Any, int]]:
        for row in self.plan.bound_rows():
            if not isinstance(row.input, UsageError):
                yield row.input, row.occurrence


def _every_row(batch: Batch) -> AsyncIterator[RowOutcome]:
    return batch.run_rows(batch.plan.bound_rows())
