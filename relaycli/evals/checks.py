"""A recipe's checks, and the values that they see of a case."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from relaycli.config import templates
from relaycli.config.operands import operands
from relaycli.config.recipes import CheckSettings
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.quantity import plain
from relaycli.core.plumbing.threads import in_daemon_thread
from relaycli.core.plumbing.worker import Worker, WorkerError
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.files.tables.columns import Columns, column_named
from relaycli.runs.tasks.task import Task

# The function's own limit is shorter. This one leaves time for its imports.
_WORKER = Worker(cpu_seconds=120)


class Checks:
    """A task's checks. Raises `UsageError` for one that could run on no case."""

    def __init__(self, task: Task[Any], columns: Columns, names: Collection[str]) -> None:
        self.all = task.checks
        self._defaults, self._columns, self._names = task.variables.defaults, columns, names
        self._aliases: dict[str, str] = {}
        known = list(self._values_of_case(dict.fromkeys(names)))
        self._sees_run = column_named("run", known) is None
        of_answer = ["output", "text", "run"] if self._sees_run else ["output", "text"]
        for check in self.all:
            # A rubric is an instruction to the judge, so no text of the answer may get into it.
            usable = known if check.judge else [*known, *of_answer]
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
        of_case = self._values_of_case(cells)
        of_answer = {"output": output, "text": result.text}
        if self._sees_run and self.all:
            of_answer["run"] = _run_of(result)
        found = {}
        for check in self.all:
            if check.that:
                typed = operands(of_case) | {"row": operands(of_case["row"])}
                found[check.name] = await _failure(check, typed | of_answer)
            elif check.python:
                found[check.name] = await _failure(check, of_case | of_answer)
        return {name: reason for name, reason in found.items() if reason}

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


def _run_of(result: SendResult) -> JsonObject:
    """Return a check's `run` variable. An unknown cost is null, so it fails any limit."""
    bill = Bill.of(result.replies)
    return {
        "tool_calls": [{"name": call.name, "input": call.input} for call in result.tool_calls],
        "calls": bill.calls,
        "cost_usd": None if bill.unpriced_calls else bill.usd,
        "seconds": result.seconds,
    }


def _names_in(check: CheckSettings, usable: list[str]) -> Iterable[str]:
    if not check.python:
        return templates.variables(check.judge or templates.condition(check.that or ""))
    from relaycli.evals.functions import unfilled_parameters

    return _WORKER.call(unfilled_parameters, check.python, str(check.folder.absolute()), usable)


async def _failure(check: CheckSettings, values: JsonObject) -> str | None:
    try:
        reference = check.python
        if not reference:
            return None if templates.holds(check.that or "", values) else f"not true: {check.that}"
        from relaycli.evals.functions import failure_of

        folder = str(check.folder.absolute())
        given = plain(values)
        return await in_daemon_thread(lambda: _WORKER.call(failure_of, reference, folder, given))
    except WorkerError as error:
        return str(error)
    except Exception as error:  # An expression can raise anything.
        return f"it raised {type(error).__name__}: {error}"
