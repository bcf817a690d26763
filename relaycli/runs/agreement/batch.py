"""A batch that asks the model about some rows, and has a classifier answer the rest."""

import zlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from fractions import Fraction
from functools import partial

from anyio.lowlevel import checkpoint

from relaycli.core.advice import worded
from relaycli.core.errors import ReplayMissError
from relaycli.core.events import Progress
from relaycli.core.plumbing.threads import in_daemon_thread
from relaycli.engine.job import Job
from relaycli.engine.pricing import Bill
from relaycli.runs.agreement.journal import Journal
from relaycli.runs.agreement.labels import Labels
from relaycli.runs.agreement.learner import TextLearner
from relaycli.runs.agreement.report import report
from relaycli.runs.agreement.rounds import Label, Round, Rounds
from relaycli.runs.agreement.table import Table
from relaycli.runs.batch.batch import Batch
from relaycli.runs.batch.inputs import RowSource
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.run import Run
from relaycli.runs.tasks.prompt import OpenPromptTask, PromptTask
from relaycli.runs.tasks.task import Tally

_ROWS_BETWEEN_PAUSES = 500


class AgreeingBatch(Batch):
    """Yields its outcomes once the share is proven. If it stops before, none is a guess."""

    def __init__(
        self, run: Run, job: Job, source: RowSource, options: BatchOptions, share: Fraction
    ) -> None:
        self._share = share
        assert job.options.schema is not None
        super().__init__(run, PromptTask(job), source, options)
        self._labels = Labels(job.options.schema)
        try:
            self._table = self._resources.enter_context(Table(self.plan, job.options.schema))
        except BaseException:
            self.plan.close()
            raise
        self._proof: Rounds | None = None
        self._lines: Counter[Label] = Counter()
        self._guessed = self._failed_lines = 0
        self._is_asking = True
        self._answers_bill = Bill()

    @property
    def answered(self) -> int:
        return super().answered if self._is_asking else self._lines.total()

    @property
    def failed(self) -> int:
        return super().failed if self._is_asking else self._failed_lines

    def summary(self) -> Iterator[Tally]:
        if self._proof:
            yield from report(
                self._proof, self._labels, self._lines, self._guessed, self._answers_bill
            )
        elif self.not_started:
            yield Tally("The share is not proven yet, so no line is the classifier's.")

    async def _outcomes(self) -> AsyncIterator[RowOutcome]:
        self._proof = await self._prove()
        self._is_asking = False
        if self.run.stop.cancelled and not self.fatal_error:
            return
        self._map.events.emit(Progress(""))
        for at, outcome in enumerate(self._table.in_order(self._line_for)):
            if error := outcome.error:
                error.message = worded(error.message, self._task.setting.front_end.wording)
                self._failed_lines += 1
            yield outcome
            if not at % _ROWS_BETWEEN_PAUSES:
                await checkpoint()

    async def _prove(self) -> Rounds | None:
        """Ask in rounds until the guesses for the rest are proven. Return `None` if stopped."""
        task, table = self._opened, self._table
        assert isinstance(task, OpenPromptTask)
        name, fresh = f"{table.digest} {self._share}", bool(self.options.get("fresh"))
        journal = Journal(task.cache, name, fresh=fresh)
        cached = await self._cached_rows(task)
        if await self._ask(cached) is None:
            return None
        # What a first run finds is free to learn from. A later one must keep to the same rounds.
        first = journal.next_round() or Round("learn", cached)
        learner = TextLearner(len(table.rows), table.text_of)
        seed = zlib.crc32(f"{name} {len(first.rows)}".encode())
        rounds = Rounds(len(table.rows), self._share, learner, seed)
        asked: Round | None = first if rounds.can_take(first) else Round("learn", cached)
        while asked:
            journal.advance(asked)
            if (answers := await self._ask(asked.rows)) is None:
                return None
            await in_daemon_thread(partial(rounds.take, asked, answers))
            asked = journal.next_round()
            if not (asked and rounds.can_take(asked)):
                asked = await in_daemon_thread(rounds.next_round)
        return rounds

    async def _cached_rows(self, task: OpenPromptTask) -> list[int]:
        cached = []
        for index, row in enumerate(self._table.rows):
            if task.is_cached(row.input, row.occurrence):
                cached.append(index)
            if not index % _ROWS_BETWEEN_PAUSES:
                await checkpoint()
                if self.run.stop.cancelled:
                    break
        return cached

    async def _ask(self, indexes: list[int]) -> list[Label | None] | None:
        """Return these rows' labels, with `None` for a failure, unless the run has stopped."""
        table = self._table
        wanted = {table.rows[index].number: index for index in table.still_to_ask(indexes)}
        async for outcome in self._run_rows(table.rows[index] for index in [*wanted.values()]):
            if isinstance(outcome.error, ReplayMissError):  # It is no answer to audit against.
                self._map.fatal_error = self._map.fatal_error or outcome.error
            label = self._labels.of(outcome.result) if outcome.result else None
            table.keep(wanted.pop(outcome.row), outcome, label)
            self._answers_bill.add_bill(Bill.of(outcome.replies))
            paid = f" for ${self.bill.usd:,.2f}" if self.bill.usd else ""
            self._map.events.emit(Progress(f"{self.answered + self.failed:,} asked{paid}"))
        if wanted or self.fatal_error or self.run.stop.cancelled:
            return None
        return list(map(table.label_of, indexes))

    def _line_for(self, index: int) -> RowOutcome | None:
        table = self._table
        if outcome := table.outcome_of(index):
            self._lines.update(filter(None, [table.label_of(index)]))
            return outcome
        if not self._proof:
            return None
        row, guess = table.rows[index], self._proof.guess(index)
        self._lines[guess] += 1
        self._guessed += 1
        return RowOutcome(row.number, row.cells, self._labels.result_for(guess), None, "classifier")
