"""An eval's cases: read once, whatever the number of recipes and models."""

from collections.abc import Iterator, Sequence
from typing import Any

from relaycli.core.errors import UsageError, repeated
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.text import counted
from relaycli.evals.gold import Expectation
from relaycli.files.tables.attachments import with_document
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.spooled import Rows, RowWithContent
from relaycli.runs.batch.inputs import RowSource, columns_for, load_rows, sample_of
from relaycli.runs.batch.options import RowOptions
from relaycli.runs.tasks.task import Task


class Cases(HoldsResources):
    """The rows that have a gold value, or all rows if nothing is expected."""

    def __init__(
        self,
        tasks: Sequence[Task[Any]],
        source: RowSource,
        expect: Sequence[str],
        options: RowOptions,
    ) -> None:
        mapped, setting = options.get("map") or {}, tasks[0].setting
        used = {name for task in tasks for name in task.variables.used}
        for task in tasks:
            # A mapped variable is a mistake only if no recipe uses it.
            others = used - task.variables.used
            columns_for(task, {n: c for n, c in mapped.items() if n not in others})
        attached = options.get("attach") or ()
        required = {name for task in tasks for name in columns_for(task, {}, attached).required}
        places = {name: place for task in tasks for name, place in task.variables.places.items()}
        self.columns = Columns(used, sorted(required), mapped, attached, places)
        with self._opening():
            self.rows = self._resources.enter_context(
                load_rows(setting, source, self.columns, options)
            )
            self.expectations = _expectations(expect, self.rows)
            self.numbers = [n for n, cells in enumerate(self.rows, 1) if self._is_scorable(cells)]
            """Each case's number among the rows."""
            if not self.numbers:
                raise UsageError(
                    "No case has a value to compare with" if expect else "There are no cases"
                )

        if left := self.rows.count - len(self.numbers):
            named = " or ".join(f"'{each.column}'" for each in self.expectations)
            setting.front_end.note(f"Left out {counted(left, 'case')} with no value in {named}.")
        self.numbers = sample_of(self.numbers, options.get("sample"))

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[JsonObject]:
        return map(self.rows.cells_of, self.numbers)

    def repeated(self, times: int) -> Rows:
        """Return all the cases, `times` over. The first round shares its cache with a plain run."""
        return Rows(
            RowWithContent(cells, self.rows.content_of(number))
            for _ in range(times)
            for number, cells in zip(self.numbers, self, strict=True)
        )

    def with_document(self, number: int) -> JsonObject:
        """Return a row's cells, with the text of its documents as part of `input`."""
        return with_document(self.rows.cells_of(number), self.rows.content_of(number))

    def _is_scorable(self, cells: JsonObject) -> bool:
        return not self.expectations or any(each.applies_to(cells) for each in self.expectations)


def _expectations(expect: Sequence[str], rows: Rows) -> list[Expectation]:
    parsed = list(dict.fromkeys(Expectation.parse(each, rows.names) for each in expect))
    field = repeated(each.field for each in parsed)
    if field is not None:
        raise UsageError(f"'{field}' is expected twice")
    return parsed
