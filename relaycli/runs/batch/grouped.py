"""The batch of a recipe whose steps make groups: a batch for each stage, one after another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self, cast

from relaycli.config.steps import COUNT
from relaycli.core.errors import UsageError
from relaycli.files.tables.spooled import Rows
from relaycli.runs.batch.batch import Batch, RunBatch, run_quietly
from relaycli.runs.batch.groups import Groups
from relaycli.runs.batch.inputs import RowSource, path_of
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.batch.plan import Plan, destination_for, inputs_of, output_path
from relaycli.runs.run import Run
from relaycli.runs.tasks.steps.task import StepsTask

_FOR_THE_LAST_STAGE = ("output", "keep", "explode", "only_failed")
_FOR_EVERY_STAGE = ("fresh", "provider_batch")


def first_stage_options(options: BatchOptions) -> BatchOptions:
    """Return the options that say how the rows are read, and not how results are written."""
    return cast("BatchOptions", {n: v for n, v in options.items() if n not in _FOR_THE_LAST_STAGE})


class GroupedBatch(Batch):
    """Its outcomes are the last groups'. Entering it has `run_stage` run the stages before."""

    unit = "group"

    def __init__(
        self,
        run: Run,
        stages: Sequence[StepsTask],
        source: RowSource,
        options: BatchOptions,
        run_stage: RunBatch = run_quietly,
    ) -> None:
        if options.get("only_failed"):
            raise UsageError("Groups cannot be redone alone. A whole run pays only for what failed")
        for stage in stages:
            stage.require_support(run.budget, provider_batch=bool(options.get("provider_batch")))
        self._stages, self._run_stage = stages, run_stage
        grouping, setting = stages[-2].stage.grouping, stages[0].setting
        assert grouping
        self._shared = cast("BatchOptions", {name: options.get(name) for name in _FOR_EVERY_STAGE})
        own = {name: options.get(name) for name in _FOR_THE_LAST_STAGE}
        own["keep"] = own["keep"] or [*grouping.group_by, COUNT]
        if path := output_path(options):
            read = [*inputs_of(setting, path_of(source)), setting.cassette.path]
            destination_for(path, path_of(source), read).draft.close()
        # A made-up group shows any mistake in these options before a call is paid for.
        example = Rows([dict.fromkeys([*grouping.group_by, COUNT, "input"], "")])
        super().__init__(run, stages[-1], example, cast("BatchOptions", self._shared | own))
        self.plan.close()
        self._earlier = [Batch(run, stages[0], source, first_stage_options(options))]

    @property
    def is_faultless(self) -> bool:
        return super().is_faultless and all(batch.is_faultless for batch in self._earlier)

    async def __aenter__(self) -> Self:
        async with self._resources as resources:
            resources.enter_context(self.run)
            for before, stage in pairwise(self._stages):
                groups = resources.enter_context(Groups(before.stage))
                await self._earlier[-1].complete("before grouping", groups.take, self._run_stage)
                rows = Rows(groups.rows())
                if stage is not self._stages[-1]:
                    self._earlier.append(Batch(self.run, stage, rows, self._shared))
            self.plan = resources.enter_context(Plan(stage, rows, self.options))
            for batch in self._earlier:
                self.bill.add_bill(batch.bill)
            self._resources = resources.pop_all()
        return await super().__aenter__()
