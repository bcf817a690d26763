"""Building the task for a prepared recipe."""

from typing import TYPE_CHECKING, Any

from relaycli.config.recipes import RecipeSettings
from relaycli.config.templates import INPUT_ALONE
from relaycli.core.errors import UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.engine.job import Job
from relaycli.runs.run import Run
from relaycli.runs.single import SingleRun, as_row
from relaycli.runs.tasks.prompt import PromptTask
from relaycli.runs.tasks.task import Task

if TYPE_CHECKING:
    from relaycli.config.steps import Step
    from relaycli.runs.tasks.steps.task import StepsTask


def task_for(job: Job, jobs: int | None = None) -> Task[Any]:
    """Make the task that gives one result for each row. Raises `UsageError`."""
    task = _unvalidated_task(job, jobs)
    checks = job.recipe.settings.validations
    if not checks:
        return task
    from relaycli.runs.tasks.validated import ValidatedTask

    return ValidatedTask(task, {c.name: _judge(job, c.profile) for c in checks if c.judge})


def _unvalidated_task(job: Job, jobs: int | None) -> Task[Any]:
    settings = job.recipe.settings
    if settings.command:
        from relaycli.recorder.programs.task import ProgramTask

        return ProgramTask(job, jobs)
    if settings.steps:
        first, *later = stages_of(job, jobs)
        if later:
            raise UsageError(
                f"'{job.recipe.name}' makes groups, so it runs only as a batch, and has no answer "
                "for one input or case. Put the steps before the group in a recipe of their own."
            )
        return first
    if not (settings.split or settings.quotes):
        return PromptTask(job)
    from relaycli.runs.tasks.split.task import SplitTask

    is_named = settings.split and settings.combine not in ("merge", "join")
    return SplitTask(job, _combiner(job) if is_named else None)


def single_run(
    run: Run, job: Job, piped: str | FilePart = "", jobs: int | None = None, *, fresh: bool = False
) -> SingleRun:
    """Set up the run of one input. `piped` is more input, which follows the job's own."""
    job, values, files = as_row(job, piped)
    return SingleRun(run, task_for(job, jobs), values, files, fresh=fresh)


def stages_of(job: Job, jobs: int | None) -> "list[StepsTask]":
    """Make a task of each stretch of steps between groupings."""
    from relaycli.config.steps import ResolvedSteps, group_columns
    from relaycli.runs.tasks.steps.task import StepsTask

    recipe, found = job.recipe, []
    assert isinstance(recipe.settings, ResolvedSteps)
    stages = recipe.settings.stages
    for at, stage in enumerate(stages):
        if at:  # The run's own input is in the members already.
            job = job._replace(recipe=recipe._replace(leading_input=(), attachments=()))
            known = {*group_columns(stages[at - 1]), *recipe.variables, *recipe.settings.vars}
            for step, _, required in stage.row_variables():
                if lost := min(required - known, default=None):
                    raise step.error(f"a group has no '{lost}'. {suggest(lost, sorted(known))}")
        tasks = [_task_of_step(job, step, jobs) for step in stage.steps]
        later = [step.name for each in stages[at + 1 :] for step in each.steps]
        found.append(StepsTask(job, stage, tasks, jobs, later, takes_groups=at > 0))
    return found


def _task_of_step(job: Job, step: "Step", jobs: int | None) -> Task[Any]:
    own, outer = step.settings, job.recipe.settings
    changes: dict[str, object] = {}
    if not own.command:
        split = outer.split or own.split or ("auto" if step.makes_groups else None)
        changes = {"profile": own.profile or outer.profile, "split": split}
    try:
        return task_for(
            job.prepare_other(step.name, own.model_copy(update=changes), step.profile), jobs
        )
    except UsageError as error:
        raise step.error(error.message) from None


def _judge(job: Job, profile: str | None) -> Job:
    """Prepare the model that judges a job's answers, which is its own unless another is named."""
    from relaycli.runs.checks.verdicts import VERDICT_SCHEMA

    own = {"prompt": INPUT_ALONE, "schema": VERDICT_SCHEMA, "profile": job.options.profile}
    return job.prepare_other("judge", RecipeSettings.model_validate(own), profile)


def _combiner(job: Job) -> Job:
    name, recipes = job.recipe.settings.combine, job.config.recipes
    if name not in recipes:
        advice = suggest(name, ["merge", "join", *recipes])
        raise UsageError(f"'{job.recipe.name}' has no recipe '{name}' to combine with. {advice}")
    named = recipes[name]
    own = named.model_copy(update={"profile": named.profile or job.options.profile})
    if named.steps or named.command:
        raise UsageError(f"'{name}' is to combine answers, which takes a recipe with one prompt")
    if named.validations:
        raise UsageError(f"'{name}' only combines answers. Put 'validate' in '{job.recipe.name}'")
    combiner = job.prepare_other(name, own, None)
    if combiner.recipe.missing != ["input"]:
        raise UsageError(f"'{name}' gets only {{{{ input }}}} when it combines, and must use it")
    return combiner
