"""Prompt templates: Jinja, sandboxed. A value is inserted as it is, never rendered again."""

from collections.abc import Mapping
from functools import lru_cache

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import as_text

# The whole of `ask`, the commonest recipe, which should not wait for Jinja's import.
INPUT_ALONE = "{{ input }}"


@lru_cache(maxsize=64)
def variables(template: str) -> frozenset[str]:
    """Return the names that a template needs. Raises `ValueError` if it is no template."""
    if template == INPUT_ALONE:
        return frozenset({"input"})
    if "{" not in template:
        return frozenset()
    from relaycli.config.jinja import undeclared_names

    return undeclared_names(template)


@lru_cache(maxsize=256)
def tested_names(template: str) -> frozenset[str]:
    """Return the variables that a template tests for truth, and so can do without."""
    if "{%" not in template and " if " not in template and " or " not in template:
        return frozenset()  # So that a plain template loads no Jinja.
    from relaycli.config import jinja

    return frozenset(jinja.tested_names(template))


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill in a template. Raises `UsageError` if it fails, or passes a limit of time or size."""
    if template == INPUT_ALONE:
        return as_text(values["input"])
    if "{" not in template:
        return template
    try:
        return _rendered(template, values)
    except Exception as error:  # An expression in a template can raise anything.
        raise UsageError(f"The recipe's template failed: {error}") from None


def without_braces(expression: str) -> str:
    """Return an expression without the braces that it may be written in."""
    bare = expression.strip()
    if bare.startswith("{{") and bare.endswith("}}"):
        return bare[2:-2]
    return bare


def condition(expression: str) -> str:
    """Return a template that gives `false` where an expression holds."""
    return f"{{{{ not ({without_braces(expression)}) }}}}"


def holds(expression: str, values: Mapping[str, object]) -> bool:
    """Evaluate an expression, within a template's limits. It may raise anything."""
    from relaycli.config.operands import CellError

    result = _rendered(condition(expression), values, is_condition=True)
    if result not in ("true", "false"):
        raise CellError(result)
    return result == "false"


def _rendered(template: str, values: Mapping[str, object], *, is_condition: bool = False) -> str:
    from relaycli.config import jinja

    used = {name: values[name] for name in variables(template) if name in values}
    render = jinja.render if jinja.is_cheap(template) else jinja.render_in_subprocess
    return render(template, used, is_condition)
