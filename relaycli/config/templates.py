"""Prompt templates: Jinja, sandboxed. A value is inserted as it is, never rendered again."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from relaycli.core.errors import UsageError
from relaycli.plumbing.jsontext import as_text
from relaycli.plumbing.limits import MAX_INPUT_BYTES, in_mib

if TYPE_CHECKING:
    from jinja2 import Environment, Template

# The whole of `ask`, the commonest recipe, which should not wait for Jinja's import.
INPUT_ALONE = "{{ input }}"


def _printable(value: object) -> object:
    """JSON values print as JSON, not as Python."""
    return as_text(value) if value is None or isinstance(value, bool | list | dict) else value


@cache
def _environment() -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, finalize=_printable
    )
    # Or a variable named `range` or `namespace` would never be missed.
    environment.globals.clear()
    return environment


@lru_cache(maxsize=64)
def _compile(template: str) -> "Template":
    return _environment().from_string(template)


@lru_cache(maxsize=64)
def variables(template: str) -> frozenset[str]:
    """The names that a template needs. Raises `ValueError` if it is no template."""
    if template == INPUT_ALONE:
        return frozenset({"input"})
    if "{" not in template:
        return frozenset()
    from jinja2 import TemplateSyntaxError, meta, nodes

    try:
        tree = _environment().parse(template)
        # The analysis works constants out, and a stranger's `{{ 9**(9**9) }}` would never load.
        for constant in tree.find_all(nodes.Const):
            constant.value = 0
        return frozenset(meta.find_undeclared_variables(tree))
    except (TemplateSyntaxError, RecursionError) as error:
        cause = str(getattr(error, "message", error)).rstrip(".")
        advice = "Put literal braces inside {% raw %}…{% endraw %}."
        raise ValueError(f"the template is malformed: {cause}. {advice}") from None


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill in a template. Raises `UsageError` if it fails or its output is too long."""
    if template == INPUT_ALONE:
        return as_text(values["input"])
    if "{" not in template:
        return template
    pieces, length = [], 0
    try:
        for piece in _compile(template).generate(values):
            pieces.append(piece)
            if (length := length + len(piece)) > 2 * MAX_INPUT_BYTES:
                raise OverflowError(
                    f"the prompt is past the limit of {in_mib(2 * MAX_INPUT_BYTES)}"
                )
    except Exception as error:  # An expression in a template can raise anything.
        raise UsageError(f"The recipe's template failed: {error}") from None
    return "".join(pieces)
