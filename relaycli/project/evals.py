"""The tasks of an eval: each recipe on each model, and the judges that their checks name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

from relaycli.config.discovery import default_target
from relaycli.config.recipes import RecipeSettings
from relaycli.config.templates import INPUT_ALONE
from relaycli.core.errors import UsageError, require_counts
from relaycli.engine.job import BoundRecipe, Job
from relaycli.engine.session_options import SessionOptions
from relaycli.evals.evaluation import Contestant, Evaluation
from relaycli.evals.judge import Judge
from relaycli.models.backends.registry import DEMO_TARGET
from relaycli.project.keywords import RunOptions
from relaycli.project.sources import RecipeLike
from relaycli.project.tasks import task_for
from relaycli.runs.batch.inputs import RowSource
from relaycli.runs.batch.options import RowOptions
from relaycli.runs.checks.verdicts import VERDICT_SCHEMA
from relaycli.runs.run import Run


class _Project(Protocol):
    """The part of `Project` that is used here. Importing it would make a cycle."""

    def prepare(
        self,
        recipe: RecipeLike,
        text: str | None,
        options: RunOptions,
        *,
        has_rows: bool,
        jobs: int | None,
        dry_run: bool,
    ) -> Job: ...
    def choose_target(self, *named: str | None, is_live: bool) -> str: ...
    def session_options(self, target: str) -> SessionOptions: ...
    def require_trust(self, *, runs_code: bool) -> None: ...


def prepare_eval(
    project: _Project,
    run: Run,
    recipes: Sequence[RecipeLike],
    cases: RowSource,
    options: RunOptions,
    row_options: RowOptions,
    *,
    models: Sequence[str],
    expect: Sequence[str],
    repeat: int,
    dry_run: bool = False,
) -> Evaluation:
    """Resolve and check all that an eval names. Nothing is sent."""
    if not recipes:
        raise UsageError("An eval needs a recipe")
    jobs = row_options.get("jobs")
    require_counts(repeat=repeat)
    if repeat > 1 and row_options.get("unique"):
        raise UsageError("Repeats of a case are equal rows, so they cannot also be unique")
    prepared = [
        project.prepare(
            recipe, None, options | {"model": model}, has_rows=True, jobs=jobs, dry_run=dry_run
        )
        for index, recipe in enumerate(recipes)
        if recipe not in recipes[:index]
        for model in dict.fromkeys(models) or [options.get("model")]
    ]
    if any(check.python for job in prepared for check in job.recipe.settings.checks):
        project.require_trust(runs_code=True)
    first = prepared[0]

    @cache
    def default() -> str:
        """One judge for all, or a model would be judging itself and no two scores would compare."""
        configured = default_target(first.config, first.front_end.environment)
        # Steps and programs have the demo model as a stand-in, and it judges only if named.
        own = None if first.options.profile == DEMO_TARGET else first.options.profile
        named = models[0] if models else options.get("model") or first.recipe.settings.profile
        is_live = not dry_run and first.cassette.mode != "replay"
        return project.choose_target(configured, own, named, is_live=is_live)

    @cache
    def judge(target: str) -> Judge:
        base_job = next((job for job in prepared if job.options.profile == target), first)
        own = replace(
            project.session_options(target), schema=VERDICT_SCHEMA, cancel=base_job.options.cancel
        )
        recipe = BoundRecipe("judge", RecipeSettings(prompt=INPUT_ALONE), {})
        return Judge(base_job._replace(recipe=recipe, options=own, tools=(), earlier_turns=()))

    entries = [
        Contestant(
            task_for(job, jobs),
            {c.name: judge(c.profile or default()) for c in job.recipe.settings.checks if c.judge},
        )
        for job in prepared
    ]
    return Evaluation(run, entries, cases, row_options, expect=expect, repeat=repeat)
