"""`relay eval`"""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.render import output
from relaycli.cli.render.batch import StoppedError, show_previews, show_sub_batch
from relaycli.cli.render.scores import print_report
from relaycli.cli.run_options import RecipeOptions
from relaycli.cli.shared_options import AsJson
from relaycli.cli.signals import run_async
from relaycli.core.errors import UsageError
from relaycli.core.exit_codes import FAILURES_FOUND
from relaycli.core.plumbing.jsontext import json_line
from relaycli.evals.evaluation import Evaluation
from relaycli.evals.scores import EvalScore
from relaycli.project.evals import prepare_eval
from relaycli.project.keywords import RecipeKeywords
from relaycli.project.project import Project
from relaycli.runs.run import Run


@dataclass(kw_only=True)
class Command(RecipeOptions):
    """Each recipe runs on each target, over every case. A case passes if it has a valid answer,
    every --expect matches, and every check of the recipe passes.
    """

    recipes: Annotated[list[str], Argument(metavar="RECIPE...", help="Recipes' names or files.")]
    each: Annotated[
        Path,
        Option("--each", metavar="CASES", allow_dash=True, help="The rows, as for `relay run`."),
    ]
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="TARGET", help="A profile, or PROVIDER:MODEL. Repeatable."),
    ] = None
    run_flags: Annotated[dict[str, Any], FlagsOf(RecipeKeywords, without=("model",))]
    expect: Annotated[
        list[str] | None,
        Option(
            "--expect",
            metavar="FIELD[=COLUMN]",
            help="Compare a field of the answer with a column. Repeatable.",
        ),
    ] = None
    least: Annotated[
        str | None,
        Option("--min", metavar="SCORE", help="Exit 1 if a score is below this, as 0.9 or 90%."),
    ] = None
    repeat: Annotated[
        int, Option("--repeat", min=1, metavar="N", help="Ask N times; all must pass.")
    ] = 1
    as_json: AsJson = False
    html: Annotated[Path | None, Option("--html", metavar="FILE", help="Write a web page.")] = None
    junit: Annotated[Path | None, Option("--junit", metavar="FILE", help="Write JUnit XML.")] = None

    def run(self) -> int:
        if self.row_flags["output"] and not self.row_options()["output"]:
            raise UsageError("Stdout has the scores, so -o needs a file")
        least = _parse_score(self.least) if self.least else None
        project = self.project(self.cassette_choice)
        with project.new_run(
            "eval", {"max_cost": self.run_flags["max_cost"]}, wait=self.row_flags["wait"]
        ) as run:
            return run.exits_with(self._evaluate(project, run, least))

    def _evaluate(self, project: Project, run: Run, least: float | None) -> int:
        evaluation = prepare_eval(
            project,
            run,
            self.recipes,
            self.each,
            self.run_options(may_ask=False),
            self.row_options(),
            models=self.models or (),
            expect=self.expect or (),
            repeat=self.repeat,
            dry_run=self.dry_run,
        )
        with evaluation:
            if least is not None:
                _require_something_to_check(evaluation)
            if self.dry_run:
                return self._preview(evaluation)
            page, junit = evaluation.destination(self.html), evaluation.destination(self.junit)
            scores: list[EvalScore] = []
            show_batch = partial(show_sub_batch, self.cassette_choice)

            async def score() -> int:
                async with project:
                    try:
                        scores.extend(await evaluation.run(show_batch))
                    except StoppedError as stop:
                        return stop.code
                return 0

            code = run_async(score)
            if code:
                return code
            if page:
                from relaycli.cli.render.score_page import write_page

                write_page(page, evaluation, scores)
            if junit:
                from relaycli.cli.render.junit import write_eval

                write_eval(junit, evaluation, scores)
            if self.as_json:
                output.write(b"".join(json_line(score.to_json()) for score in scores))
            else:
                print_report(evaluation, scores)
        return _enforce_minimum(scores, least or 0)

    def _preview(self, evaluation: Evaluation) -> int:
        for pair in evaluation.pairs:
            output.note(pair.title)
            rows = evaluation.cases.repeated(self.repeat)
            options = evaluation.options_for(pair)
            code = show_previews(
                pair.task, rows, options, self.cassette_choice, asks_each=self.repeat > 1
            )
            if code:
                return code
        return 0


def _parse_score(text: str) -> float:
    try:
        share = Fraction(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except (ValueError, ZeroDivisionError):
        share = Fraction(-1)
    if not 0 <= share <= 1:
        raise UsageError(f"--min takes a score from 0 to 1, or a percentage as in 90%, not {text}")
    return float(share)


def _require_something_to_check(evaluation: Evaluation) -> None:
    for pair in evaluation.pairs:
        if not pair.is_checked:
            raise UsageError(
                f"--min needs a score, and '{pair.task.name}' has nothing to check. "
                "Name a gold column with --expect, or give the recipe checks."
            )


def _enforce_minimum(scores: list[EvalScore], least: float) -> int:
    below = [each for each in scores if each.score is not None and each.score < least]
    for each in below:
        passed = f"{each.passed:,} of {each.cases:,}"
        output.error(
            f"{each.recipe} on {each.target} passed {passed}, which is below --min {least:g}"
        )
    return FAILURES_FOUND if below else 0
