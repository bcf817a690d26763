"""The task of a recipe with `validate`. Its message to the model is part of recorded digests."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from relaycli.config import jinja, templates
from relaycli.config.recipes import OF_THE_ANSWER, CheckSettings
from relaycli.core.errors import (
    DeferredError,
    IncompleteAnswerError,
    ModelInvocationError,
    UsageError,
    suggest,
)
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult, add_replies, joined_result
from relaycli.runs.ask import Ask
from relaycli.runs.budget import Budget
from relaycli.runs.checks.running import failed_checks, unfilled_parameters
from relaycli.runs.checks.verdicts import Statement, failure_in, question
from relaycli.runs.tasks.task import RowValues, Task

_OBJECTION = (
    "That answer failed these checks:\n{failures}\nRead the input again, and answer again, "
    "corrected. Keep to what the input says, even if a check then fails."
)


class ValidatedTask(Task[RowValues]):
    """Checks another task's answers, and has it correct one that fails, once.

    `judges` has a job for each check that needs one. Raises `UsageError`.
    """

    def __init__(self, task: Task[Any], judges: Mapping[str, Job]) -> None:
        super().__init__(task.job)
        self._task, self._judges = task, judges
        self._validations = task.job.recipe.settings.validations
        self.jobs = [*task.jobs, *judges.values()]
        self.target, self.concurrency = task.target, task.concurrency
        self.json_schema = task.json_schema
        places = {
            name: f"the check '{check.name}'"
            for check in self._validations
            for name in check.variables - task.job.recipe.settings.prompt_variables
        }
        self.variables = task.variables._replace(places=places)
        for check in self._validations:
            try:
                self._require_usable(check)
            except ValueError as error:
                raise UsageError(f"The check '{check.name}' of '{self.name}': {error}") from None

    def bind(self, values: JsonObject, *files: FilePart) -> RowValues:
        return RowValues(self._task.bind(values, *files), values, files)

    async def run(self, given: RowValues, ask: Ask) -> SendResult:
        turns: list[SendResult] = []
        try:
            return await self._validated(given, ask, turns)
        except DeferredError:
            raise
        except ModelInvocationError as error:
            add_replies(error, turns)
            if turns and error.partial_output is None:
                error.partial_output = self._output_of(turns[0])
            raise

    async def _validated(self, given: RowValues, ask: Ask, turns: list[SendResult]) -> SendResult:
        result = await self._task.run(given.key, ask)
        if result.shortfall:
            return result
        failures = await self._failures(given, ask, result, turns)
        if failures:
            objection = _OBJECTION.format(failures="\n".join(f"- {each}" for each in failures))
            corrected = await self._task.correct(given.key, ask, result, objection)
            if corrected:
                corrected.raise_for_shortfall()
                result = corrected
                failures = await self._failures(given, ask, result, turns)
        if failures:
            error = IncompleteAnswerError(f"The answer failed validation: {'; '.join(failures)}")
            error.partial_output = self._output_of(result)
            raise error
        whole = joined_result(turns, result.text, result.output)
        return replace(whole, messages=result.messages)

    async def _failures(
        self, given: RowValues, ask: Ask, result: SendResult, turns: list[SendResult]
    ) -> list[str]:
        """Check a result. It is added to `turns`, with those of its judges."""
        turns.append(result)
        values = self.job.recipe.values_for(given.values, given.files) | {"row": given.values}
        failures = await failed_checks(self._validations, values, result, self._output_of(result))
        for check in self._validations:
            if check.judge and not failures:  # No judge is paid for an answer that has failed.
                reason = await self._judgement(check, given, values, ask, turns, result)
                if reason:
                    failures[check.name] = reason
        return [f"{name}: {reason}" for name, reason in failures.items()]

    async def _judgement(
        self,
        check: CheckSettings,
        given: RowValues,
        values: JsonObject,
        ask: Ask,
        turns: list[SendResult],
        result: SendResult,
    ) -> str | None:
        try:
            rubric = templates.render(check.judge or "", values)
        except UsageError as error:
            raise ModelInvocationError("INVALID_REQUEST", error.message) from None
        asked = question(rubric, self.statement(given), result.text)
        verdict = await ask(ask.model(self._judges[check.name]).job, asked)
        turns.append(verdict)
        if verdict.shortfall:
            cause = verdict.shortfall.message
            raise IncompleteAnswerError(f"The judge of '{check.name}' gave no verdict: {cause}")
        return failure_in(verdict.output, asked)

    def _output_of(self, result: SendResult) -> object:
        return result.text if self.json_schema is None else result.output_json

    def _require_usable(self, check: CheckSettings) -> None:
        """Raise for a check that every answer would fail, and be paid for twice."""
        if check.judge:
            for name in sorted(check.variables & OF_THE_ANSWER):
                raise ValueError(f"a rubric cannot use '{name}'. The judge is shown the answer")
        elif check.python:
            usable = sorted({*self.variables.used, *self.variables.defaults, *OF_THE_ANSWER, "row"})
            for name in unfilled_parameters(check, usable):
                raise ValueError(f"there is no variable '{name}'. Any cell is in 'row'")
        elif check.that:
            known = Shape(self.json_schema or {}).properties
            for name, field in sorted(jinja.fields_read(templates.condition(check.that))):
                if name == "output" and known and field not in known:
                    raise ValueError(f"the answer has no field '{field}'. {suggest(field, known)}")

    # All else is the inner task's.

    async def start(self, resources: AsyncExitStack) -> None:
        await self._task.start(resources)

    def statement(self, given: RowValues) -> Statement:
        return self._task.statement(given.key)

    def table_schema(self, inputs: Iterable[RowValues]) -> JsonSchema | None:
        return self._task.table_schema(given.key for given in inputs)

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        self._task.require_support(budget, provider_batch=provider_batch)
        super().require_support(budget, provider_batch=provider_batch)
