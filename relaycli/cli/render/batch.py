"""Showing `relay run --each`."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from relaycli.cli.error_messages import WORDING, explain
from relaycli.cli.render import figures, output
from relaycli.cli.render.progress import ProgressDisplay
from relaycli.cli.render.tallies import show_forecast, show_tallies
from relaycli.cli.signals import run_async
from relaycli.core.advice import worded
from relaycli.core.errors import BudgetError, GaveUpWaitingError
from relaycli.core.exit_codes import FAILURES_FOUND, exit_code
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.text import counted, printable
from relaycli.engine.front_end import CassetteChoice
from relaycli.runs.batch.batch import Batch, TakeOutcome
from relaycli.runs.batch.inputs import RowSource
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.batch.plan import output_path
from relaycli.runs.output.formats import partial_path
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.tasks.task import Task


def show_previews(
    task: Task[Any],
    source: RowSource,
    options: BatchOptions,
    cassette: CassetteChoice,
    *,
    asks_each: bool = False,
) -> int:
    """Print the requests of each row, and then what the batch would take."""
    from relaycli.runs.batch.forecast import Forecasting

    async def show() -> int:
        show_forecast(await forecasting.run(lambda line: output.write(json_line(line))), "row")
        if options.get("agreement"):
            output.note(
                "  That is the most. How many rows the classifier spares is not known ahead."
            )
        return 0

    with Forecasting(task, source, options, cassette, asks_each=asks_each) as forecasting:
        return run_async(show)


class BatchView:
    """Prints a batch's progress and summary, and its rows unless they go to a file or `take`."""

    def __init__(
        self,
        batch: Batch,
        cassette: CassetteChoice,
        *,
        title: str = "",
        take: Callable[[RowOutcome], Awaitable[object]] | None = None,
    ) -> None:
        self._batch = batch
        self._title, self._take = title, take
        self._cassette = cassette
        self._output_path = output_path(batch.options)
        self._progress = ProgressDisplay(batch.plan.count, f"{batch.unit}s")

    async def show(self) -> None:
        """Run the batch, which must have been entered."""
        batch, progress = self._batch, self._progress
        for warning in batch.warnings():
            output.warn(worded(warning, WORDING))
        try:
            async with progress.running(batch.run, quietly=batch.uses_batch_service):
                async for outcome in batch.started_rows():
                    await self._show_row(outcome)
        except anyio.get_cancelled_exc_class():
            self._report_interruption()
            raise

    def _open_batches(self) -> str:
        """Describe the requests that the provider's batch service still has. Empty if none."""
        count = self._batch.pending_requests
        if not count:
            return ""
        return f"The provider still has {counted(count, 'request')}. {self._how_to_resume()}"

    def _report_interruption(self) -> None:
        if open_batches := self._open_batches():
            output.warn(f"Detached. {open_batches}")
            return
        unwritten = ""
        if path := self._output_path:
            is_begun = partial_path(path).exists()
            unwritten = f" {path} was not written"
            unwritten += f"; its first rows are in {partial_path(path)}." if is_begun else "."
        done = f"{self._batch.kept_answers:,} of {counted(self._batch.plan.count, 'row')}"
        output.warn(f"Interrupted with {done} answered.{unwritten} {self._how_to_resume()}")

    def report(self) -> int:
        """Print the summary of the finished batch. Return the exit code."""
        batch = self._batch
        if batch.is_interrupted:
            self._report_interruption()
            return FAILURES_FOUND
        counts = []
        if batch.options.get("where"):
            counts.append(f"{len(batch.plan.kept):,} left alone")
        elif batch.options.get("only_failed"):
            counts.append(f"{len(batch.plan.kept):,} kept")
        replayed = figures.replayed(batch.replayed, from_cassette=bool(self._cassette.path))
        counts.append(f"{batch.answered:,} answered{replayed}")
        if batch.skipped:
            counts.append(f"{batch.skipped:,} skipped as blank")
        if batch.failed:
            counts.append(f"{batch.failed:,} failed")
        if batch.not_started:
            counts.append(f"{batch.not_started:,} not started")
        total = counted(batch.plan.count + len(batch.plan.kept), batch.unit)
        summary = f"{total}: {', '.join(counts)}"
        output.note(
            figures.joined(
                self._title,
                summary,
                figures.usage(batch.bill),
                figures.caching(batch.bill),
            )
        )
        show_tallies(batch.summary())
        if error := batch.fatal_error:
            if open_batches := self._open_batches():
                output.error(f"{explain(error)}\n{open_batches}")
            elif isinstance(error, GaveUpWaitingError):
                output.error(f"Stopped waiting: {explain(error)} {self._how_to_resume()}")
            else:
                output.error(f"Stopped, as every row would fail in this way: {explain(error)}")
            return exit_code(error)
        if batch.not_started:
            stopped = explain(BudgetError(batch.run.budget.stop_reason))
            output.error(f"{stopped}. {self._how_to_resume()}")
        return 0 if batch.is_faultless else FAILURES_FOUND

    async def _show_row(self, outcome: RowOutcome) -> None:
        batch, progress = self._batch, self._progress
        if self._take:
            await self._take(outcome)
        elif not self._output_path:
            for line in batch.plan.json_layout.lines(outcome):
                await progress.write(json_line(line))
        if outcome.result:
            for warning in outcome.result.warnings:
                progress.notice(warning)
        elif outcome.error and self._output_path and not batch.fatal_error:
            progress.notice(f"{batch.unit.title()} {outcome.row} failed: {outcome.error}")
        details = figures.joined(
            f"{batch.failed:,} failed", figures.cost(batch.bill), printable(self._title)
        )
        progress.update(batch.answered + batch.failed + batch.skipped, details, batch.replayed)

    def _how_to_resume(self) -> str:
        # With --cassette, older records would stand in for a batch's results.
        is_unrecorded = self._batch.uses_batch_service and not self._batch.bill.calls
        if self._cassette.mode == "record" and not is_unrecorded:
            return "To go on, run it again with --cassette in place of --record."
        without = " without --fresh" if self._batch.options.get("fresh") else ""
        return f"To go on, run it again{without}."


class StoppedError(Exception):
    """A batch ended early. The reason has been printed, and `code` is the exit code."""

    def __init__(self, code: int) -> None:
        self.code = code


async def show_sub_batch(
    cassette: CassetteChoice, batch: Batch, title: str, take: TakeOutcome
) -> None:
    """Run a batch whose outcomes go to `take`. Raises `StoppedError` if it ends early."""
    view = BatchView(batch, cassette, title=title, take=take)
    await view.show()
    code = view.report()
    if batch.is_interrupted or batch.fatal_error or batch.not_started:
        raise StoppedError(code)
