"""Running the checks that need no model: expressions and Python functions."""

from collections.abc import Iterable

from relaycli.config import templates
from relaycli.config.operands import operands
from relaycli.config.recipes import CheckSettings
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.quantity import plain
from relaycli.core.plumbing.worker import Worker, WorkerError
from relaycli.core.system.threads import in_daemon_thread
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.files.tables.columns import column_named

# The function's own limit is shorter. This one leaves time for its imports.
_WORKER = Worker(cpu_seconds=120)


async def failed_checks(
    checks: Iterable[CheckSettings], values: JsonObject, result: SendResult, output: object
) -> dict[str, str]:
    """Return the reason for each failure, by check. `values` are the row's, with `row` itself."""
    failures = {}
    for check in checks:
        of_answer = {"output": output, "text": result.text}
        if column_named("run", values) is None:
            of_answer["run"] = _run_of(result)
        reason = None
        if check.that:
            cells = operands(values) | {"row": operands(values["row"])}
            reason = _failure_of_expression(check.that, cells | of_answer)
        elif check.python:
            reason = await _failure_of_function(check, values | of_answer)
        if reason:
            failures[check.name] = reason
    return failures


def unfilled_parameters(check: CheckSettings, names: list[str]) -> list[str]:
    """Load a check's function, and list the parameters that none of these variables would fill."""
    from relaycli.runs.checks import functions

    assert check.python
    folder = str(check.folder.absolute())
    return _WORKER.call(functions.unfilled_parameters, check.python, folder, names)


def _run_of(result: SendResult) -> JsonObject:
    """Return a check's `run` variable. An unknown cost is null, so it fails any limit."""
    bill = Bill.of(result.replies)
    return {
        "tool_calls": [{"name": call.name, "input": call.input} for call in result.tool_calls],
        "calls": bill.calls,
        "cost_usd": None if bill.unpriced_calls else bill.usd,
        "seconds": result.seconds,
    }


def _failure_of_expression(expression: str, values: JsonObject) -> str | None:
    try:
        return None if templates.holds(expression, values) else f"not true: {expression}"
    except WorkerError as error:
        return str(error)
    except Exception as error:  # An expression can raise anything.
        return f"it raised {type(error).__name__}: {error}"


async def _failure_of_function(check: CheckSettings, values: JsonObject) -> str | None:
    from relaycli.runs.checks.functions import failure_of

    reference, folder, given = check.python or "", str(check.folder.absolute()), plain(values)
    try:
        return await in_daemon_thread(lambda: _WORKER.call(failure_of, reference, folder, given))
    except WorkerError as error:
        return str(error)
    except Exception as error:  # Its file may have changed since it was first loaded.
        return f"it raised {type(error).__name__}: {error}"
