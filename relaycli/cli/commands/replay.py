"""`relay replay`"""

from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

from typer import Argument, Option

from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.render import figures, output
from relaycli.cli.render.transcript import CallPrinter
from relaycli.cli.shared_options import AsJson, Fields, IgnoreText, TargetOptions
from relaycli.cli.signals import run_async
from relaycli.core.advice import Advice
from relaycli.core.errors import UsageError
from relaycli.core.exit_codes import FAILURES_FOUND
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.text import counted
from relaycli.engine.front_end import CassetteChoice
from relaycli.project.call_keywords import CassetteKeywords
from relaycli.project.keywords import RecipeKeywords
from relaycli.review.versions import cassettes_in
from relaycli.runs.batch.options import RowOptions
from relaycli.store.cassette_file import Damage, require_regular_files
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import Invocation, Record
from relaycli.store.verify import verified_lines

if TYPE_CHECKING:
    from relaycli.project.project import Project
    from relaycli.review.against import CallsToAsk
    from relaycli.runs.run import Run


@dataclass(kw_only=True)
class Command(TargetOptions):
    """It prints a transcript, and exits 1 if a record is damaged or was edited.
    With --against it sends each recorded request to another model, runs no tool, and like diff
    exits 1 on any difference.
    """

    cassettes: Annotated[list[Path], Argument(metavar="CASSETTE...", help="Files or folders.")]
    as_json: AsJson = False
    plain: Annotated[
        bool,
        Option("--plain", help="For git diff: omit line numbers and times, and always exit 0."),
    ] = False
    against: Annotated[
        str | None, Option("--against", metavar="TARGET", help="The model to compare with.")
    ] = None
    ignore_text: IgnoreText = False
    fields: Fields = None
    recording: Annotated[dict[str, Any], FlagsOf(CassetteKeywords, only=("record", "cassette"))]
    row_flags: Annotated[dict[str, Any], FlagsOf(RowOptions, only=("fresh", "jobs"))]
    run_flags: Annotated[dict[str, Any], FlagsOf(RecipeKeywords, only=("max_cost",))]
    html: Annotated[
        Path | None,
        Option(
            "--html", metavar="FILE", help="Write a web page: the conversations, or the comparison."
        ),
    ] = None

    def run(self) -> int:
        title = ", ".join(map(str, self.cassettes))
        self.cassettes = cassettes_in(self.cassettes)
        if self.plain and (self.as_json or self.against):
            raise UsageError("--plain goes with neither --json nor --against")
        target, max_cost = self.against, self.run_flags["max_cost"]
        if target:
            if self.row_flags["fresh"] and any(self.recording.values()):
                raise UsageError(Advice.FRESH_WITH_CASSETTE)
            project = self.project(CassetteChoice.from_options(**self.recording))
            project.require_trust()
            from relaycli.review.against import CallsToAsk

            with (
                CallsToAsk(self.cassettes, output.warn, self.fields or ()) as calls,
                project.new_run("replay", {"max_cost": max_cost}) as run,
            ):
                return run.exits_with(run_async(lambda: self._compare(project, run, target, calls)))
        given = self.recording | self.server | self.row_flags
        if self.ignore_text or self.fields or max_cost is not None or any(given.values()):
            raise UsageError(
                "Without --against, `relay replay` takes only --json, --plain or --html"
            )
        if self.html:
            return self._write_page(self.html, title)
        intact = [self._play(path) for path in self.cassettes]
        # git shows no diff at all if its text converter fails.
        return 0 if all(intact) or self.plain else FAILURES_FOUND

    def _write_page(self, path: Path, title: str) -> int:
        from relaycli.cli.render.thread_page import ThreadPage
        from relaycli.cli.render.web_page import save_page
        from relaycli.files.destination import Destination

        if self.as_json or self.plain:
            raise UsageError("Without --against, --html goes with neither --json nor --plain")
        require_regular_files(*self.cassettes)
        with Destination(path, self.cassettes) as page:
            save_page(page, ThreadPage(title, self.cassettes))
        output.note(f"Wrote {path}", None)
        return 0

    def _play(self, path: Path) -> bool:
        damaged, printer = 0, CallPrinter(path, is_plain=self.plain)
        with open(output.STDOUT, "wb", closefd=False) as buffered:
            for line in verified_lines(path, check_requests=not self.as_json):
                if not isinstance(line, Damage):
                    self._show(line, printer, buffered)
                elif self.plain:
                    output.line(f"line {line.number} is damaged: {line.reason}\n")
                elif line.torn:
                    output.warn(line.describe(path))
                else:
                    damaged += 1
                    output.error(line.describe(path))
        if not (self.as_json or self.plain):
            state = counted(damaged, "damaged line") if damaged else "verified"
            output.line(figures.joined(printer.totals(), state), "bold")
        return not damaged

    def _show(self, record: Record, printer: CallPrinter, json_output: BinaryIO) -> None:
        if isinstance(record, RecordedExchange):
            from relaycli.recorder.exchange_reading import read_exchange

            exchange = read_exchange(record)
            if self.as_json:
                json_output.write(json_line(exchange.summary()))
            else:
                printer.print_exchange(exchange)
        elif isinstance(record, Invocation) and self.as_json:
            json_output.write(json_line(record.summary()))
        elif isinstance(record, Invocation):
            printer.print(record)

    async def _compare(
        self, project: "Project", run: "Run", target: str, calls: "CallsToAsk"
    ) -> int:
        from relaycli.cli.render.comparisons import ComparisonView
        from relaycli.files.destination import Destination
        from relaycli.review.against import compare_against

        fresh, jobs = self.row_flags["fresh"], self.row_flags["jobs"]
        inputs = [*self.cassettes, *self.recording.values()]
        page = Destination(self.html, inputs) if self.html else None
        view = ComparisonView((calls.model, target), calls.count, as_json=self.as_json, page=page)
        with page or nullcontext(), closing(view):
            async with project:
                runner = project.runner([target], **self.server, jobs=jobs)
                run.budget.require_prices(runner, target)
                asking = run.map(runner.concurrency(target))
                async with view.progress.running(run):
                    await compare_against(runner, target, calls, view.add, asking, fresh=fresh)
            left = calls.count - asking.answered - asking.failed
            if left:
                cause = "Interrupted"
                if run.budget.is_spent:
                    cause = f"Stopped by --max-cost ({run.budget.stop_reason})"
                again = "run it again without --fresh" if fresh else "run it again"
                output.error(f"{cause} with {counted(left, 'call')} left. To go on, {again}.")
                return FAILURES_FOUND
            view.finish()
        return 0 if view.tally.passes(ignore_text=self.ignore_text) else FAILURES_FOUND
