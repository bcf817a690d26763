"""An eval: a batch for each task, then one for each judge, then the scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from relaycli.core.errors import ReplayMissError
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.evals.cases import Cases
from relaycli.evals.judge import Judge
from relaycli.evals.pair import Pair
from relaycli.evals.scores import Case, EvalScore
from relaycli.files.destination import Destination, refuse_overlap
from relaycli.runs.batch.batch import Batch, RunBatch, TakeOutcome, run_quietly
from relaycli.runs.batch.inputs import RowSource, path_of
from relaycli.runs.batch.options import BatchOptions, RowOptions
from relaycli.runs.batch.plan import check_options, destination_for, inputs_of, output_path
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import Task


class Entry(NamedTuple):
    """A task to be scored, with the judge of each of its judged checks."""

    task: Task[Any]
    judges: Mapping[str, Judge]


class Evaluation(HoldsResources):
    """Scores tasks on cases, within one run. Everything is read and checked when it is made."""

    def __init__(
        self,
        run: Run,
        entries: Sequence[Entry],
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
        setting = tasks[0].setting
        with self._opening():
            for judge in self._judges:
                self._resources.callback(judge.close)
            self._check(tasks)
            self._protected = [p for task in tasks for p in inputs_of(task.setting, self._source)]
            if cassette := setting.cassette.path:
                refuse_overlap(cassette, self._protected)
                self._protected.append(cassette)
            self._output = self.destination(output_path(options))
            self.cases = self._resources.enter_context(Cases(tasks, source, expect, options))
            self.kept_columns = self.cases.rows.columns_named(options.get("keep"))
            self.pairs = [
                self._resources.enter_context(closing(Pair(task, self.cases, judges)))
                for task, judges in entries
            ]
            for warning in dict.fromkeys(w for pair in self.pairs for w in pair.warnings()):
                setting.front_end.warn(warning)
            for name, task in {task.name: task for task in tasks}.items():
                if not (expect or task.checks):
                    setting.front_end.warn(
                        f"Nothing is expected of '{name}', and it has no checks. So every "
                        "complete, valid answer passes, right or wrong."
                    )

    def destination(self, path: Path | None) -> Destination | None:
        """Open a report's file, which must not be an input or another report."""
        if path is None:
            return None
        destination = destination_for(path, self._source, self._protected)
        self._protected.append(path)
        return self._resources.enter_context(destination)

    def options_for(self, task: Task[Any]) -> BatchOptions:
        """Return the options of one pair's batch."""
        mapped = self._options.get("map") or {}
        return {
            "map": {name: column for name, column in mapped.items() if name in task.variables.used},
            "attach": self._options.get("attach"),
            "unique": bool(self._options.get("unique")),
            "fresh": bool(self._options.get("fresh")),
            "provider_batch": bool(self._options.get("provider_batch")),
        }

    async def run(self, run_batch: RunBatch = run_quietly) -> list[EvalScore]:
        """Score every pair. A run that stops early raises, since part of a score would mislead."""
        for pair in self.pairs:
            rows, options = self.cases.repeated(self.repeat), self.options_for(pair.task)
            batch = Batch(self._run, pair.task, rows, options, keeps_shortfalls=True)
            await self._complete(batch, pair.title, pair.take, run_batch)
        for judge in self._judges:
            if judge.questions:
                fresh: BatchOptions = {"fresh": bool(self._options.get("fresh"))}
                batch = Batch(self._run, judge, judge.rows(), fresh, keeps_shortfalls=True)
                await self._complete(batch, f"{judge.target} judges", judge.take, run_batch)
        scores: list[EvalScore] = []
        for pair in self.pairs:
            scores.append(pair.score(scores[0] if scores else None))
            for note in pair.notes():
                pair.task.setting.front_end.note(note)
        if self._output:
            from relaycli.evals.output import write_results

            write_results(self._output, self.results(), scores, self.cases.rows, self.kept_columns)
        return scores

    def results(self) -> Iterator[Case]:
        """After the run, yield each case with its results."""
        return map(self.case_at, range(len(self.cases)))

    def case_at(self, index: int) -> Case:
        number = self.cases.numbers[index]
        results = [pair.result_of(index) for pair in self.pairs]
        return Case(number, self.cases.rows.cells_of(number), results)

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

        async def take_unless_missed(outcome: RowOutcome) -> None:
            if isinstance(outcome.error, ReplayMissError):
                raise outcome.error
            await take(outcome)

        await batch.complete(title, take_unless_missed, run_batch)
