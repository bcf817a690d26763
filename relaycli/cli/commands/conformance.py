"""`relay conformance`"""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from relaycli.cli import figures, output
from relaycli.cli.app import FAILURES_FOUND
from relaycli.cli.conformance import reports
from relaycli.cli.conformance.target import Outcome, Plan, Target
from relaycli.cli.destination import Destination
from relaycli.cli.loop import run_async
from relaycli.cli.options import AsJson, TargetOptions
from relaycli.conformance.probes import LONG_PROMPT, PROBES, Probe
from relaycli.conformance.trial import DEFAULT_LONG_PROMPT_TOKENS, Finding
from relaycli.core.errors import UsageError, suggest
from relaycli.core.runtime import Status

if TYPE_CHECKING:
    from relaycli.cli.screen import Waiting


@dataclass(kw_only=True)
class Command(TargetOptions):
    """Each probe ends as pass, fail, unsupported (declared so) or inconclusive (the model was too
    weak to tell). Exit 1 means a failed check or probe. The calls are real, and may cost money.
    """

    targets: Annotated[list[str], Argument(metavar="TARGET", help="Profiles, or PROVIDER:MODEL.")]
    quick: Annotated[
        bool, Option("--quick", help="Check the contract with one call, and run no probe.")
    ] = False
    only: Annotated[
        list[str] | None,
        Option("--only", metavar="PROBE", help="Run just these probes. Repeat it, or use commas."),
    ] = None
    long_prompt: Annotated[
        int | None,
        Option(
            "--long-prompt",
            min=100,
            max=2_000_000,
            metavar="TOKENS",
            help="Also send a prompt of about this size, to see if it is cut.",
        ),
    ] = None
    repeat: Annotated[
        int, Option("--repeat", min=1, metavar="N", help="Run each probe N times, for pass rates.")
    ] = 1
    as_json: AsJson = False
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False
    junit: Annotated[
        Path | None, Option("--junit", metavar="FILE", help="Also write JUnit XML.")
    ] = None

    def run(self) -> int:
        if self.as_json and self.markdown:
            raise UsageError("Give only one of --json and --markdown")
        plan = Plan(self._probes(), self.repeat, self.long_prompt or DEFAULT_LONG_PROMPT_TOKENS)
        self.require_trust()
        return run_async(lambda: self._examine(plan))

    def _probes(self) -> list[Probe]:
        if self.quick:
            if self.only or self.long_prompt:
                raise UsageError("--quick runs no probe, so it takes no --only or --long-prompt")
            return []
        known = [probe.name for probe in PROBES]
        named = [name.strip() for names in self.only or () for name in names.split(",")]
        for name in named:
            if name not in known:
                raise UsageError(f"There is no probe '{name}'. {suggest(name, known)}")
        chosen = set(named) or set(known) - {LONG_PROMPT.name}
        if self.long_prompt:
            chosen.add(LONG_PROMPT.name)
        return [probe for probe in PROBES if probe.name in chosen]

    async def _examine(self, plan: Plan) -> int:
        runner, progress = self.runner(self.targets), _Progress()
        # All are built before any is called, so that a mistake in the last one costs nothing.
        targets = {
            name: Target(name, profile, runner.credentials, plan, progress)
            for target in self.targets
            for name, profile in runner.candidates(target).items()
        }
        outcomes: list[Outcome] = []
        with Destination(self.junit, self.config.files) if self.junit else nullcontext() as junit:
            calls = figures.counted(sum(target.most_calls for target in targets.values()), "call")
            output.note(f"Checking {figures.counted(len(targets), 'model')} with at most {calls}.")
            for name, target in targets.items():
                output.note(name, "bold")
                try:
                    outcomes.append(await target.examine())
                finally:
                    progress.settle()
                if self.as_json:
                    output.write(output.json_line(outcomes[-1].to_json()))
            if junit:
                junit.write(reports.junit(outcomes))
                junit.commit()
        if self.markdown:
            output.write(reports.markdown(outcomes))
        elif not self.as_json:
            output.note("")
            reports.print_table(outcomes)
        return 0 if all(outcome.passed for outcome in outcomes) else FAILURES_FOUND


class _Progress:
    """A line on stderr for each finding, and on a terminal a spinner in between."""

    def __init__(self) -> None:
        self._waiting: Waiting | None = None

    def status(self, status: Status) -> None:
        if output.is_terminal(output.STDERR):
            from relaycli.cli.screen import Waiting

            self._waiting = self._waiting or Waiting()
            self._waiting.show(status)

    def notice(self, text: str) -> None:
        self.settle()
        output.warn(text)

    def finished(self, name: str, finding: Finding) -> None:
        self.settle()
        lead = f"  {finding.verdict:<13}"
        room = max(reports.screen_width(output.STDERR) - len(lead) - 1, 20)
        output.aside(lead, reports.STYLES[finding.verdict])
        output.note(output.one_line(output.printable(f"{name}: {finding.evidence}"), room))

    def settle(self) -> None:
        if self._waiting:
            self._waiting.close()
            self._waiting = None
