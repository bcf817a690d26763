"""Jinja's filters and tests for numbers and booleans, which would take an `Operand` for text."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from jinja2 import Environment

from relaycli.config.operands import Operand, as_number


def teach_operands(environment: Environment) -> None:
    """Make an environment's filters and tests see a cell's value. Other values pass unchanged."""
    filters: dict[str, Any] = environment.filters
    tests: dict[str, Any] = environment.tests
    for name in ("abs", "round"):
        filters[name] = _converting(filters[name], as_number)
    for name in ("int", "float"):
        filters[name] = _converting(filters[name], _number_or_text)
    for name in ("min", "max", "sort"):
        filters[name] = _ordering_by_value(filters[name])
    filters["string"] = _converting(filters["string"], str)
    for name in ("none", "boolean", "true", "false", "number", "integer", "float", "string"):
        tests[name] = _converting(tests[name], _value_or_text)


def _converting(function: Callable[..., Any], convert: Callable[[Operand], object]) -> Any:
    def converted(value: object, *args: object, **kwargs: object) -> Any:
        if isinstance(value, Operand):
            value = convert(value)
        return function(value, *args, **kwargs)

    return converted


def _number_or_text(cell: Operand) -> object:
    value = cell.known_value()
    return value if isinstance(value, int | float) else str(cell)


def _value_or_text(cell: Operand) -> object:
    return None if cell.typed is None else _number_or_text(cell)


def _ordering_by_value(function: Callable[..., Any]) -> Any:
    """To ignore case, Jinja would order lowercase copies, which are plain text."""

    @wraps(function)
    def ordered(environment: Environment, values: Any, *args: object, **kwargs: Any) -> Any:
        items = list(values)
        if any(isinstance(item, Operand) and not isinstance(item.typed, str) for item in items):
            kwargs["case_sensitive"] = True
        return function(environment, items, *args, **kwargs)

    return ordered
