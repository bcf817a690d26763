"""A batch that asks the model about some rows, and has a classifier answer the rest."""

import zlib
from collections import Counter
from collections.abc import AsyncIterator
from fractions import Fraction
from functools import partial

from anyio.lowlevel import checkpoint

from relaycli.core.advice import worded
from relaycli.core.errors import ReplayMissError
from relaycli.core.system.threads import in_daemon_thread
from relaycli.engine.job import Job
from relaycli.engine.pricing import Bill
from relaycli.runs.agreement.journal import RoundLog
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
from relaycli.runs.tasks.prompt import PromptTask
from relaycli.runs.trace import Tally

_ROWS_BETWEEN_PAUSES = 500


def agreeing_batch(
    run: Run, job: Job, source: RowSource, options: BatchOptions, share: Fraction
) -> Batch:
    """Return a batch that yields its outcomes once `share` is proven. Before, none is a guess."""
    assert job.options.schema is not None
    batch = Batch(run, PromptTask(job), source, options)
    try:
        table = Table(batch.plan, job.options.schema, batch.asker.shares_answers(job))
    except BaseException:
        batch.plan.close()
        raise
    batch.resources.enter_context(table)
    batch.make_outcomes = lambda _: _Proving(batch, job, table, share).outcomes()
    return batch


class _Proving:
    """Asks about one round of rows after another."""

    def __init__(self, batch: Batch, job: Job, table: Table, share: Fraction) -> None:
        assert job.options.schema is not None
        self._batch, self._table, self._share = batch, table, share
        self._model = batch.asker.model(job)
        self._wording = job.front_end.wording
        self._labels = Labels(job.options.schema)
        self._proof: Rounds | None = None
        self._lines: Counter[Label] = Counter()
        self._asked = self._guessed = self._packed = 0
        self._answers_bill = Bill()

    async def outcomes(self) -> AsyncIterator[RowOutcome]:
        batch = self._batch
        self._proof = await self._prove()
        if batch.run.stop.cancelled and not batch.fatal_error:
            return
        batch.asker.show_progress("")
        for at, outcome in enumerate(self._table.in_order(self._line_for)):
            if outcome.error:
                outcome.error.message = worded(outcome.error.message, self._wording)
            yield outcome
            if not at % _ROWS_BETWEEN_PAUSES:
                await checkpoint()
        if self._proof:
            batch.notes += report(
                self._proof,
                self._labels,
                self._lines,
                self._guessed,
                self._packed,
                self._answers_bill,
            )
        elif batch.not_started:
            batch.notes.append(
                Tally("The share is not proven yet, so no line is the classifier's.")
            )

    async def _prove(self) -> Rounds | None:
        """Ask in rounds until the guesses for the rest are proven. Return `None` if stopped."""
        table, cache = self._table, self._model.cache
        assert cache
        packs, fresh = bool(self._batch.asker.packing), bool(self._batch.options.get("fresh"))
        name = f"{table.digest} {self._share}" + (" packed" if packs else "")
        journal = RoundLog(cache, name, fresh=fresh)
        cached = await self._cached_rows()
        if await self._ask(cached, alone=False) is None:
            return None
        # What a first run finds is free to learn from. A later one must keep to the same rounds.
        first = journal.next_round() or Round("learn", cached)
        learner = TextLearner(len(table.rows), table.text_of)
        seed = zlib.crc32(f"{name} {len(first.rows)}".encode())
        rounds = Rounds(len(table.rows), self._share, learner, seed, packs=packs)
        asked: Round | None = first if rounds.can_take(first) else Round("learn", cached)
        while asked:
            journal.advance(asked)
            alone = not (rounds.packs and asked.purpose == "learn")
            answers = await self._ask(asked.rows, alone=alone)
            if answers is None:
                return None
            packed = list(filter(table.is_packed, asked.rows))
            await in_daemon_thread(partial(rounds.take, asked, answers, packed))
            asked = journal.next_round()
            if not (asked and rounds.can_take(asked)):
                asked = await in_daemon_thread(rounds.next_round)
        return rounds

    async def _cached_rows(self) -> list[int]:
        cached, model, packing = [], self._model, self._batch.asker.packing
        jobs = [model.job, packing.marked(model.job)] if packing else [model.job]
        for index, row in enumerate(self._table.rows):
            if any(model.kept_reply(job, row.input, row.occurrence) for job in jobs):
                cached.append(index)
            if not index % _ROWS_BETWEEN_PAUSES:
                await checkpoint()
                if self._batch.run.stop.cancelled:
                    break
        return cached

    async def _ask(self, indexes: list[int], *, alone: bool) -> list[Label | None] | None:
        """Return these rows' labels, with `None` for a failure, unless the run has stopped."""
        batch, table = self._batch, self._table
        unasked = list(table.still_to_ask(indexes, alone=alone))
        wanted = {table.rows[index].number: index for index in unasked}
        rows = (table.rows[index]._replace(goes_alone=alone) for index in unasked)
        async for outcome in batch.run_rows(rows):
            if isinstance(outcome.error, ReplayMissError):  # It is no answer to audit against.
                batch.halt(outcome.error)
            label = self._labels.of(outcome.result) if outcome.result else None
            table.keep(wanted.pop(outcome.row), outcome, label)
            self._answers_bill.add_bill(Bill.of(outcome.replies))
            self._asked += 1
            paid = f" for ${batch.bill.usd:,.2f}" if batch.bill.usd else ""
            batch.asker.show_progress(f"{self._asked:,} asked{paid}")
        if wanted or batch.fatal_error or batch.run.stop.cancelled:
            return None
        return list(map(table.label_of, indexes))

    def _line_for(self, index: int) -> RowOutcome | None:
        table = self._table
        outcome = table.outcome_of(index)
        # A packed answer stands only where it is the guess that the audit has covered.
        is_covered = self._proof and outcome and self._proof.is_guess(index, table.label_of(index))
        if outcome and (is_covered or not table.is_packed(index)):
            self._packed += table.is_packed(index)
            self._lines.update(filter(None, [table.label_of(index)]))
            return outcome
        if not self._proof:
            return None
        row, guess = table.rows[index], self._proof.guess(index)
        self._lines[guess] += 1
        self._guessed += 1
        return RowOutcome(row.number, row.cells, self._labels.result_for(guess), None, "classifier")
