"""The ordinary task: fill in a recipe's templates, and take one turn."""

from relaycli.core.errors import ModelInvocationError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.job import Prompt
from relaycli.engine.results import SendResult
from relaycli.engine.windows import advise_splitting
from relaycli.runs.ask import Ask
from relaycli.runs.checks.verdicts import Statement
from relaycli.runs.tasks.task import Task


class PromptTask(Task[Prompt]):
    """Sends each row's prompt to one target."""

    def bind(self, values: JsonObject, *files: FilePart) -> Prompt:
        return self.job.recipe.render(values, *files)

    async def run(self, given: Prompt, ask: Ask) -> SendResult:
        try:
            return await ask(ask.model(self.job).job, given)
        except ModelInvocationError as error:
            advise_splitting(error)
            raise

    async def correct(
        self, given: Prompt, ask: Ask, result: SendResult, objection: str
    ) -> SendResult:
        job = ask.model(self.job).job._replace(earlier_turns=result.messages)
        return await ask(job, Prompt(given.system, objection))

    def first_prompt(self, given: Prompt) -> Prompt:
        return given

    def statement(self, given: Prompt) -> Statement:
        return statement_of(given)


def statement_of(prompt: Prompt) -> Statement:
    """Show a judge the system prompt and the prompt."""
    return Statement("\n\n".join(filter(None, [prompt.system, prompt.text])), prompt.files)
