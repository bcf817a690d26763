"""One task in an eval: its answers as they come, and their score once all are judged."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.spool import SpooledList
from relaycli.core.plumbing.text import counted, one_line
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.evals.cases import Cases
from relaycli.evals.checks import Checks
from relaycli.evals.gold import GoldField, is_near_miss
from relaycli.evals.judge import Judge
from relaycli.evals.scores import NO_ANSWER, CaseResult, EvalScore, score_of
from relaycli.evals.steps import steps_of
from relaycli.evals.values import has_decimal_comma
from relaycli.runs.batch.inputs import input_for
from relaycli.runs.checks.verdicts import question
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.tasks.task import Task


class Pair:
    """Scores one recipe on one target. Close it after use.

    Raises `UsageError` for a field or a check that could never be scored.
    """

    def __init__(
        self, task: Task[Any], cases: Cases, judges: Mapping[str, Judge], pack: int | None = None
    ) -> None:
        self.task = task
        self.pack = pack
        self._target = f"{task.target} (packed by {pack})" if pack else task.target
        self.title = f"{task.name} on {self._target}"
        self.is_checked = bool(cases.expectations or task.checks)
        """Whether anything could tell a right answer from a wrong one."""
        self._bill = Bill()
        """What its answers cost when they were made, which may have been in an earlier run."""
        self._cases = cases
        self._judges = judges
        """By the name of the check."""
        schema = task.json_schema
        comma = any(has_decimal_comma(c.get(e.column)) for c in cases for e in cases.expectations)
        self._fields = [
            GoldField(each, task.name, schema, decimal_comma=comma) for each in cases.expectations
        ]
        if sum(field.is_whole_answer for field in self._fields) > 1:
            raise UsageError(f"The answer of '{task.name}' has no fields, so it takes one column")
        names = [*cases.rows.names, "input"] if cases.columns.attached else [*cases.rows.names]
        self._checks = Checks(task, cases.columns, names)
        # Each call's result, and the index of each pending verdict by its check.
        self._calls: SpooledList[tuple[CaseResult, dict[str, int]]] = SpooledList()
        self._latencies = array("d")
        self._near_misses: Counter[str] = Counter()

    def close(self) -> None:
        self._calls.close()

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each thing that would make the score misleading."""
        for field in self._fields:
            name, column = field.expectation
            if self._cases.columns.is_used(column):
                yield f"'{column}' goes into the prompt, so the model is shown the right value."
            # This also has each label spelled as the cases spell it, and not as a model does.
            labels = {field.expected(c) for c in self._cases if field.expectation.applies_to(c)}
            if invalid := sorted(label for label in labels if not field.can_be_given(label)):
                listed = one_line(", ".join(invalid), 100)
                yield f"'{column}' has values that the schema does not allow for '{name}': {listed}"

    def notes(self) -> Iterator[str]:
        """After the run, say which wrong answers a person might count as right."""
        for name, times in self._near_misses.items():
            yield (
                f"{self.title}: '{name}' counts as wrong in {counted(times, 'answer')} that"
                " differ only in punctuation or Markdown. A schema with an enum would prevent that."
            )

    async def take(self, outcome: RowOutcome) -> None:
        """Score the next outcome, and queue its questions for the judges."""
        result, cells = outcome.result, outcome.input
        case, pending = CaseResult(steps=steps_of(outcome)), {}
        self._bill.add_bill(Bill.of(outcome.replies))
        if result:
            self._latencies.append(sum(step.reply.latency_ms for step in result.steps))
            case.text = result.text
            case.output = result.text if self.task.json_schema is None else result.output_json
            number = self._cases.numbers[(outcome.row - 1) % len(self._cases)]
            seen = cells
            if self._checks.reads_input and self._cases.rows.content_of(number):
                seen = self._cases.with_document(number)
            case.failed_checks = await self._checks.failures(seen, result, case.output)
            pending = self._ask_judges(number, seen, result, case)
        elif outcome.error:
            case.error, case.partial_output = outcome.error.summary, outcome.error.partial_output
        for field in self._fields:
            if field.expectation.applies_to(cells):
                name, expected = field.expectation.field, field.expected(cells)
                given = field.given(case.output, cells) if result else NO_ANSWER
                case.labels[name] = expected, given
                if is_near_miss(expected, given):
                    self._near_misses[name] += 1
                items = field.items(case.output, cells)
                if items:
                    case.items[name] = items
        self._calls.append((case, pending))

    def result_of(self, index: int) -> CaseResult:
        """Return a case's result over all its repeats, once the judges have run."""
        repeats = []
        for place in range(index, len(self._calls), len(self._cases)):
            case, pending = self._calls[place]
            for name, at in pending.items():
                verdict = self._judges[name].verdicts[at]
                if verdict.failure:
                    case.failed_checks[name] = verdict.failure
                case.is_unjudged |= verdict.is_error
            repeats.append(case)
        return CaseResult.of_repeats(repeats)

    def score(self, indexes: Iterable[int], first: EvalScore | None) -> EvalScore:
        """Add up the results of these cases."""
        judging = Bill()
        asked = {(self._judges[n], at) for _, pending in self._calls for n, at in pending.items()}
        for judge, at in asked:
            judging.add_bill(judge.verdicts[at].bill)
        return score_of(
            self.task.name,
            self._target,
            map(self.result_of, indexes),
            checks=[check.name for check in self._checks.all],
            is_checked=self.is_checked,
            first=first,
            bills=(self._bill, judging),
            latencies=self._latencies,
        )

    def _ask_judges(
        self, number: int, seen: JsonObject, result: SendResult, case: CaseResult
    ) -> dict[str, int]:
        if not self._judges:
            return {}
        cases, pending = self._cases, {}
        cells, content = cases.rows.cells_of(number), cases.rows.content_of(number)
        task = self.task.statement(input_for(self.task, cells, content, cases.columns))
        for check in (check for check in self._checks.all if check.judge):
            try:
                rubric = self._checks.rubric(check, seen, cases.rows.hidden)
                asked = question(rubric, task, result.text)
                pending[check.name] = self._judges[check.name].ask_later(asked)
            except UsageError as error:
                case.failed_checks[check.name] = str(error)
        return pending
