"""A run of one input that takes more than a turn. It is a batch of one row, cache and all."""

from typing import Any

from relaycli.core.advice import worded
from relaycli.core.errors import BudgetError, ModelInvocationError, RequestCancelledError
from relaycli.core.events import Answered, Asked
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import CancelToken
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult
from relaycli.files.documents.illustrated import files_of
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import Tally, Task

_MOST_CHARACTERS_OF_A_REMARK = 2000


def as_row(job: Job, piped: str | FilePart = "") -> tuple[Job, JsonObject, list[FilePart]]:
    """Take a single run's input out of its job. Raises `UsageError` if it has none.

    What was typed beside a file or a pipe stays in the job, so that it goes with every part.
    """
    recipe = job.recipe
    texts, files = list(recipe.leading_input), list(recipe.attachments)
    if isinstance(piped, FilePart):
        files.append(piped)
    elif piped.strip():
        texts.append(piped)
        files += files_of(piped)
    else:
        recipe.require_input()
    typed = texts[: recipe.typed]
    is_remark = (files or texts != typed) and len("".join(typed)) < _MOST_CHARACTERS_OF_A_REMARK
    kept = typed if is_remark else []
    job = job._replace(recipe=recipe._replace(leading_input=kept, attachments=()))
    return job, {"input": "\n\n".join(texts[len(kept) :])} if texts[len(kept) :] else {}, files


class SingleRow:
    """Answers one row within a run. Raises `UsageError` when it is made."""

    def __init__(
        self, run: Run, task: Task[Any], values: JsonObject, files: list[FilePart]
    ) -> None:
        task.require_support(run.budget, provider_batch=False)
        self.run, self.task = run, task
        self.input = task.bind(values, *files)
        self.summary: list[Tally] = []
        self._asked = values.get("input") or task.statement(self.input).text

    async def answer(self, *, fresh: bool = False) -> SendResult:
        """Return a complete, valid result, or raise `ModelInvocationError`."""
        run, rows = self.run, self.run.map(self.task.concurrency, self.task.name)
        run.events.emit(Asked(self._asked))
        async with self.task.open(rows, None, keeps_shortfalls=False) as opened:

            async def call(given: object, stop: CancelToken) -> SendResult:
                return await opened.run(given, 0, stop)

            opened.prepare(lambda: [(self.input, 0)], fresh=fresh)
            for warning in opened.warnings([(self.input, 0)]):
                run.events.notice(worded(warning, self.task.setting.front_end.wording))
            async with rows.running():
                outcomes = [outcome async for _, outcome in rows.results([self.input], call)]
            self.summary = list(opened.summary())
        is_spent = run.budget.is_spent and not (run.cancel and run.cancel.cancelled)
        stopped = BudgetError(run.budget.stop_reason) if is_spent else RequestCancelledError()
        outcome = outcomes[0] if outcomes else rows.fatal_error or stopped
        if isinstance(outcome, ModelInvocationError):
            raise outcome
        run.events.emit(Answered(outcome.text))
        return outcome
