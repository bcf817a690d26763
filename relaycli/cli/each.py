"""`relay run --each`"""

from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from relaycli.batch.rows.columns import Columns
from relaycli.batch.rows.formats import TableFormat, outcome_json
from relaycli.batch.rows.reader import STDIN, WORKBOOKS, Rows, read_rows
from relaycli.batch.run import Batch, RowOutcome
from relaycli.cassette.store import CassetteMode
from relaycli.cli import figures, output
from relaycli.cli.app import FAILURES_FOUND, exit_code, explain
from relaycli.cli.destination import Destination, refuse_overlap
from relaycli.cli.loop import run_async
from relaycli.cli.progress import Progress
from relaycli.cli.turns import preview, withheld_notice
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError
from relaycli.engine.job import Job
from relaycli.engine.options import SessionOptions
from relaycli.engine.pricing import has_price
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner
from relaycli.engine.toolbox import open_tools
from relaycli.engine.turn import Turn
from relaycli.plumbing.jsontext import well_formed
from relaycli.plumbing.storage import cache_folder

if TYPE_CHECKING:
    from relaycli.cli.commands.run import Command

_STDOUT = (Path("-"), Path("/dev/stdout"))
_TABLE_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def run_each(command: "Command", job: Job, source: Path) -> int:
    if not job.recipe.variables:
        raise UsageError(f"The recipe '{job.name}' has no variables for rows to fill")
    options = command.options(job)
    cassette = command.named_cassette[0] if command.named_cassette else None
    inputs = [Path("/dev/stdin") if source == STDIN else source, *(command.files or ())]
    if cassette:
        refuse_overlap(cassette, inputs)
    with ExitStack() as stack:
        destination = None
        if (path := command.output_path) and path not in _STDOUT and not command.dry_run:
            settings = [Path(command.recipe), Path(command.schema or ""), *command.config.files]
            protected = [*inputs, *settings, cassette]
            destination = stack.enter_context(_destination(path, source, protected))
        found = read_rows(
            source,
            Columns(job.recipe.variables, job.missing),
            command.encoding,
            leave_out=[cassette] if cassette else [],
            on_notice=output.note,
        )
        rows = stack.enter_context(Rows(islice(found, command.limit)))
        if not rows.count:
            raise UsageError(f"{'Stdin' if source == STDIN else source} holds no rows")
        return run_async(lambda: _BatchRun(command, job, rows, destination).run(options, source))


def _destination(path: Path, source: Path, protected: list[Path | None]) -> Destination:
    if path.suffix.lower() in WORKBOOKS:
        raise UsageError("relay writes no workbook. Name a .csv, which spreadsheets open.")
    if source.is_dir() and path.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"Every file in {source} is an input; write the output elsewhere")
    return Destination(path, protected)


