"""`relay run --each`"""

from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from relaycli.cassette.store import CassetteMode
from relaycli.cli import figures, output
from relaycli.cli.app import FAILURES_FOUND, exit_code, explain
from relaycli.cli.destination import Destination, refuse_overlap
from relaycli.cli.loop import run_async
from relaycli.cli.progress import Progress
from relaycli.cli.turns import preview
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError
from relaycli.core.jsontext import well_formed
from relaycli.core.storage import cache_folder
from relaycli.runner.batch import Batch, RowOutcome
from relaycli.runner.job import Job
from relaycli.runner.options import SessionOptions
from relaycli.runner.pricing import has_price
from relaycli.runner.results import SendResult
from relaycli.runner.rows.columns import Columns
from relaycli.runner.rows.formats import TableFormat, outcome_json
from relaycli.runner.rows.reader import STDIN, Rows, read_rows
from relaycli.runner.runner import Runner
from relaycli.runner.toolbox import open_tools

if TYPE_CHECKING:
    from relaycli.cli.commands.run import Command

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
        if command.output_path and not command.dry_run:
            settings = [Path(command.recipe), *command.config.files]
            destination = Destination(command.output_path, [*inputs, *settings, cassette])
            stack.enter_context(destination)
        own_files = [path for path in (command.output_path, cassette) if path]
        found = read_rows(
            source, Columns(job.recipe.variables, job.missing), command.encoding, own_files
        )
        rows = stack.enter_context(Rows(islice(found, command.limit)))
        if not rows.count:
            raise UsageError(f"{'Stdin' if source == STDIN else source} holds no rows")
        return run_async(lambda: _BatchRun(command, job, rows, destination).run(options, source))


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
                self._require_prices(runner, options.profile)
                batch = await self._run_rows(runner, options)
        finished = batch.answered + batch.failed == self._rows.count and not batch.doomed_by
        if self._destination and (batch.answered or finished):
            self._destination.commit()
        return self._report(batch)

    def _resume_log(self, source: Path) -> tuple[Path, CassetteMode] | None:
        if self._command.named_cassette:
            if self._command.fresh:
                raise UsageError("--fresh is for runs with no cassette option; use --record")
            return None
        name = invocation_digest([self._job.name, str(source.resolve())])[-16:]
        return cache_folder(
            "batches"
        ) / f"{name}.jsonl", "record" if self._command.fresh else "auto"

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

        def emit(outcome: RowOutcome) -> None:
            line = (
                well_formed(table.row(outcome)).encode()
                if table
                else output.json_line(outcome_json(outcome, structured=options.schema is not None))
            )
            if self._destination:
                self._destination.write(line)
            else:
                with progress.paused():
                    output.write(line)
            if isinstance(outcome.result, SendResult):
                for warning in outcome.result.warnings:
                    progress.notice(warning)
            details = figures.joined(f"{batch.failed:,} failed", figures.cost(batch.bill))
            progress.update(batch.answered + batch.failed, details)

        with progress:
            await batch.run(self._rows, emit)
        return batch

    def _table(self, options: SessionOptions) -> TableFormat | None:
        path = self._command.output_path
        delimiter = path and _TABLE_DELIMITERS.get(path.suffix.lower())
        if not (delimiter and self._destination):
            return None
        table = TableFormat(self._rows.names, options.schema, delimiter)
        self._destination.write(well_formed(table.header()).encode())
        return table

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
            output.error(f"Stopped by --max-cost: {cause}. The same command goes on from here.")
        return FAILURES_FOUND if batch.failed or left else 0
