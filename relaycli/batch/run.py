"""A batch: one job over many rows, resumed from a cassette or the batch cache."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

from relaycli.batch.destination import Destination, refuse_overlap
from relaycli.batch.driver import Driver
from relaycli.batch.results import ResultFile, RowOutcome
from relaycli.batch.rows.columns import Columns
from relaycli.batch.rows.reader import STDIN, WORKBOOKS, Rows, read_rows, rows_from_values
from relaycli.core.advice import Advice
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import ModelInvocationError, RequestCancelledError, UsageError
from relaycli.engine.front_end import PathLike
from relaycli.engine.job import Job, OpenJob, Prompt, Row
from relaycli.engine.pricing import has_price
from relaycli.engine.results import SendResult, StepResult
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.storage import cache_folder
from relaycli.schemas.answer import json_schema_of

RowSource = PathLike | Iterable[Row]


class _RenderedRow(NamedTuple):
    number: int
    cells: JsonObject
    prompt: Prompt | UsageError
    occurrence: int = 0


def load_rows(
    job: Job, source: RowSource, limit: int | None = None, encoding: str = "utf-8"
) -> Rows:
    """Read all rows, and check that each has the columns that the recipe needs."""
    recipe = job.recipe
    if not recipe.settings.variables:
        raise UsageError(f"The recipe '{recipe.name}' has no variables for rows to fill")
    columns = Columns(recipe.settings.variables, recipe.missing)
    if not isinstance(source, str | os.PathLike):
        return Rows(islice(rows_from_values(source, columns), limit))
    path, own_files = Path(source), [job.cassette.path] if job.cassette.path else []
    found = read_rows(path, columns, encoding, leave_out=own_files, on_notice=job.front_end.note)
    rows = Rows(islice(found, limit))
    if not rows.count:
        rows.close()
        raise UsageError(f"{'Stdin' if path == STDIN else path} holds no rows")
    return rows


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
        encoding: str = "utf-8",
    ) -> None:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        inputs = [Path("/dev/stdin") if path == STDIN else path, *job.files]
        if job.cassette.path:
            refuse_overlap(job.cassette.path, inputs)
            if fresh:
                raise UsageError(Advice.FRESH_WITH_CASSETTE.value)
        if max_cost is not None and job.cassette.mode != "replay":
            _require_prices(job)
        self.driver = Driver(job.runner.concurrency(job.options.profile), max_cost)
        self.replayed = 0
        """How many rows were answered from the cassette or the cache."""
        self._resources = AsyncExitStack()
        self._output: ResultFile | None = None
        with ExitStack() as files:
            if output:
                protected = [*inputs, job.cassette.path]
                destination = files.enter_context(_destination(Path(output), path, protected))
            self.rows = files.enter_context(load_rows(job, source, limit, encoding))
            if output:
                schema = job.options.schema
                json_schema = None if schema is None else json_schema_of(schema)
                self._output = ResultFile(destination, self.rows.names, json_schema)
            self._job = job if job.cassette.path else _with_cache(job, path, fresh=fresh)
            self._resources.enter_context(files.pop_all())

    async def __aenter__(self) -> Self:
        async with self._resources as resources:
            self.job = await resources.enter_async_context(self._job.open())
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
        done = 0
        async for outcome in self.started_rows():
            done = outcome.row
            yield outcome
        if self.driver.fatal_error:
            raise self.driver.fatal_error
        for number, cells in islice(enumerate(self.rows, 1), done, None):
            message = f"Not started because of the budget: {self.budget_stop_reason}"
            yield RowOutcome(number, cells, error=ModelInvocationError("ABORTED", message))

    @property
    def not_started(self) -> int:
        """After the run, how many rows a fatal error or the budget left out."""
        return self.rows.count - self.driver.answered - self.driver.failed

    @property
    def budget_stop_reason(self) -> str:
        """Why the budget stopped the run, if it did."""
        if self.driver.bill.unpriced_calls:
            return "a reply came with no usage to price"
        return "it is spent"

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

        async def answer(row: _RenderedRow) -> SendResult:
            if isinstance(row.prompt, UsageError):
                raise ModelInvocationError("INVALID_REQUEST", str(row.prompt))
            try:
                result = await job.turn(row.prompt, row.occurrence, self.driver.wind_down).run()
            except Exception as error:
                error.add_note(f"In row {row.number} of the batch")
                raise
            result.raise_for_shortfall()
            self.replayed += result.replayed
            return result

        async for row, result in self.driver.results(self._rendered_rows(), answer):
            if isinstance(result, SendResult):
                outcome = RowOutcome(row.number, row.cells, result)
            else:
                outcome = RowOutcome(row.number, row.cells, error=result)
            if self._output:
                self._output.add(outcome)
            yield outcome
        if self._output and not isinstance(self.driver.fatal_error, RequestCancelledError):
            self._output.commit()

    def count_recorded(self) -> int:
        """Count the rows for which the cassette already has a first reply."""
        runner = self.job.runner
        if not (cassette := runner.cassette) or not cassette.size:
            return 0
        fingerprints = runner.fingerprints(self.job.options.profile).values()
        count = 0
        for row in self._rendered_rows():
            if isinstance(row.prompt, Prompt):
                digest = invocation_digest(self.job.turn(row.prompt).first_request())
                count += bool(cassette.find_invocation(digest, fingerprints, row.occurrence))
        return count

    def _rendered_rows(self) -> Iterator[_RenderedRow]:
        # Equal rows are numbered here, in input order, since their calls may finish in any order.
        seen: Counter[int] = Counter()
        for number, cells in enumerate(self.rows, 1):
            try:
                prompt = self.job.recipe.render(cells)
            except UsageError as error:
                yield _RenderedRow(number, cells, error)
                continue
            key = hash(prompt)
            seen[key] += 1
            yield _RenderedRow(number, cells, prompt, seen[key] - 1)


def _with_cache(job: Job, source: Path | None, *, fresh: bool) -> Job:
    """Put a job on the cache file for its prompt and rows. A change of name loses users' caches."""
    # A pipe has another name each time.
    rows = str(source.resolve()) if source and (source.is_file() or source.is_dir()) else None
    name = invocation_digest([job.recipe.settings.prompt, rows])[-16:]
    path = cache_folder("batches") / f"{name}.jsonl"
    return job._replace(cassette=job.cassette.at(path, "record" if fresh else "auto"))


def _require_prices(job: Job) -> None:
    for name, profile in job.runner.candidates(job.options.profile).items():
        if not has_price(profile):
            raise UsageError(
                f"{Advice.NEEDS_PRICE} for {name}, and none is known. "
                "Give its profile `costs: {input_per_1m: …, output_per_1m: …}`."
            )


def _destination(path: Path, source: Path | None, protected: list[Path | None]) -> Destination:
    if path.suffix.lower() in WORKBOOKS:
        raise UsageError("relay writes no workbook. Name a .csv, which spreadsheets open.")
    if source and source.is_dir() and path.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"Every file in {source} is an input; write the output elsewhere")
    return Destination(path, protected)
