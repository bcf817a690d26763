"""Prompt templates: Jinja, sandboxed. A value is inserted as it is, never rendered again."""

from collections.abc import Mapping
from functools import lru_cache

from relaycli.core.errors import UsageError
from relaycli.plumbing.jsontext import as_text

# The whole of `ask`, the commonest recipe, which should not wait for Jinja's import.
INPUT_ALONE = "{{ input }}"


@lru_cache(maxsize=64)
def variables(template: str) -> frozenset[str]:
    """The names that a template needs. Raises `ValueError` if it is no template."""
    if template == INPUT_ALONE:
        return frozenset({"input"})
    if "{" not in template:
        return frozenset()
    from relaycli.config.jinja import undeclared_names

    return undeclared_names(template)


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill in a template. Raises `UsageError` if it fails, or passes a limit of time or size."""
    if template == INPUT_ALONE:
        return as_text(values["input"])
    if "{" not in template:
        return template
    from relaycli.config import jinja

    used = {name: values[name] for name in variables(template) if name in values}
    try:
        if jinja.only_inserts(template):
            return jinja.render(template, used)
        return jinja.render_apart(template, used)
    except Exception as error:  # An expression in a template can raise anything.
        raise UsageError(f"The recipe's template failed: {error}") from None
