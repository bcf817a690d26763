"""A recipe's checks, and the values that they see of a case."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from relaycli.config import templates
from relaycli.config.recipes import OF_THE_ANSWER, CheckSettings
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.results import SendResult
from relaycli.files.tables.columns import Columns, column_named
from relaycli.runs.checks.running import failed_checks, unfilled_parameters
from relaycli.runs.tasks.task import Task


class Checks:
    """A task's checks. Raises `UsageError` for one that could run on no case."""

    def __init__(self, task: Task[Any], columns: Columns, names: Collection[str]) -> None:
        self.all = task.checks
        self._defaults, self._columns, self._names = task.variables.defaults, columns, names
        self._aliases: dict[str, str] = {}
        known = list(self._values_of_case(dict.fromkeys(names)))
        of_answer = OF_THE_ANSWER - {"run"} if column_named("run", known) else OF_THE_ANSWER
        for check in self.all:
            # A rubric is an instruction to the judge, so no text of the answer may get into it.
            usable = known if check.judge else [*known, *sorted(of_answer)]
            try:
                self._resolve(_names_in(check, usable), usable)
            except ValueError as error:
                raise UsageError(f"The check '{check.name}' of '{task.name}': {error}") from None

    @cached_property
    def reads_input(self) -> bool:
        """Whether any check may look at a case's `input`."""
        return any(
            check.python or not {"input", "row"}.isdisjoint(_names_in(check, []))
            for check in self.all
        )

    def rubric(self, check: CheckSettings, cells: JsonObject, hidden: Collection[str]) -> str:
        """Fill in a judge's rubric for a case. `row` has a hidden column only if it is named."""
        template, values = check.judge or "", self._values_of_case(cells)
        unnamed = {name for name in hidden if name not in template}
        row = {name: cell for name, cell in values["row"].items() if name not in unnamed}
        return templates.render(template, values | {"row": row})

    async def failures(
        self, cells: JsonObject, result: SendResult, output: object
    ) -> dict[str, str]:
        """Run the checks that need no model. Return the reason for each failure, by check."""
        return await failed_checks(self.all, self._values_of_case(cells), result, output)

    def _resolve(self, wanted: Iterable[str], usable: list[str]) -> None:
        for name in sorted(set(wanted) - {*usable}):
            column = column_named(name, self._names)
            if column is None:
                raise UsageError(f"there is no variable '{name}'. {suggest(name, usable)}")
            self._aliases[name] = column

    def _values_of_case(self, cells: JsonObject) -> JsonObject:
        row = dict.fromkeys(self._names, "") | cells
        own = self._columns.variables(row)
        filled = {name: cell for name, cell in own.items() if cell not in (None, "")}
        values = {**own, **self._defaults, **filled, "row": row}
        return values | {name: values[column] for name, column in self._aliases.items()}


def _names_in(check: CheckSettings, usable: list[str]) -> Iterable[str]:
    return unfilled_parameters(check, usable) if check.python else check.variables
