"""The batch of a recipe whose steps make groups: a batch for each stage, one after another."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import cast

from relaycli.config.steps import COUNT
from relaycli.core.errors import UsageError
from relaycli.files.tables.spooled import Rows
from relaycli.runs.batch.batch import Batch, RunBatch, run_quietly
from relaycli.runs.batch.groups import Groups
from relaycli.runs.batch.inputs import RowSource, path_of
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.batch.plan import destination_for, inputs_of
from relaycli.runs.run import Run
from relaycli.runs.tasks.steps.task import StepsTask

_FOR_THE_LAST_STAGE = ("output", "keep", "explode", "only_failed", "html")
_FOR_EVERY_STAGE = ("fresh", "provider_batch", "pack")


def first_stage_options(options: BatchOptions) -> BatchOptions:
    """Return the options that say how the rows are read, and not how results are written."""
    return cast("BatchOptions", {n: v for n, v in options.items() if n not in _FOR_THE_LAST_STAGE})


def grouped_batch(
    run: Run,
    stages: Sequence[StepsTask],
    source: RowSource,
    options: BatchOptions,
    run_stage: RunBatch = run_quietly,
) -> Batch:
    """Return the batch of the last groups. Entering it has `run_stage` run the stages before."""
    if options.get("only_failed"):
        raise UsageError("Groups cannot be redone alone. A whole run pays only for what failed")
    for stage in stages:
        stage.require_support(run.budget, provider_batch=bool(options.get("provider_batch")))
    grouping, setting = stages[-2].stage.grouping, stages[0].setting
    assert grouping
    keys = [*(grouping.group_by or ()), COUNT]
    shared = cast("BatchOptions", {name: options.get(name) for name in _FOR_EVERY_STAGE})
    own = {name: options.get(name) for name in _FOR_THE_LAST_STAGE}
    own["keep"] = own["keep"] or keys
    for path in filter(None, [options.get("output"), options.get("html")]):
        read = [*inputs_of(setting, path_of(source)), setting.cassette.path]
        destination_for(Path(path), path_of(source), read).draft.close()

    async def make_groups(last: Batch) -> Rows:
        for before, stage in pairwise(stages):
            groups = last.resources.enter_context(Groups(before.stage))
            await last.earlier[-1].complete("before grouping", groups.take, run_stage)
            last.bill.add_bill(last.earlier[-1].bill)
            rows = Rows(groups.rows())
            if stage is not stages[-1]:
                last.earlier.append(Batch(run, stage, rows, shared))
        return rows

    # A made-up group shows any mistake in these options before a call is paid for.
    example = Rows([dict.fromkeys([*keys, "input"], "?")])
    batch = Batch(run, stages[-1], example, cast("BatchOptions", shared | own))
    batch.plan.close()
    batch.unit, batch.make_rows = "group", make_groups
    batch.earlier.append(Batch(run, stages[0], source, first_stage_options(options)))
    return batch
