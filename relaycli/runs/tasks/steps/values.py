"""What a step sees of its row: whether it runs, and with which values."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache

from relaycli.config import jinja, templates
from relaycli.config.operands import CellError, operands
from relaycli.config.steps import Step
from relaycli.core.errors import UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.runs.tasks.task import Input, Task

_ONE_NAME = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_tested_names = cache(jinja.tested_names)


def values_for(step: Step, values: JsonObject, null_steps: Collection[str]) -> JsonObject | None:
    """Return the values for a step's recipe, or `None` if it is null. Raises `UsageError`."""
    if _needs_any(step, null_steps) or not is_chosen(step, values, null_steps):
        return None
    return values | {name: _filled(given, values) for name, given in step.vars.items()}


def bind_step(
    step: Step,
    task: Task[Input],
    values: JsonObject,
    files: Sequence[FilePart],
    earlier: Collection[str],
    null_steps: Collection[str],
) -> Input | None:
    """Make a step's input, unless it is null. The row's files go where the row's `input` goes."""
    own = values_for(step, values, null_steps)
    if own is None:
        return None
    if files and "input" not in earlier:
        given = (text for text in step.vars.values() if isinstance(text, str))
        from_row = step.settings.variables - step.vars.keys()
        if "input" in from_row.union(*map(templates.variables, given)):
            return task.bind(own, *files)
    return task.bind(own)


def is_chosen(step: Step, values: JsonObject, null_steps: Collection[str]) -> bool:
    """Whether a step's condition holds. One that looks into a null step does not."""
    if not step.when:
        return True
    return _holds(step.when, values, null_steps)


def may_be_chosen(step: Step, known: JsonObject, null_steps: Collection[str]) -> bool:
    """Whether a step may take a row of which only some values are known."""
    if _needs_any(step, null_steps):
        return False
    if not step.when:
        return True
    for part in jinja.conjuncts(templates.without_braces(step.when)):
        if templates.variables(templates.condition(part)) <= known.keys():
            with suppress(UsageError):
                if not _holds(part, known, null_steps):
                    return False
    return True


def _holds(expression: str, values: JsonObject, null_steps: Collection[str]) -> bool:
    names = templates.variables(templates.condition(expression)) & values.keys()
    cells = operands({name: values[name] for name in names if name not in null_steps})
    try:
        return templates.holds(expression, values | cells)
    except Exception as error:  # An expression can raise anything.
        if not isinstance(error, CellError) and not names.isdisjoint(null_steps):
            return False
        raise UsageError(f"Its condition failed: {error}") from None


def require_fields(step: Step, schemas: Mapping[str, JsonSchema | None]) -> None:
    """Raise `UsageError` if a step reads a field that an earlier one cannot have."""
    read = {pair for text in step.templates for pair in jinja.fields_read(text)}
    read |= {p for text in _prompts(step) for p in jinja.fields_read(text) if p[0] not in step.vars}
    read |= {(key.split(".")[0], key.split(".")[1]) for key in step.group_by if "." in key}
    for name, field in sorted(pair for pair in read if pair[0] in schemas):
        schema = schemas[name]
        if schema is None:
            raise step.error(f"'{name}' has no schema, so it is a text with no field '{field}'")
        known = Shape(schema).properties
        if known and field not in known:
            raise step.error(f"'{name}' has no field '{field}'. {suggest(field, known)}")
    _require_possible(step, schemas)


def _require_possible(step: Step, schemas: Mapping[str, JsonSchema | None]) -> None:
    """Raise `UsageError` for slips that would run: a value that no step gives, or no braces."""
    for name, field, value in jinja.compared_values(templates.condition(step.when or "true")):
        schema = schemas.get(name)
        if schema is None or value is None:
            continue
        shape = Shape(schema)
        if field is None and shape.properties:
            example = f"{name}.{next(iter(shape.properties))}"
            raise step.error(f"'{name}' is an object. Compare a field, as in {example}")
        choices = shape.resolved(shape.properties.get(field) if field else shape.root).get("enum")
        if choices and isinstance(value, str) and value not in choices:
            advice = suggest(value, list(map(str, choices)))
            raise step.error(f"'{field or name}' is never '{value}'. {advice}")
    for variable, given in step.vars.items():
        name, _, field = str(given).partition(".")
        if name in schemas and (field.isidentifier() or (variable == "input" and not field)):
            raise step.error(f"'{given}' would be sent as it is. Write '{{{{ {given} }}}}'")


def _needs_any(step: Step, null_steps: Collection[str]) -> bool:
    return bool(null_steps) and not needed_names(step).isdisjoint(null_steps)


def needed_names(step: Step) -> set[str]:
    """Return the names that must not be null. One that is tested, as in `{% if x %}`, may be."""
    tested = {name for text in _prompts(step) for name in _tested_names(text)}
    needed = {*step.settings.prompt_variables} - step.vars.keys() - tested
    for given in step.vars.values():
        if isinstance(given, str):
            needed |= templates.variables(given) - _tested_names(given)
    return needed


def _prompts(step: Step) -> list[str]:
    return [step.settings.template, step.settings.system or ""]


def _filled(given: object, values: JsonObject) -> object:
    if not isinstance(given, str):
        return given
    found = _ONE_NAME.fullmatch(given)
    if found and found[1] in values:
        return values[found[1]]  # So that an object stays one.
    return templates.render(given, values)
