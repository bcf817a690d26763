"""An eval: a batch for each task, then one for each judge, then the scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import ModelInvocationError, ReplayMissError, UsageError
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.text import counted
from relaycli.evals.agreement import agreement_of
from relaycli.evals.cases import Cases
from relaycli.evals.judge import Judge
from relaycli.evals.pair import Pair
from relaycli.evals.scores import Case, EvalScore
from relaycli.files.destination import Destination, refuse_overlap
from relaycli.runs.batch.batch import Batch, RunBatch, TakeOutcome, run_quietly
from relaycli.runs.batch.inputs import RowSource, path_of
from relaycli.runs.batch.options import BatchOptions, RowOptions
from relaycli.runs.batch.packable import require_packable
from relaycli.runs.batch.plan import check_options, destination_for, inputs_of, output_path
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import Task

_OUTAGE_CODES = ("PROVIDER_UNAVAILABLE", "RATE_LIMITED")
"""Timeouts and a server's errors have the first."""


class Contestant(NamedTuple):
    """A task to be scored, with the judge of each of its judged checks."""

    task: Task[Any]
    judges: Mapping[str, Judge]


class Evaluation(HoldsResources):
    """Scores tasks on cases, within one run. Everything is read and checked when it is made."""

    def __init__(
        self,
        run: Run,
        entries: Sequence[Contestant],
        source: RowSource,
        options: RowOptions,
        *,
        expect: Sequence[str] = (),
        repeat: int = 1,
    ) -> None:
        self.repeat = repeat
        self._run = run
        self._source = path_of(source)
        self._options = options
        self._judges = list(dict.fromkeys(j for entry in entries for j in entry.judges.values()))
        tasks = [entry.task for entry in entries]
        setting = self._setting = tasks[0].setting
        with self._opening():
            for judge in self._judges:
                self._resources.callback(judge.close)
            self._check(tasks)
            self._protected = [p for task in tasks for p in inputs_of(task.setting, self._source)]
            cassette = setting.cassette.path
            if cassette:
                refuse_overlap(cassette, self._protected)
                self._protected.append(cassette)
            self._output = self.destination(output_path(options))
            self.cases = self._resources.enter_context(Cases(tasks, source, expect, options))
            self.kept_columns = self.cases.rows.columns_named(options.get("keep"))
            packs: list[int | None] = [None]
            if options.get("pack"):
                packs = [None, options.get("pack")]
                for task in tasks:
                    require_packable(task, self.cases.rows)
            self.pairs = [
                self._resources.enter_context(closing(Pair(task, self.cases, judges, pack)))
                for task, judges in entries
                for pack in packs
            ]
            for warning in dict.fromkeys(w for pair in self.pairs for w in pair.warnings()):
                setting.front_end.warn(warning)
        self.indexes = list(range(len(self.cases)))
        """The places in `cases` of those that are scored."""
        self._blank: set[int] = set()
        self._outages = 0
        self._first_outage: ModelInvocationError | None = None

    @property
    def compares_answers(self) -> bool:
        """Whether the pairs are compared by their answers, since some have no score."""
        return len(self.pairs) > 1 and not all(pair.is_checked for pair in self.pairs)

    def destination(self, path: Path | None) -> Destination | None:
        """Open a report's file, which must not be an input or another report."""
        if path is None:
            return None
        destination = destination_for(path, self._source, self._protected)
        self._protected.append(path)
        return self._resources.enter_context(destination)

    def options_for(self, pair: Pair) -> BatchOptions:
        """Return the options of one pair's batch."""
        mapped, task = self._options.get("map") or {}, pair.task
        return {
            "map": {name: column for name, column in mapped.items() if name in task.variables.used},
            "attach": self._options.get("attach"),
            "unique": bool(self._options.get("unique")),
            "pack": pair.pack,
            "fresh": bool(self._options.get("fresh")),
            "provider_batch": bool(self._options.get("provider_batch")),
        }

    async def run(self, run_batch: RunBatch = run_quietly) -> list[EvalScore]:
        """Score every pair. A run that stops early raises, since part of a score would mislead."""
        for pair in self.pairs:
            rows, options = self.cases.repeated(self.repeat), self.options_for(pair)
            batch = Batch(
                self._run,
                pair.task,
                rows,
                options,
                keeps_shortfalls=True,
                asks_each=self.repeat > 1,
            )
            await self._complete(batch, pair.title, pair.take, run_batch)
        for judge in self._judges:
            if judge.questions:
                fresh: BatchOptions = {"fresh": bool(self._options.get("fresh"))}
                batch = Batch(self._run, judge, judge.rows(), fresh, keeps_shortfalls=True)
                await self._complete(batch, f"{judge.target} judges", judge.take, run_batch)
        self._require_no_outage()
        self._leave_out_blank_cases()
        scores = self._scores()
        if self._output:
            from relaycli.evals.output import write_results

            write_results(
                self._output,
                self.results(),
                scores,
                self.cases.rows,
                self.kept_columns,
                marks_differences=self.compares_answers,
            )
        return scores

    def results(self) -> Iterator[Case]:
        """After the run, yield each case that was scored, with its results."""
        return map(self.case_at, range(len(self.indexes)))

    def case_at(self, place: int) -> Case:
        """Return a case by its place among those that were scored."""
        index = self.indexes[place]
        number = self.cases.numbers[index]
        results = [pair.result_of(index) for pair in self.pairs]
        return Case(number, self.cases.rows.cells_of(number), results)

    def _scores(self) -> list[EvalScore]:
        first = self.pairs[0]
        scores = [first.score(self.indexes, None)]
        for pair in self.pairs[1:]:
            score = pair.score(self.indexes, scores[0])
            if self.compares_answers:
                answers = (
                    (first.result_of(index).answer, pair.result_of(index).answer)
                    for index in self.indexes
                )
                score = replace(score, agreement=agreement_of(answers))
            scores.append(score)
        for pair in self.pairs:
            for note in pair.notes():
                self._setting.front_end.note(note)
        return scores

    def _require_no_outage(self) -> None:
        """Raise if a call failed for a reason that says nothing about its case."""
        cause = self._first_outage
        if cause is None:
            return
        again = ["run it again"]
        if self._setting.cassette.mode == "record":
            again += [" ", Advice.RESUME_RECORDING]
        elif self._options.get("fresh"):
            again += [" ", Advice.WITHOUT_FRESH]
        message = advised(
            f"There is no score yet, since {counted(self._outages, 'call')} got no answer: ",
            cause.message,
            "\nTo ask only for what is missing, ",
            *again,
            ".",
        )
        raise ModelInvocationError(cause.code, message, status=cause.status)

    def _leave_out_blank_cases(self) -> None:
        """Leave a case out of every pair if any pair skipped it, so that the scores compare."""
        if not self._blank:
            return
        self.indexes = [index for index in self.indexes if index not in self._blank]
        if not self.indexes:
            raise UsageError("Every case has a blank variable, so none can be scored")
        left_out = counted(len(self._blank), "case")
        self._setting.front_end.note(f"Left out {left_out} in which a required variable is blank.")

    def _check(self, tasks: Sequence[Task[Any]]) -> None:
        check_options(tasks[0].setting, self._options)
        for task in tasks:
            task.require_support(
                self._run.budget, provider_batch=bool(self._options.get("provider_batch"))
            )
        for judge in self._judges:
            judge.require_support(self._run.budget, provider_batch=False)

    async def _complete(
        self, batch: Batch, title: str, take: TakeOutcome, run_batch: RunBatch
    ) -> None:
        """Run a batch, and raise unless every row of it has an outcome."""

        async def note_and_take(outcome: RowOutcome) -> None:
            error = outcome.error
            if isinstance(error, ReplayMissError):
                raise error
            if error and error.code in _OUTAGE_CODES:
                self._outages += 1
                self._first_outage = self._first_outage or error
            if error is None and outcome.result is None:  # A judge's rows are never blank.
                self._blank.add((outcome.row - 1) % len(self.cases))
            await take(outcome)

        await batch.complete(title, note_and_take, run_batch)
