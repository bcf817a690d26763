"""A run of one input. It takes the path of a batch's row."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from relaycli.core.advice import worded
from relaycli.core.errors import IncompleteAnswerError
from relaycli.core.events import Answered, Asked
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.remarks import RemarkedText
from relaycli.engine.front_end import PathLike
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult
from relaycli.files.documents.illustrated import files_of
from relaycli.runs.asker import Asker, AskSettings
from relaycli.runs.occurrences import Occurrences
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import BoundRow, Task
from relaycli.runs.trace import Summary, Trace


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
    kept = typed if files or texts != typed else []
    rest = RemarkedText.of("", "\n\n".join(texts[len(kept) :]))
    job = job._replace(recipe=recipe._replace(leading_input=kept, attachments=()))
    return job, {"input": rest} if rest else {}, files


class SingleRun:
    """Answers one row within a run. Raises `UsageError` when it is made."""

    def __init__(
        self, run: Run, task: Task[Any], values: JsonObject, files: list[FilePart], *, fresh: bool
    ) -> None:
        task.require_support(run.budget, provider_batch=False)
        self.run, self.task = run, task
        self.input = task.bind(values, *files)
        with closing(Occurrences()) as seen:
            self.row = BoundRow(1, values, self.input, 0, task.number_steps(self.input, seen))
        self.is_lone_call = task.first_prompt(self.input) is not None
        """Whether it is one turn. That is asked anew each time; more turns are cached."""
        self.settings = AskSettings(caches=not self.is_lone_call, fresh=fresh)
        self.summary = Summary()
        self.html: PathLike | None = None
        """Where to write a web page of the answer."""
        self._files = files
        texts = [*task.job.recipe.leading_input, values.get("input", "")]
        self._asked = "\n\n".join(filter(None, texts)) or task.statement(self.input).text

    async def answer(self, hooks: Mapping[str, Any] | None = None) -> SendResult:
        """Return the result, which may have a shortfall. `hooks` are `SessionOptions` fields."""
        if not self.html:
            return await self._answer(hooks)
        from relaycli.files.destination import Destination
        from relaycli.runs.output.outcomes import RowAnswer
        from relaycli.runs.pages.run_page import RunPage

        task = self.task
        values = task.job.recipe.values_for(self.row.cells, self._files)
        file = Destination(Path(self.html), [*task.setting.files, task.setting.cassette.path])
        with RunPage(file, f"{task.name} on {task.target}") as page:
            try:
                result = await self._answer(hooks)
            except IncompleteAnswerError as error:
                page.write_one(values, self._files, RowAnswer(error.partial_output, error.summary))
                raise
            is_value = self.task.json_schema is not None and not result.shortfall
            problem = result.shortfall.message if result.shortfall else None
            answer = RowAnswer(result.output_json if is_value else result.text, problem)
            page.write_one(values, self._files, answer)
        return result

    async def _answer(self, hooks: Mapping[str, Any] | None) -> SendResult:
        run, task, trace = self.run, self.task, Trace()
        settings = replace(self.settings, hooks=hooks or {})
        asker = Asker(task, run.map(task.concurrency, task.name), settings)

        def inputs() -> list[tuple[Any, int]]:
            return [(self.input, 0)]

        run.events.emit(Asked(self._asked))
        async with asker.opened():
            asker.prepare(inputs)
            for warning in asker.warnings(inputs):
                run.events.notice(worded(warning, task.setting.front_end.wording))
            with run.within_budget():
                result = await asker.answer(self.row, run.stop, trace)
        self.summary.add(trace, is_answered=True)
        run.events.emit(Answered(result.text))
        return result
