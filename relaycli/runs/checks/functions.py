"""Checks that are Python functions. They run in a child process, where one can be stopped."""

import asyncio
import inspect
from collections.abc import Mapping
from pathlib import Path

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MAX_EVALUATION_SECONDS
from relaycli.core.system.signals import alarm
from relaycli.core.verdicts import passes
from relaycli.engine.tools.function import load_function

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def unfilled_parameters(reference: str, folder: str, names: list[str]) -> list[str]:
    """Load a function, and list the parameters that none of these variables would fill."""
    parameters = inspect.signature(load_function(reference, Path(folder))).parameters
    filled = _arguments(parameters, dict.fromkeys(names))
    return [
        name
        for name, each in parameters.items()
        if name not in filled and each.default is each.empty and each.kind in _NAMED
    ]


def failure_of(reference: str, folder: str, values: JsonObject) -> str | None:
    """Call a function on a case, and return why the case fails, if it does."""
    function = load_function(reference, Path(folder))
    try:
        with alarm(MAX_EVALUATION_SECONDS, _raise_timeout):
            verdict = function(**_arguments(inspect.signature(function).parameters, values))
            verdict = asyncio.run(verdict) if inspect.iscoroutine(verdict) else verdict
        return None if passes(verdict) else f"it returned {verdict!r}"
    except _Timeout:
        return f"it ran past the limit of {MAX_EVALUATION_SECONDS} s"
    except BaseException as error:
        return f"it raised {type(error).__name__}: {error}".removesuffix(": ")


def _arguments(parameters: Mapping[str, inspect.Parameter], values: JsonObject) -> JsonObject:
    """Fill parameters by name. Otherwise the first gets the answer, and the second the row."""
    named = [each for each in parameters.values() if each.kind in _NAMED]
    arguments = {
        each.name: values[usual]
        for each, usual in zip(named, ("output", "row"), strict=False)
        if each.default is each.empty
    }
    if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return arguments | values
    return arguments | {each.name: values[each.name] for each in named if each.name in values}


class _Timeout(BaseException):
    """A check ran out of time. It is no `Exception`, so that the function does not catch it."""


def _raise_timeout() -> None:
    raise _Timeout