class _BatchRun:
    def __init__(
        self, command: "Command", job: Job, rows: Rows, destination: Destination | None
    ) -> None:
        self._command = command
        self._job = job
        self._rows = rows
        self._destination = destination

    async def run(self, options: SessionOptions, source: Path) -> int:
        command = self._command
        with ExitStack() as stack:
            cassette = None
            if not command.dry_run:
                cassette = stack.enter_context(command.open_cassette(self._resume_log(source)))
            async with (
                command.runner([options.profile], cassette, command.jobs) as runner,
                open_tools(command.tool_names(self._job), command.config, cassette) as tools,
            ):
                options = replace(options, tools=tools)
                if command.dry_run:
                    self._preview(runner, options)
                    return 0
                if notice := withheld_notice(Turn(runner, options, []), options):
                    output.warn(notice)
                self._require_prices(runner, options.profile)
                batch = await self._run_rows(runner, options)
        # Nothing but errors is not worth losing an earlier output for.
        if self._destination and (batch.answered or not self._destination.would_replace):
            self._destination.commit()
        return self._report(batch)

    def _resume_log(self, source: Path) -> tuple[Path, CassetteMode] | None:
        if self._command.named_cassette:
            if self._command.fresh:
                raise UsageError("--fresh is for runs with no cassette option; use --record")
            return None
        # A pipe has another name each time.
        rows = str(source.resolve()) if source.is_file() or source.is_dir() else None
        name = invocation_digest([self._job.recipe.prompt, rows])[-16:]
        mode: CassetteMode = "record" if self._command.fresh else "auto"
        return cache_folder("batches") / f"{name}.jsonl", mode

    def _preview(self, runner: Runner, options: SessionOptions) -> None:
        for number, cells in enumerate(self._rows, 1):
            request = preview(runner, *self._job.render(options, cells))
            output.write(output.json_line({"row": number, **request}))

    def _require_prices(self, runner: Runner, target: str) -> None:
        if self._command.max_cost is not None and not self._command.replay:
            for name, profile in runner.candidates(target).items():
                if not has_price(profile):
                    raise UsageError(
                        f"--max-cost needs a price for {name}, and none is known. "
                        "Give its profile `costs: {input_per_1m: …, output_per_1m: …}`."
                    )

    async def _run_rows(self, runner: Runner, options: SessionOptions) -> Batch:
        command, table = self._command, self._table(options)
        progress = Progress(self._rows.count, "rows")
        watched = replace(options, on_notice=progress.notice, on_status=progress.status)
        batch = Batch(runner, self._job, watched, command.max_cost)
        if command.record and (held := batch.count_recorded(self._rows)):
            output.warn(
                f"{command.record} already holds {figures.counted(held, 'row')} of these, which "
                "--record pays for again. Use --cassette to resume."
            )

        async def emit(outcome: RowOutcome) -> None:
            line = (
                well_formed(table.row(outcome)).encode()
                if table
                else output.json_line(outcome_json(outcome, structured=options.schema is not None))
            )
            if self._destination:
                self._destination.write(line)
            else:
                await progress.write(line)
            if isinstance(outcome.result, SendResult):
                for warning in outcome.result.warnings:
                    progress.notice(warning)
            elif self._destination and not batch.doomed_by:
                progress.notice(f"Row {outcome.number} failed: {outcome.result}")
            details = figures.joined(f"{batch.failed:,} failed", figures.cost(batch.bill))
            progress.update(batch.answered + batch.failed, details)

        try:
            with progress:
                await batch.run(self._rows, emit)
        except anyio.get_cancelled_exc_class():
            unwritten = f" {command.output_path} was not written." if self._destination else ""
            done = f"{batch.answered:,} of {figures.counted(self._rows.count, 'row')}"
            output.warn(f"Interrupted with {done} answered.{unwritten} {self._how_to_resume()}")
            raise
        return batch

    def _table(self, options: SessionOptions) -> TableFormat | None:
        path = self._command.output_path
        delimiter = path and _TABLE_DELIMITERS.get(path.suffix.lower())
        if not (delimiter and self._destination):
            return None
        table = TableFormat(self._rows.names, options.schema, delimiter)
        self._destination.write(well_formed(table.header()).encode())
        return table

    def _how_to_resume(self) -> str:
        if self._command.record:
            return "To go on, run it again with --cassette in place of --record."
        return f"To go on, run it again{' without --fresh' if self._command.fresh else ''}."

    def _report(self, batch: Batch) -> int:
        left = self._rows.count - batch.answered - batch.failed
        origin = "the cassette" if self._command.named_cassette else "the cache; --fresh ignores it"
        counts = [
            f"{batch.answered:,} answered"
            + (f" ({batch.replayed:,} from {origin})" if batch.replayed else ""),
            *([f"{batch.failed:,} failed"] if batch.failed else []),
            *([f"{left:,} not started"] if left else []),
        ]
        summary = f"{figures.counted(self._rows.count, 'row')}: {', '.join(counts)}"
        output.note(figures.joined(summary, figures.tokens(batch.bill), figures.cost(batch.bill)))
        if batch.doomed_by:
            output.error(
                f"Stopped, as every row would fail in this way: {explain(batch.doomed_by)}"
            )
            return exit_code(batch.doomed_by)
        if left:
            cause = (
                "a reply came with no usage to price"
                if batch.bill.unpriced_calls
                else "it is spent"
            )
            output.error(f"Stopped by --max-cost: {cause}. {self._how_to_resume()}")
        return FAILURES_FOUND if batch.failed or left else 0
