"""The task of a recipe's steps, or of those between two groupings."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import Any

from relaycli.config.steps import Stage, Step
from relaycli.core.advice import Advice, advised
from relaycli.core.digest import canonical_json
from relaycli.core.errors import DeferredError, ModelInvocationError, UsageError
from relaycli.core.events import Progress
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult, joined_result
from relaycli.runs.budget import Budget
from relaycli.runs.map import Map
from relaycli.runs.tasks.steps.preview import StepsPreview
from relaycli.runs.tasks.steps.values import bind_step, require_fields
from relaycli.runs.tasks.task import OpenTask, RowValues, Setting, Statement, Tally, Task, Variables


@dataclass(frozen=True, slots=True, kw_only=True)
class StepsResult(SendResult):
    """The result of a row's steps. `values` has the row's and the steps', for a grouping."""

    values: JsonObject = field(repr=False)
    has_files: bool = False


class StepsTask(Task[RowValues]):
    """Takes each row through a stage's steps, each of which is a task.

    `later` names the steps of the stages that follow. Raises `UsageError`.
    """

    def __init__(
        self,
        job: Job,
        stage: Stage,
        tasks: Sequence[Task[Any]],
        jobs: int | None,
        later: Sequence[str] = (),
        *,
        takes_groups: bool = False,
    ) -> None:
        self.stage, self.steps = stage, list(zip(stage.steps, tasks, strict=True))
        self._recipe, self._later, self._takes_groups = job.recipe, later, takes_groups
        self.name, self.checks = job.recipe.name, job.recipe.settings.checks
        limits = {task.target: task.concurrency for task in tasks}
        self.target, self.concurrency = ", ".join(limits), jobs or sum(limits.values()) or 1
        files = [*job.files, *(file for task in tasks for file in task.setting.files)]
        self.setting = Setting(job.cassette, job.front_end, job.reader, files)
        self.variables = self._variables()
        schemas: dict[str, JsonSchema | None] = {}
        for step, task in self.steps:
            require_fields(step._replace(group_by=()), schemas)
            schemas[step.name] = task.json_schema
        if stage.grouping:
            require_fields(stage.grouping, schemas)
        members = {name: Shape(own or {"type": "string"}).root for name, own in schemas.items()}
        self.json_schema = {"type": "object", "properties": members}

    def _variables(self) -> Variables:
        recipe, reading = self._recipe, list(self.stage.row_variables())
        given = {**recipe.settings.vars, **recipe.variables}
        has_input = {"input"} if recipe.leading_input or recipe.attachments else set()
        places = {
            name: f"the step '{step.name}'" + (step.place and f" at {step.place}")
            for step, _, required in reversed(reading)
            for name in required - given.keys() - has_input
        }
        defaults = {n: v for _, task in self.steps for n, v in task.variables.defaults.items()}
        defaults = {name: value for name, value in defaults.items() if name not in places}
        used = frozenset(name for _, names, _ in reading for name in names)
        return Variables(used, sorted(places), defaults | given, places)

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        for _, task in self.steps:
            task.require_support(budget, provider_batch=provider_batch)
            if provider_batch and task.target != self.target:
                raise UsageError(advised(Advice.PROVIDER_BATCH, " takes one model for all steps"))

    def bind(self, values: JsonObject, *files: FilePart) -> RowValues:
        files = (*self._recipe.attachments, *files)
        values = self._recipe.values_for(values, has_files=bool(files))
        if self._takes_groups:
            for column, cell in list(values.items()):
                *path, last = column.split(".")  # So that a template finds a key as `kind.label`.
                holder = values
                for name in path:
                    holder = holder.setdefault(name, {})
                holder[last] = cell
        used = {name: values.get(name) for name in self.variables.used}
        return RowValues((canonical_json(used), files), values, files)

    def statement(self, given: RowValues) -> Statement:
        said = (f"{name}: {as_text(given.values.get(name))}" for name in self.variables.required)
        return Statement(
            "\n\n".join([self._recipe.settings.description, *said]).strip(), given.files
        )

    def table_schema(self, inputs: Iterable[RowValues]) -> JsonSchema:
        columns: JsonObject = {}
        for step, task in self.steps:
            shape = Shape(task.json_schema or {"type": "string"})
            nested = task.table_schema(())["properties"] if isinstance(task, StepsTask) else None
            members = {f"{step.name}.{n}": p for n, p in (nested or shape.properties).items()}
            columns |= members or {step.name: shape.root}
        return {"type": "object", "properties": columns}

    @asynccontextmanager
    async def open(
        self, rows: Map, source: Path | None, *, keeps_shortfalls: bool
    ) -> AsyncIterator["_OpenStepsTask"]:
        async with AsyncExitStack() as stack:
            opened = []
            for step, task in self.steps:
                opening = task.open(rows, None, keeps_shortfalls=keeps_shortfalls)
                opened.append(_OpenStep(step, task, await stack.enter_async_context(opening)))
            yield _OpenStepsTask(opened, rows, keeps_values=bool(self.stage.grouping))

    @asynccontextmanager
    async def preview(
        self, source: Path | None, kept_in: CassetteChoice | None, *, provider_batch: bool
    ) -> AsyncIterator[StepsPreview]:
        async with AsyncExitStack() as stack:
            previews = []
            for step, task in self.steps:
                opening = task.preview(None, kept_in, provider_batch=provider_batch)
                previews.append((step, task, await stack.enter_async_context(opening)))
            yield StepsPreview(previews, self._later)


