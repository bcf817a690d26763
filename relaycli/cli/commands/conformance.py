"""`relay conformance`"""

import shlex
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relaycli.cli.render import conformance as reports
from relaycli.cli.render import output
from relaycli.cli.shared_options import AsJson, TargetOptions
from relaycli.cli.signals import run_async
from relaycli.conformance.examination import ProbePlan, plan_examinations
from relaycli.conformance.probes.catalog import LONG_PROMPT, probes_named
from relaycli.conformance.replies.defects import WIRE_FORMAT
from relaycli.conformance.report import ModelReport
from relaycli.core.errors import UsageError
from relaycli.core.events import Events
from relaycli.core.exit_codes import FAILURES_FOUND
from relaycli.core.extras import require_extra
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.text import counted
from relaycli.engine.front_end import CassetteChoice
from relaycli.files.destination import Destination
from relaycli.project.project import Project


@dataclass(kw_only=True)
class Command(TargetOptions):
    """Each probe ends as pass, fail, worked-around (the server broke its protocol, and relay
    coped), unsupported (declared so) or inconclusive (the model was too weak to tell). Exit 1
    means a failed check or probe. The calls are real, and may cost money.
    """

    targets: Annotated[list[str], Argument(metavar="TARGET", help="Profiles, or PROVIDER:MODEL.")]
    quick: Annotated[
        bool, Option("--quick", help="Make one call, and check only that it is well formed.")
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
            help="Send a prompt of about this size, to see if it is cut.",
        ),
    ] = None
    repeat: Annotated[
        int, Option("--repeat", min=1, metavar="N", help="Run each probe N times, for pass rates.")
    ] = 1
    strict: Annotated[bool, Option("--strict", help="Exit 1 for worked-around too.")] = False
    record: Annotated[
        Path | None,
        Option(
            "--record", metavar="FILE", help="Keep every request and reply, for `relay replay`."
        ),
    ] = None
    as_json: AsJson = False
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False
    junit: Annotated[
        Path | None, Option("--junit", metavar="FILE", help="Also write JUnit XML.")
    ] = None

    def run(self) -> int:
        if self.as_json and self.markdown:
            raise UsageError("Give only one of --json and --markdown")
        plan = self._plan()
        project = self.project(CassetteChoice.from_options(record=self.record))
        project.require_trust()
        with project.new_run("conformance") as run:
            return run.exits_with(run_async(lambda: self._examine(project, plan, run.events)))

    def _plan(self) -> ProbePlan:
        if self.quick and (self.only or self.long_prompt):
            raise UsageError("--quick runs no probe, so it takes no --only or --long-prompt")
        named = [name.strip() for names in self.only or () for name in names.split(",")]
        if not (named or self.quick) or {"image", "pdf"}.intersection(named):
            require_extra("documents")
        return ProbePlan(
            is_quick=self.quick,
            only=probes_named(named),
            repeat=self.repeat,
            long_prompt_tokens=self.long_prompt,
            is_strict=self.strict,
        )

    def _command_for(self, report: ModelReport, probe: str) -> str:
        """Return the command that runs one probe again on one of the models."""
        given = self.server["base_url"]
        base_url = given and report.target.shown_url(given)
        options = {
            "--profiles": self.profiles,
            "--base-url": base_url,
            "--api-key-env": self.server["api_key_env"],
            "--long-prompt": self.long_prompt if probe == LONG_PROMPT.name else None,
            # This probe checks the replies of all the others.
            "--only": ",".join(self.only or ()) if probe == WIRE_FORMAT else probe,
        }
        words = ["relay", "conformance", report.name]
        for option, value in options.items():
            if value:
                words += [option, str(value)]
        return shlex.join(words)

    async def _examine(self, project: Project, plan: ProbePlan, events: Events) -> int:
        runner = project.runner(self.targets, **self.server)
        view = reports.ExaminationView()
        examinations = plan_examinations(runner, self.targets, plan, view, events)
        results: list[ModelReport] = []
        inputs = [*project.config.files, *filter(None, [self.record])]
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
            reports.print_report(results, self._command_for)
        return 0 if all(result.passed for result in results) else FAILURES_FOUND
