"""A run of one prompt."""

from dataclasses import replace
from typing import Any

from relaycli.core.errors import ModelInvocationError
from relaycli.core.events import Answered, Asked
from relaycli.core.file_part import FilePart
from relaycli.engine.job import Job, OpenJob
from relaycli.engine.results import SendResult
from relaycli.engine.windows import advise_splitting
from relaycli.files.documents.illustrated import files_of
from relaycli.runs.run import Run


class SingleRun:
    """Renders a job's one prompt, and answers it within the run's budget.

    `piped` is more input, which follows the job's own. Raises `UsageError` when it is made.
    """

    def __init__(self, run: Run, job: Job, piped: str | FilePart = "") -> None:
        recipe, texts = job.recipe, list(job.recipe.leading_input)
        if isinstance(piped, FilePart):
            self.prompt = recipe.render({}, piped)
        elif piped.strip():
            self.prompt = recipe.render({"input": piped}, *files_of(piped))
            texts.append(piped)
        else:
            recipe.require_input()
            self.prompt = recipe.render({})
        if job.cassette.mode != "replay":
            run.budget.require_prices(job.runner, job.options.profile)
        self.run = run
        self._input = "\n\n".join(texts) or self.prompt.text

    async def answer(self, job: OpenJob, **hooks: Any) -> SendResult:
        """Take the turn. `hooks` are `SessionOptions` fields. A shortfall is returned."""
        run, (options, messages) = self.run, job.conversation(self.prompt)
        run.events.emit(Asked(self._input))
        with run.within_budget():
            turn = run.turn(job.runner, replace(options, **hooks), messages, job.recipe.name)
            try:
                result = await turn.run()
            except ModelInvocationError as error:
                advise_splitting(error)
                raise
        run.events.emit(Answered(result.text))
        return result
