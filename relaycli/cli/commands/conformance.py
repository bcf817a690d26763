"""`relay conformance`"""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relaycli.cli.render import conformance as reports
from relaycli.cli.render import output
from relaycli.cli.shared_options import AsJson, TargetOptions
from relaycli.cli.signals import run_async
from relaycli.conformance.examination import ModelReport, ProbePlan, plan_examinations
from relaycli.conformance.probes import Probe, choose_probes
from relaycli.conformance.trial import DEFAULT_LONG_PROMPT_TOKENS
from relaycli.core.errors import UsageError
from relaycli.core.events import Events
from relaycli.core.exit_codes import FAILURES_FOUND
from relaycli.core.extras import require_extra
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.text import counted
from relaycli.files.destination import Destination
from relaycli.project.project import Project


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
        plan = ProbePlan(
            self._probes(), self.repeat, self.long_prompt or DEFAULT_LONG_PROMPT_TOKENS
        )
        project = self.project()
        project.require_trust()
        with project.new_run("conformance") as run:
            return run.exits_with(run_async(lambda: self._examine(project, plan, run.events)))

    def _probes(self) -> list[Probe]:
        if self.quick:
            if self.only or self.long_prompt:
                raise UsageError("--quick runs no probe, so it takes no --only or --long-prompt")
            return []
        named = [name.strip() for names in self.only or () for name in names.split(",")]
        if not named or {"image", "pdf"}.intersection(named):
            require_extra("documents")
        return choose_probes(named, long_prompt=bool(self.long_prompt))

    async def _examine(self, project: Project, plan: ProbePlan, events: Events) -> int:
        runner = project.runner(self.targets, base_url=self.base_url, api_key_env=self.api_key_env)
        view = reports.ExaminationView()
        examinations = plan_examinations(runner, self.targets, plan, view, events)
        results: list[ModelReport] = []
        inputs = project.config.files
        with Destination(self.junit, inputs) if self.junit else nullcontext() as junit:
            calls = counted(sum(each.most_calls for each in examinations.values()), "call")
            output.note(f"Checking {counted(len(examinations), 'model')} with at most {calls}.")
            for name, examination in examinations.items():
                output.note(name, "bold")
                try:
                    results.append(await examination.run())
                finally:
                    view.stop_spinner()
                if self.as_json:
                    output.write(json_line(results[-1].to_json()))
            if junit:
                junit.write(reports.junit(results))
                junit.commit()
        if self.markdown:
            output.write(reports.markdown(results))
        elif not self.as_json:
            output.note("")
            reports.print_table(results)
        return 0 if all(result.passed for result in results) else FAILURES_FOUND
