"""The dry run of a batch or of one input, and what it finds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from relaycli.core.advice import worded
from relaycli.core.errors import BlankRowError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.pricing import Bill
from relaycli.runs.batch.batch import ask_settings
from relaycli.runs.batch.inputs import RowSource
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.batch.plan import RowPlan
from relaycli.runs.budget import Budget
from relaycli.runs.dry_run import DryRun
from relaycli.runs.single import SingleRun
from relaycli.runs.tasks.steps.task import StepsTask
from relaycli.runs.tasks.task import BoundRow, Task
from relaycli.runs.trace import Tally

Show = Callable[[JsonObject], object]


class Forecast(NamedTuple):
    """What a run would do."""

    rows: int
    cached: int
    """How many rows have their answer already."""
    bill: Bill
    """The tokens and dollars of the calls that are known ahead and not cached."""
    is_complete: bool
    """False if there will be calls that cannot be known ahead."""
    warnings: list[str]
    tallies: list[Tally]
    requests: Sequence[JsonObject] = ()
    """For each row, what the command prints."""


class Forecasting(HoldsResources):
    """Reads and checks a batch's rows when it is made, and then describes them."""

    def __init__(
        self,
        task: Task[Any],
        source: RowSource,
        options: BatchOptions,
        cassette: CassetteChoice,
        *,
        asks_each: bool = False,
    ) -> None:
        options = options | {"html": None}
        if not (options.get("only_failed") or options.get("where") or options.get("explode")):
            options = options | {"output": None}
        provider_batch = bool(options.get("provider_batch"))
        task.require_support(Budget(), provider_batch=provider_batch)
        with self._opening():
            self._plan = self._resources.enter_context(RowPlan(task, source, options))
            settings = ask_settings(self._plan, options, asks_each=asks_each)
        self._dry = DryRun(task, settings, cassette.for_preview(), provider_batch=provider_batch)

    async def run(self, show: Show) -> Forecast:
        """Pass each row's requests to `show`."""
        dry = self._dry
        async with dry.opened():
            for row in self._plan.bound_rows():
                show({"row": row.number, **await self._describe(row)})
        forecast = _forecast(dry, self._plan.count)
        hint = self._plan.packing_hint() if forecast.cached < forecast.rows else ""
        return forecast._replace(warnings=[*forecast.warnings, hint]) if hint else forecast

    async def _describe(self, row: BoundRow) -> JsonObject:
        if isinstance(row.input, BlankRowError):
            return {"skipped": True}
        if isinstance(row.input, UsageError):
            message = worded(row.input.message, self._dry.task.setting.front_end.wording)
            return {"error": {"code": "INVALID_REQUEST", "message": message}}
        return await self._dry.describe(row)


async def forecast_one(single: SingleRun, cassette: CassetteChoice, show: Show) -> Forecast:
    """Pass the requests of one input to `show`."""
    dry = DryRun(single.task, single.settings, cassette.for_preview())
    async with dry.opened():
        show(await dry.describe(single.row))
    return _forecast(dry, 1)


def _forecast(dry: DryRun, rows: int) -> Forecast:
    steps, later = [], []
    if isinstance(dry.task, StepsTask):
        steps, later = dry.task.steps, list(dry.task.later)
    tallies = list(dry.tallies({step.name: task.jobs for step, task in steps}))
    tallies += [Tally(f"{name}: not known ahead, since it runs on groups") for name in later]
    is_complete = dry.is_complete and not later
    return Forecast(rows, dry.cached, dry.bill(), is_complete, list(dry.findings()), tallies)
