"""`relay replay`"""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from relaycli.cassette.file import Damage
from relaycli.cassette.records import Invocation
from relaycli.cassette.verify import verified_lines
from relaycli.cli.exits import FAILURES_FOUND
from relaycli.cli.options import AsJson, TargetOptions
from relaycli.cli.render import figures, output
from relaycli.cli.render.transcript import CallPrinter
from relaycli.cli.signals import run_async
from relaycli.core.errors import UsageError
from relaycli.engine.front_end import CassetteChoice
from relaycli.plumbing.jsontext import json_line
from relaycli.plumbing.text import counted

if TYPE_CHECKING:
    from relaycli.project.project import Project


@dataclass(kw_only=True)
class Command(TargetOptions):
    """Alone, it checks every digest, prints a transcript, and exits 0 if the files are sound.
    With --against it sends each recorded request to another model, runs no tool, and like diff
    exits 1 on any difference.
    """

    cassettes: Annotated[list[Path], Argument(metavar="CASSETTE...", help="The files to play.")]
    as_json: AsJson = False
    against: Annotated[
        str | None, Option("--against", metavar="TARGET", help="The model to compare with.")
    ] = None
    ignore_text: Annotated[
        bool, Option("--ignore-text", help="Let answers pass that differ only in free text.")
    ] = False
    record: Annotated[
        Path | None,
        Option("--record", metavar="FILE", help="Append the new answers to a cassette."),
    ] = None
    cassette: Annotated[
        Path | None,
        Option(
            "--cassette", metavar="FILE", help="Take new answers from here; add what is missing."
        ),
    ] = None
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, metavar="N", help="Calls at once.")
    ] = None
    max_cost: Annotated[
        float | None, Option("--max-cost", min=0, metavar="USD", help="Start no call past this.")
    ] = None
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Write the comparison as a web page.")
    ] = None

    def run(self) -> int:
        if target := self.against:
            project = self.project(
                CassetteChoice.from_options(record=self.record, cassette=self.cassette)
            )
            project.require_trust()
            return run_async(lambda: self._compare(project, target))
        given = (self.record, self.cassette, self.html, self.base_url, self.api_key_env, self.jobs)
        if self.ignore_text or self.max_cost is not None or any(given):
            raise UsageError("Without --against, the only option of `relay replay` is --json")
        intact = [self._play(path) for path in self.cassettes]
        return 0 if all(intact) else FAILURES_FOUND

    def _play(self, path: Path) -> bool:
        damaged, printer = 0, CallPrinter()
        with open(output.STDOUT, "wb", closefd=False) as buffered:
            for line in verified_lines(path, check_requests=not self.as_json):
                if isinstance(line, Damage):
                    damaged += not line.torn
                    (output.warn if line.torn else output.error)(line.describe(path))
                elif isinstance(line, Invocation) and self.as_json:
                    buffered.write(json_line(line.summary()))
                elif isinstance(line, Invocation):
                    printer.print(line, path)
        if not self.as_json:
            state = counted(damaged, "damaged line") if damaged else "every digest holds"
            calls = f"{path}: {counted(printer.bill.calls, 'call')}"
            output.line(figures.joined(calls, figures.totals(printer.bill), state), "bold")
        return not damaged

    async def _compare(self, project: "Project", target: str) -> int:
        from relaycli.analysis.against import compare_against, read_calls, recorded_model
        from relaycli.batch.destination import Destination
        from relaycli.batch.driver import Driver, require_prices
        from relaycli.batch.patience import Patience
        from relaycli.cli.render.comparisons import ComparisonView

        calls = read_calls(self.cassettes)
        page = (
            Destination(self.html, [*self.cassettes, self.record, self.cassette])
            if self.html
            else None
        )
        view = ComparisonView(
            (recorded_model(calls), target), len(calls), as_json=self.as_json, page=page
        )
        with page or nullcontext():
            async with project:
                runner = project.runner(
                    [target], base_url=self.base_url, api_key_env=self.api_key_env, jobs=self.jobs
                )
                if self.max_cost:
                    require_prices(runner, target)
                driver, patience = Driver(runner.concurrency(target), self.max_cost), Patience()
                patience.on_wait = view.progress.waiting
                async with view.progress.running(driver.wind_down):
                    await compare_against(
                        runner, target, calls, view.add, view.options, driver, patience
                    )
            if left := len(calls) - driver.answered - driver.failed:
                is_spent = driver.is_over_budget
                cause = (
                    f"Stopped by --max-cost ({driver.budget_stop_reason})"
                    if is_spent
                    else "Interrupted"
                )
                output.error(f"{cause} with {counted(left, 'call')} left. To go on, run it again.")
                return FAILURES_FOUND
            view.finish()
        return 0 if view.tally.passes(ignore_text=self.ignore_text) else FAILURES_FOUND