@dataclass
class _OpenStep:
    step: Step
    task: Task[Any]
    opened: OpenTask[Any]
    reached: int = 0
    """How many rows are through it, whatever becomes of them later."""
    counts: Counter[str] = field(default_factory=Counter)
    bill: Bill = field(default_factory=Bill)

    def note(self, outcome: SendResult | ModelInvocationError | None) -> None:
        if outcome is None:
            self.counts["skipped"] += 1
            return
        self.bill.add_bill(Bill.of(reply for reply in outcome.replies if not reply.replayed))
        if isinstance(outcome, SendResult):
            self.counts.update(answered=1, cached=outcome.replayed)
        else:
            self.counts["failed"] += outcome.code != "ABORTED"

    def tally(self) -> Tally:
        counts = self.counts
        cached = f" ({counts['cached']:,} cached)" if counts["cached"] else ""
        said = [f"{counts['answered']:,} answered{cached}"]
        said += [f"{counts[kind]:,} {kind}" for kind in ("skipped", "failed") if counts[kind]]
        return Tally(f"{self.step.name}: {', '.join(said)}", self.bill)


class _OpenStepsTask(OpenTask[RowValues]):
    def __init__(self, steps: Sequence[_OpenStep], rows: Map, *, keeps_values: bool) -> None:
        self._steps, self._map, self._keeps_values = steps, rows, keeps_values

    def prepare(self, rows: Callable[[], Iterable[tuple[RowValues, int]]], *, fresh: bool) -> None:
        self.expect_inputs(len(list(islice(rows(), 2))), fresh=fresh)

    def expect_inputs(self, count: int, *, fresh: bool) -> None:
        for each in self._steps:
            each.opened.expect_inputs(count, fresh=fresh)

    def warnings(self, rows: Iterable[tuple[RowValues, int]]) -> Iterator[str]:
        return iter(dict.fromkeys(w for each in self._steps for w in each.opened.warnings(())))

    def summary(self) -> Iterator[Tally]:
        return (each.tally() for each in self._steps)

    async def run(self, given: RowValues, occurrence: int, stop: CancelToken) -> SendResult:
        values = dict(given.values)
        outcomes: dict[str, SendResult | None] = {}
        for each in self._steps:
            name = each.step.name
            try:
                result = await self._run_step(each, given, values, outcomes, occurrence, stop)
            except DeferredError:
                raise
            except ModelInvocationError as error:
                self._note([*outcomes.values(), error])
                error = copy(error)  # Several rows may be given the same one.
                earlier = (r for result in outcomes.values() if result for r in result.replies)
                error.replies, error.values_so_far = [*earlier, *error.replies], values
                if error.code != "ABORTED":
                    error.message = advised(f"Step '{name}': ", error.message)
                raise error from None
            outcomes[name] = result
            is_text = each.task.json_schema is None
            values[name] = result and (result.text if is_text else result.output_json)
            self._show_progress(each)
        self._note(outcomes.values())
        output = {name: values[name] for name in outcomes}
        whole = joined_result([*filter(None, outcomes.values())], json_text(output), output)
        if not self._keeps_values:
            return whole
        own = {each.name: getattr(whole, each.name) for each in fields(whole)}
        return StepsResult(**own, values=values, has_files=bool(given.files))

    @staticmethod
    async def _run_step(
        each: _OpenStep,
        given: RowValues,
        values: JsonObject,
        earlier: Mapping[str, object],
        occurrence: int,
        stop: CancelToken,
    ) -> SendResult | None:
        try:
            nulls = [name for name in earlier if values[name] is None]
            own = bind_step(each.step, each.task, values, given.files, earlier, nulls)
        except UsageError as error:
            raise ModelInvocationError("INVALID_REQUEST", error.message) from None
        return None if own is None else await each.opened.run(own, occurrence, stop)

    def _note(self, outcomes: Iterable[SendResult | ModelInvocationError | None]) -> None:
        if not self._map.is_looking_ahead:
            for each, outcome in zip(self._steps, outcomes, strict=False):
                each.note(outcome)

    def _show_progress(self, done: _OpenStep) -> None:
        done.reached += 1
        if len(self._steps) > 1 and not self._map.runs_items_again:
            counts = (f"{each.step.name} {each.reached:,}" for each in self._steps)
            self._map.events.emit(Progress(", ".join(counts)))
