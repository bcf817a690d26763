"""Building the batch for a prepared recipe, or its dry run."""

from typing import Any

from relaycli.engine.job import Job
from relaycli.project.tasks import stages_of, task_for
from relaycli.runs.agreement.share import share_for
from relaycli.runs.batch.batch import Batch, RunBatch, run_quietly
from relaycli.runs.batch.inputs import RowSource
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import Task


def batch_for(
    run: Run, job: Job, source: RowSource, options: BatchOptions, run_stage: RunBatch = run_quietly
) -> Batch:
    """Set up a job's batch. `run_stage` runs the stages before a group."""
    if options.get("agreement") is not None:
        share = share_for(job, options)  # Before the import, which needs an extra.
        from relaycli.runs.agreement.batch import agreeing_batch

        return agreeing_batch(run, job, source, options, share)
    if not job.recipe.settings.steps:
        return Batch(run, task_for(job, options.get("jobs")), source, options)
    from relaycli.runs.batch.grouped import grouped_batch

    stages = stages_of(job, options.get("jobs"))
    if len(stages) > 1:
        return grouped_batch(run, stages, source, options, run_stage)
    return Batch(run, stages[0], source, options)


def first_stage(job: Job, options: BatchOptions) -> tuple[Task[Any], BatchOptions]:
    """Return the task that gets a batch's own rows, and the options that are for it."""
    if options.get("agreement") is not None:
        share_for(job, options)
    if not job.recipe.settings.steps:
        return task_for(job), options
    from relaycli.runs.batch.grouped import first_stage_options

    first, *later = stages_of(job, None)
    return first, first_stage_options(options) if later else options
