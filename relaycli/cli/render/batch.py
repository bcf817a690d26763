"""Showing `relay run --each`."""

from collections.abc import Iterable
from pathlib import Path

import anyio

from relaycli.batch.results import RowOutcome, outcome_json
from relaycli.batch.run import Batch
from relaycli.cli.exits import FAILURES_FOUND, exit_code, explain
from relaycli.cli.render import figures, output
from relaycli.cli.render.progress import ProgressDisplay
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job, Prompt, Row
from relaycli.plumbing.jsontext import json_line
from relaycli.plumbing.text import counted


async def show_previews(job: Job, rows: Iterable[Row]) -> int:
    """Print the first request of each row."""
    async with job.open() as opened:
        for number, row in enumerate(rows, 1):
            output.write(json_line({"row": number, **opened.preview(job.recipe.render(row))}))
    return 0


class BatchView:
    """Prints a batch's rows, unless they go to a file, with its progress and a summary."""

    def __init__(
        self, batch: Batch, cassette: CassetteChoice, output_path: Path | None, *, fresh: bool
    ) -> None:
        self._batch = batch
        self._cassette = cassette
        self._output_path = output_path
        self._fresh = fresh
        self._progress = ProgressDisplay(batch.rows.count, "rows")

    async def show(self) -> None:
        """Run the batch, which must have been entered."""
        batch, progress = self._batch, self._progress
        if notice := batch.job.turn(Prompt(None, "")).withheld_notice():
            output.warn(notice)
        if self._cassette.mode == "record" and (held := batch.count_recorded()):
            output.warn(
                f"{self._cassette.path} already holds {counted(held, 'row')} of these, which "
                "--record pays for again. Use --cassette to resume."
            )
        outcomes = batch.started_rows(on_notice=progress.notice, on_status=progress.status)
        try:
            with progress:
                async for outcome in outcomes:
                    await self._show_row(outcome)
        except anyio.get_cancelled_exc_class():
            unwritten = f" {self._output_path} was not written." if self._output_path else ""
            done = f"{batch.driver.answered:,} of {counted(batch.rows.count, 'row')}"
            output.warn(f"Interrupted with {done} answered.{unwritten} {self._how_to_resume()}")
            raise

    def report(self) -> int:
        """Print the summary of the finished batch. Return the exit code."""
        batch, driver = self._batch, self._batch.driver
        origin = "the cassette" if self._cassette.path else "the cache; --fresh ignores it"
        counts = [
            f"{driver.answered:,} answered"
            + (f" ({batch.replayed:,} from {origin})" if batch.replayed else ""),
            *([f"{driver.failed:,} failed"] if driver.failed else []),
            *([f"{batch.not_started:,} not started"] if batch.not_started else []),
        ]
        summary = f"{counted(batch.rows.count, 'row')}: {', '.join(counts)}"
        output.note(figures.joined(summary, figures.tokens(driver.bill), figures.cost(driver.bill)))
        if error := driver.fatal_error:
            output.error(f"Stopped, as every row would fail in this way: {explain(error)}")
            return exit_code(error)
        if batch.not_started:
            reason = batch.budget_stop_reason
            output.error(f"Stopped by --max-cost: {reason}. {self._how_to_resume()}")
        return FAILURES_FOUND if driver.failed or batch.not_started else 0

    async def _show_row(self, outcome: RowOutcome) -> None:
        driver, progress = self._batch.driver, self._progress
        if not self._output_path:
            structured = self._batch.job.options.schema is not None
            await progress.write(json_line(outcome_json(outcome, structured=structured)))
        if outcome.result:
            for warning in outcome.result.warnings:
                progress.notice(warning)
        elif self._output_path and not driver.fatal_error:
            progress.notice(f"Row {outcome.row} failed: {outcome.error}")
        details = figures.joined(f"{driver.failed:,} failed", figures.cost(driver.bill))
        progress.update(driver.answered + driver.failed, details)

    def _how_to_resume(self) -> str:
        if self._cassette.mode == "record":
            return "To go on, run it again with --cassette in place of --record."
        return f"To go on, run it again{' without --fresh' if self._fresh else ''}."
