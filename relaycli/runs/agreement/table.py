"""A batch's rows in a form that can be asked about in any order."""

import heapq
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from hashlib import sha256

from relaycli.core.errors import BlankRowError, ModelInvocationError, UsageError
from relaycli.core.plumbing.jsontext import json_bytes, parse_json
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.spool import SpooledList
from relaycli.core.schemas.answer import AnswerSchema, validated
from relaycli.files.tables.cells import cell_text
from relaycli.runs.agreement.rounds import Label
from relaycli.runs.agreement.share import NO_FILES, refusal
from relaycli.runs.batch.plan import RowPlan
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.tasks.task import BoundRow


class Table(HoldsResources):
    """The rows that have a prompt, by their index from 0, and the outcomes of those that ran."""

    def __init__(self, plan: RowPlan, schema: AnswerSchema, shares_answers: bool) -> None:
        self._plan, self._schema = plan, schema
        self.rows: SpooledList[BoundRow] = SpooledList()
        self._unusable: SpooledList[BoundRow] = SpooledList()
        self._outcomes: SpooledList[RowOutcome] = SpooledList()
        self._places: dict[int, int] = {}
        self._labels: dict[int, Label | None] = {}
        self._packed: set[int] = set()
        self._firsts = array("q")
        """For each row, the first that shares its answer. Unless equal rows do, that is itself."""
        digest, firsts = sha256(), dict[bytes, int]()
        with self._opening():
            for spool in (self.rows, self._unusable, self._outcomes):
                self._resources.callback(spool.close)
            for row in plan.bound_rows():
                if isinstance(row.input, UsageError):
                    self._unusable.append(row)
                    continue
                if any(file.in_document != "optional" for file in row.input.files):
                    raise refusal(f"{NO_FILES}, as row {row.number} has")
                occurrence = 0 if shares_answers else row.occurrence
                key = sha256(json_bytes([row.input.system, row.input.text, occurrence]))
                digest.update(key.digest())
                self._firsts.append(firsts.setdefault(key.digest(), len(self.rows)))
                self.rows.append(row)
        self.digest = digest.hexdigest()

    def text_of(self, index: int) -> str:
        """Return a row's text, short cells first, since the learner reads only its start."""
        values = self._plan.values_of(self.rows[index].cells)
        return "\n".join(sorted(map(cell_text, values), key=len))

    def still_to_ask(self, indexes: list[int], *, alone: bool) -> Iterator[int]:
        """Yield the rows with no answer. To those that must go `alone`, a packed one is none."""
        for first in dict.fromkeys(self._firsts[index] for index in indexes):
            if first not in self._places or (alone and first in self._packed):
                yield first

    def is_packed(self, index: int) -> bool:
        return self._firsts[index] in self._packed

    def keep(self, index: int, outcome: RowOutcome, label: Label | None) -> None:
        self._places[index], self._labels[index] = len(self._outcomes), label
        self._packed.discard(index)
        if outcome.answered_by == "packed":
            self._packed.add(index)
        # A pydantic class that is made in a function cannot be pickled.
        result = outcome.result and replace(outcome.result, output=None)
        self._outcomes.append(replace(outcome, result=result))

    def label_of(self, index: int) -> Label | None:
        return self._labels[self._firsts[index]]

    def in_order(self, line_for: Callable[[int], RowOutcome | None]) -> Iterator[RowOutcome]:
        """Yield the outcomes that `line_for` has, and among them those of rows with no prompt."""
        unusable = map(_outcome_without_prompt, self._unusable)
        usable = filter(None, map(line_for, range(len(self.rows))))
        return heapq.merge(usable, unusable, key=lambda outcome: outcome.row)

    def outcome_of(self, index: int) -> RowOutcome | None:
        """Return what the model made of a row, or of the row whose answer it shares."""
        place = self._places.get(self._firsts[index])
        if place is None:
            return None
        kept, row = self._outcomes[place], self.rows[index]
        if not kept.result:
            return RowOutcome(row.number, row.cells, error=kept.error)
        output = validated(parse_json(kept.result.text), self._schema).value
        result = replace(kept.result, output=output)
        return RowOutcome(row.number, row.cells, result, None, kept.answered_by)


def _outcome_without_prompt(row: BoundRow) -> RowOutcome:
    if isinstance(row.input, BlankRowError):
        return RowOutcome(row.number, row.cells)
    error = ModelInvocationError("INVALID_REQUEST", row.input.message)
    return RowOutcome(row.number, row.cells, error=error)
