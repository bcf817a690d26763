"""The task of a recipe's steps, or of those between two groupings."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from relaycli.config.recipes import RecipeSettings
from relaycli.config.steps import Stage, Step
from relaycli.core.advice import advised
from relaycli.core.errors import DeferredError, ModelInvocationError, UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult, joined_result
from relaycli.runs.ask import Ask
from relaycli.runs.budget import Budget
from relaycli.runs.checks.verdicts import Statement
from relaycli.runs.occurrences import Occurrences
from relaycli.runs.tasks.steps.values import bind_step, needed_names, require_fields
from relaycli.runs.tasks.task import RowValues, Setting, Task, Variables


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
        super().__init__(job)
        self.stage, self.steps = stage, list(zip(stage.steps, tasks, strict=True))
        self.jobs = [each for task in tasks for each in task.jobs]
        self.later = later
        self._recipe, self._takes_groups = job.recipe, takes_groups
        self._reached: Counter[str] = Counter()
        self._work = {step.name: _work_of(step) for step in stage.steps}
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
        super().require_support(budget, provider_batch=provider_batch)

    def needed_variables(self) -> set[str]:
        if self._takes_groups:  # An empty key makes a group of its own.
            return set()
        earlier, needed = set[str](), set[str]()
        for step, _ in self.steps:
            if not step.when:
                needed |= needed_names(step) - earlier
            earlier.add(step.name)
        if self.stage.grouping and not self.stage.grouping.when:
            needed |= needed_names(self.stage.grouping) - earlier
        return needed & set(self.variables.required)

    async def start(self, resources: AsyncExitStack) -> None:
        for _, task in self.steps:
            await task.start(resources)

    def bind(self, values: JsonObject, *files: FilePart) -> RowValues:
        values = self._recipe.values_for(values, files)
        files = (*self._recipe.attachments, *files)
        if self._takes_groups:
            for column, cell in list(values.items()):
                *path, last = column.split(".")  # So that a template finds a key as `kind.label`.
                holder = values
                for name in path:
                    holder = holder.setdefault(name, {})
                holder[last] = cell
        used = {name: values.get(name) for name in sorted(self.variables.used)}
        return RowValues((json_text(used), files), values, files)

    def number_steps(self, given: RowValues, seen: Occurrences) -> dict[str, int]:
        """Steps are equal if they do the same with the same cells, or with equal steps' answers."""
        keys: dict[str, int] = {}
        numbers = {}
        for name, (work, used) in self._work.items():
            read = [keys[each] if each in keys else given.values.get(each) for each in used]
            keys[name] = hash((work, json_text(read), given.files))
            numbers[name] = seen.note(keys[name])
        return numbers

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

    async def run(self, given: RowValues, ask: Ask) -> SendResult:
        values = dict(given.values)
        results: dict[str, SendResult | None] = {}
        deferred: list[str] = []
        for step, task in self.steps:
            if awaits := [name for name in deferred if name in step.used]:
                ask.postpone(step.name, awaits)
                deferred.append(step.name)
                continue
            run_step = partial(_run_step, step, task, values, given.files, [*results, *deferred])
            try:
                result = await ask.step(step.name, run_step)
            except DeferredError:
                deferred.append(step.name)  # The steps that do not need it can be asked meanwhile.
                continue
            except ModelInvocationError as error:
                if deferred:  # An earlier step may yet fail, and so end the row before this one.
                    break
                raise _failure_of(step, error, results, values) from None
            results[step.name] = result
            values[step.name] = _value_of(task, result)
            self._show_progress(step, ask)
        if deferred:
            raise DeferredError
        output = {name: values[name] for name in results}
        whole = joined_result([*filter(None, results.values())], json_text(output), output)
        if not self.stage.grouping:
            return whole
        own = {each.name: getattr(whole, each.name) for each in fields(whole)}
        return StepsResult(**own, values=values, has_files=bool(given.files))

    def _show_progress(self, done: Step, ask: Ask) -> None:
        self._reached[done.name] += 1
        if len(self.steps) > 1:
            counts = (f"{step.name} {self._reached[step.name]:,}" for step, _ in self.steps)
            ask.asker.show_progress(", ".join(counts))


def _work_of(step: Step) -> tuple[str, list[str]]:
    """Return what a step does, whatever its name and condition, and the names that it reads."""
    recipe = [getattr(step.settings, name) for name in RecipeSettings.model_fields]
    work = repr((recipe, step.vars, step.profile))
    return work, sorted(step._replace(when=None).used)


async def _run_step(
    step: Step,
    task: Task[Any],
    values: JsonObject,
    files: Sequence[FilePart],
    earlier: Sequence[str],
    ask: Ask,
) -> SendResult | None:
    nulls = [name for name in earlier if name in values and values[name] is None]
    try:
        given = bind_step(step, task, values, files, earlier, nulls)
    except UsageError as error:
        raise ModelInvocationError("INVALID_REQUEST", error.message) from None
    if given is None:
        return None
    return await task.run(given, ask)


def _value_of(task: Task[Any], result: SendResult | None) -> object:
    if result is None:
        return None
    return result.text if task.json_schema is None else result.output_json


def _failure_of(
    step: Step,
    error: ModelInvocationError,
    earlier: Mapping[str, SendResult | None],
    values: JsonObject,
) -> ModelInvocationError:
    """Return the row's error, which keeps what the earlier steps have found and paid."""
    failure = copy(error)  # Several rows may be given the same one.
    replies = [reply for result in earlier.values() if result for reply in result.replies]
    failure.replies = [*replies, *error.replies]
    failure.values_so_far = values
    output = {name: values[name] for name in earlier}
    if error.partial_output is not None:
        output[step.name] = error.partial_output
    failure.partial_output = output or None
    if error.code != "ABORTED":
        failure.message = advised(f"Step '{step.name}': ", error.message)
    return failure
