"""A batch: one job over many rows, resumed from a cassette or the batch cache."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from relaycli.batch.destination import Destination, refuse_overlap
from relaycli.batch.driver import Driver, require_prices
from relaycli.batch.first_cache import first_cache_path
from relaycli.batch.keeper import Keeper, RowKey
from relaycli.batch.patience import DEFAULT_WAIT_SECONDS, Patience
from relaycli.batch.prompts import RenderedRow, RowSource, load_rows, rendered_rows, row_key
from relaycli.batch.results import ResultFile, RowOutcome, partial_path
from relaycli.batch.rows.reader import STDIN, WORKBOOKS
from relaycli.core.advice import Advice
from relaycli.core.errors import ModelInvocationError, RequestCancelledError, UsageError
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.engine.front_end import PathLike
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.results import SendResult, StepResult
from relaycli.schemas.answer import json_schema_of


class Batch:
    """Made by `Project.batch`. Enter it with `async with`, and iterate it once for the outcomes.

    All rows are read and checked when it is made. The calls start with the iteration.
    """

    job: OpenJob
    """The job, once the batch has been entered."""

    def __init__(
        self,
        job: Job,
        source: RowSource,
        *,
        output: PathLike | None = None,
        limit: int | None = None,
        max_cost: float | None = None,
        fresh: bool = False,
        wait: float = DEFAULT_WAIT_SECONDS,
        encoding: str = "utf-8",
    ) -> None:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        inputs = [Path("/dev/stdin") if path == STDIN else path, *job.files]
        if job.cassette.path:
            refuse_overlap(job.cassette.path, inputs)
            if fresh:
                raise UsageError(Advice.FRESH_WITH_CASSETTE.value)
        if max_cost and job.cassette.mode != "replay":
            require_prices(job.runner, job.options.profile)
        self.driver = Driver(job.runner.concurrency(job.options.profile), max_cost)
        self.patience = Patience(wait)
        self.patience.try_another = self.driver.start_another
        self.is_interrupted = False
        """Whether the run was told to stop, and so wrote no output."""
        self.replayed = 0
        """How many rows were answered from the cassette or the cache."""
        self._job, self._source, self._fresh = job, path, fresh
        self._resources = AsyncExitStack()
        self._output: ResultFile | None = None
        with ExitStack() as files:
            if output:
                protected = [*inputs, job.cassette.path]
                refuse_overlap(partial_path(Path(output)), protected)
                destination = files.enter_context(_destination(Path(output), path, protected))
            self.rows = files.enter_context(load_rows(job, source, limit, encoding))
            if output:
                schema = job.options.schema
                json_schema = None if schema is None else json_schema_of(schema)
                self._output = ResultFile(destination, self.rows.names, json_schema)
                files.callback(self._output.close)
            self._resources.enter_context(files.pop_all())

    async def __aenter__(self) -> Self:
        async with self._resources as resources:
            self.job = await resources.enter_async_context(self._job.open())
            self._keeper = keeper_for(self._job, self.job, self._source, self.patience)
            self._keeper.prepare(fresh=self._keys() if self._fresh else None)
            await resources.enter_async_context(self.driver.running())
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
        """Yield an outcome for every row, in order. A fatal error is raised."""
        rest = enumerate(self.rows, 1)

        def left_out(count: int | None) -> Iterator[RowOutcome]:
            message = f"Not started because of the budget: {self.driver.budget_stop_reason}"
            for number, cells in islice(rest, count):
                yield RowOutcome(number, cells, error=ModelInvocationError("ABORTED", message))

        done = 0
        async for outcome in self.started_rows():
            for skipped in left_out(outcome.row - done - 1):
                if not self.driver.fatal_error:
                    yield skipped
            done = next(rest)[0]
            yield outcome
        if self.driver.fatal_error:
            raise self.driver.fatal_error
        for skipped in left_out(None):
            yield skipped

    @property
    def not_started(self) -> int:
        """After the run, how many rows a fatal error or the budget left out."""
        return self.rows.count - self.driver.answered - self.driver.failed

    async def started_rows(self, **callbacks: Any) -> AsyncIterator[RowOutcome]:
        """For the command: yield only the outcomes of rows that start, and raise no fatal error.

        At the end the output file is committed, unless the batch was cancelled.
        """
        if not hasattr(self, "job"):
            raise RuntimeError("Enter a batch with `async with` before you iterate it")
        on_step_finish = self.job.options.on_step_finish

        def charge(step: StepResult) -> object:
            self.driver.charge(step.reply)
            return on_step_finish(step)

        on_abandoned = self.driver.bill.add_abandoned
        job = self.job.with_options(on_step_finish=charge, on_abandoned=on_abandoned, **callbacks)

        async def answer(row: RenderedRow, wind_down: CancelToken) -> SendResult:
            if isinstance(row.prompt, UsageError):
                raise ModelInvocationError("INVALID_REQUEST", str(row.prompt))
            try:
                key = row_key(job, row.prompt, row.occurrence)
                waiting = ModelInvocationOptions(cancel=job.options.cancel, wind_down=wind_down)
                async with self._keeper.row(key, waiting) as context:
                    result = await job.turn(row.prompt, row.occurrence, wind_down, context).run()
            except Exception as error:
                error.add_note(f"In row {row.number} of the batch")
                raise
            result.raise_for_shortfall()
            self.replayed += result.replayed
            return result

        async for row, result in self.driver.results(rendered_rows(job.recipe, self.rows), answer):
            if isinstance(result, SendResult):
                outcome = RowOutcome(row.number, row.cells, result)
            else:
                outcome = RowOutcome(row.number, row.cells, error=result)
            if self._output:
                self._output.add(outcome)
            yield outcome
        # A run that has given up waiting also winds down, but it writes what it has.
        stop = self.driver.fatal_error
        self.is_interrupted = (
            isinstance(stop, RequestCancelledError) if stop else self.driver.wind_down.cancelled
        )
        if self._output and not self.is_interrupted:
            self._output.commit()

    def count_recorded(self) -> int:
        """Count the rows for which the cassette already has a first reply."""
        if not (cassette := self.job.runner.cassette) or not cassette.size:
            return 0
        return sum(self._keeper.first_reply(key) is not None for key in self._keys())

    def _keys(self) -> Iterator[RowKey]:
        for row in rendered_rows(self.job.recipe, self.rows):
            if isinstance(row.prompt, Prompt):
                yield row_key(self.job, row.prompt, row.occurrence)


def keeper_for(job: Job, opened: OpenJob, source: Path | None, patience: Patience) -> Keeper:
    """Set up the place for a job's answers."""
    return Keeper(
        opened.runner,
        job.options.profile,
        patience,
        tools=opened.turn(Prompt(None, "")).all_tools(),
        first_cache=first_cache_path(job.recipe.settings.prompt, source),
        rerun_tools=job.cassette.rerun_tools,
        wording=job.front_end.wording,
    )


def _destination(path: Path, source: Path | None, protected: list[Path | None]) -> Destination:
    if path.suffix.lower() in WORKBOOKS:
        raise UsageError("relay writes no workbook. Name a .csv, which spreadsheets open.")
    if source and source.is_dir() and path.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"Every file in {source} is an input; write the output elsewhere")
    return Destination(path, protected)
