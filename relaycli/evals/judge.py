"""The judge of an eval, which gets its questions once all answers are there."""

from collections.abc import Iterator
from typing import NamedTuple

from relaycli.core.digest import invocation_digest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.spool import SpooledList
from relaycli.engine.job import Job, Prompt
from relaycli.engine.pricing import Bill
from relaycli.runs.checks.verdicts import failure_in
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.tasks.prompt import PromptTask


class Judgement(NamedTuple):
    """Why a judge failed an answer, if it did, and what asking cost."""

    failure: str | None
    bill: Bill
    is_error: bool = False
    """Whether the judge gave no verdict."""


def _verdict_of(outcome: RowOutcome, asked: Prompt) -> Judgement:
    bill = Bill.of(outcome.replies)
    if outcome.result is None:
        return Judgement(f"the judge gave no verdict: {outcome.error}", bill, is_error=True)
    return Judgement(failure_in(outcome.result.output, asked), bill)


class Judge(PromptTask):
    """The task of a judging model. It gets each question once, however many answers lead to it."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.questions: SpooledList[Prompt] = SpooledList()
        self.verdicts: SpooledList[Judgement] = SpooledList()
        self._indexes: dict[str, int] = {}

    def ask_later(self, question: Prompt) -> int:
        """Queue a question, and return the index that its verdict will have."""
        digest = invocation_digest([question.system, question.text, list(question.files)])
        if digest not in self._indexes:
            self._indexes[digest] = len(self.questions)
            self.questions.append(question)
        return self._indexes[digest]

    def rows(self) -> Iterator[JsonObject]:
        """Yield a row for each question, which holds only its index."""
        return ({"input": index} for index in range(len(self.questions)))

    def bind(self, values: JsonObject, *files: FilePart) -> Prompt:
        return self.questions[values["input"]]

    async def take(self, outcome: RowOutcome) -> None:
        """Take the reply to the next question."""
        self.verdicts.append(_verdict_of(outcome, self.questions[outcome.row - 1]))

    def close(self) -> None:
        self.questions.close()
        self.verdicts.close()
