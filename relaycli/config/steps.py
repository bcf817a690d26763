"""Resolving a recipe's steps: loading the recipes that they name, and splitting into stages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from relaycli.config import templates
from relaycli.config.parser import parse_recipe_file
from relaycli.config.recipes import FILE_OR_PHRASE, RecipeSettings, StepSettings
from relaycli.core.advice import advised
from relaycli.core.errors import UsageError, suggest

COUNT = "count"
"""The name of the column that holds a group's size."""

MAX_STEPS = 1000
"""For one recipe, with the steps of all the recipes that it names."""
MAX_STEP_DEPTH = 20

_OWN_KEYS = {"name", "recipe", "when", "group_by", "vars"}


class Step(NamedTuple):
    """A step, and the recipe that it runs. `profile` is set only if the step itself names one."""

    name: str
    settings: RecipeSettings
    vars: Mapping[str, Any]
    when: str | None
    group_by: Sequence[str]
    profile: str | None
    place: str
    makes_groups: bool = False
    """With an empty `group_by`, it makes one group of all rows."""

    @property
    def templates(self) -> list[str]:
        """The templates that are rendered with the row: its `vars` and its condition."""
        texts = [value for value in self.vars.values() if isinstance(value, str)]
        return [*texts, templates.condition(self.when)] if self.when else texts

    @property
    def used(self) -> frozenset[str]:
        """The names that it takes from the row, or from earlier steps."""
        return self.required | (self.settings.variables - self.vars.keys())

    @property
    def required(self) -> frozenset[str]:
        own = self.settings.required_variables - self.vars.keys()
        return own.union(*map(templates.variables, self.templates))

    def error(self, message: str) -> UsageError:
        return _mistake(self.place, self.name, message)

    def for_members(self) -> "Step":
        """Return the part of a grouping step that looks at each member."""
        own = {"input": self.vars["input"]} if "input" in self.vars else {}
        return self._replace(settings=_MEMBER, vars=own)

    def for_groups(self) -> "Step":
        """Return the rest of a grouping step."""
        others = {name: value for name, value in self.vars.items() if name != "input"}
        return self._replace(vars=others, when=None)


_MEMBER = RecipeSettings.model_construct(prompt=templates.INPUT_ALONE)


class Stage(NamedTuple):
    """The steps that a row takes without waiting for other rows, and the grouping that follows."""

    steps: Sequence[Step]
    grouping: Step | None

    def row_variables(self) -> Iterator[tuple[Step, set[str], set[str]]]:
        """Yield each step with the names that it uses and requires of the row itself."""
        earlier: set[str] = set()
        for step in self.steps:
            yield step, {*step.used} - earlier, {*step.required} - earlier
            earlier.add(step.name)
        last = self.grouping
        if last:
            keys = {key for key in last.group_by if key.partition(".")[0] not in earlier}
            yield last, ({*last.used} - earlier) | keys, ({*last.required} - earlier) | keys


class ResolvedSteps(RecipeSettings):
    """A recipe of steps, ready to be run."""

    resolved: Any

    @cached_property
    def stages(self) -> list[Stage]:
        stages: list[Stage] = []
        steps: list[Step] = []
        for step in self.resolved:
            if step.makes_groups:
                stages.append(Stage(steps, step.for_members()))
                steps = []
            steps.append(step.for_groups() if step.makes_groups else step)
        return [*stages, Stage(steps, None)]

    @cached_property
    def prompt_variables(self) -> frozenset[str]:
        names = {name for _, used, _ in self.stages[0].row_variables() for name in used}
        for before, stage in zip(self.stages, self.stages[1:], strict=False):
            read = {name for _, used, _ in stage.row_variables() for name in used}
            names |= read - group_columns(before)
        return frozenset(names)

    @cached_property
    def required_variables(self) -> frozenset[str]:
        names = {name for _, _, required in self.stages[0].row_variables() for name in required}
        return frozenset(names - self.vars.keys())


def group_columns(before: Stage) -> set[str]:
    """Return the names that the groups of a stage give to the next."""
    keys = before.grouping.group_by if before.grouping else ()
    return {"input", COUNT, *keys, *(key.partition(".")[0] for key in keys)}


def resolve_steps(
    name: str,
    recipe: RecipeSettings,
    recipes: Mapping[str, RecipeSettings],
    load: Callable[[RecipeSettings], RecipeSettings],
) -> ResolvedSteps:
    """Find and `load` each step's recipe. Raises `UsageError`, with the line of the mistake."""
    return _resolved([name], recipe, recipes, load, count(1))


def _resolved(
    path: Sequence[str],
    recipe: RecipeSettings,
    recipes: Mapping[str, RecipeSettings],
    load: Callable[[RecipeSettings], RecipeSettings],
    numbers: Iterator[int],
) -> ResolvedSteps:
    """`path` names the recipes that lead to this one, and `numbers` counts the steps of all."""
    steps: list[Step] = []
    for given in recipe.steps or ():
        _require_within_limits(given, path, next(numbers))
        name, settings = _recipe_of(given, recipes, load, path)
        if settings.steps:
            settings = _resolved([*path, name], settings, recipes, load, numbers)
        step = Step(
            name=given.name,
            settings=settings,
            vars=given.vars,
            when=given.when,
            group_by=given.group_by or (),
            profile=given.profile,
            place=given.place,
            makes_groups=given.group_by is not None,
        )
        if any(step.name == earlier.name for earlier in steps):
            raise step.error("an earlier step has that name")
        unused = min(step.vars.keys() - settings.variables, default=None)
        if unused:
            advice = suggest(unused, sorted(settings.variables))
            raise step.error(f"its recipe has no variable '{unused}'. {advice}")
        if step.makes_groups and "input" not in settings.variables:
            raise step.error("its recipe has no {{ input }} to put the group's members in")
        if isinstance(settings, ResolvedSteps) and len(settings.stages) > 1:
            raise step.error("its recipe makes groups, so it gives no answer for one row")
        steps.append(step)
    fields = {key: getattr(recipe, key) for key in recipe.model_fields_set - _OWN_KEYS}
    own_vars = {} if isinstance(recipe, StepSettings) else recipe.vars
    return ResolvedSteps.model_construct(**fields, vars=own_vars, resolved=steps)


def _require_within_limits(step: StepSettings, path: Sequence[str], number: int) -> None:
    if len(path) > MAX_STEP_DEPTH:
        problem = f"nests its steps past the limit of {MAX_STEP_DEPTH} levels"
    elif number > MAX_STEPS:
        problem = f"is past the limit of {MAX_STEPS:,} steps, counting those of its steps' recipes"
    else:
        return
    raise _mistake(step.place, step.name, f"'{path[0]}' {problem}")


def _recipe_of(
    step: StepSettings,
    recipes: Mapping[str, RecipeSettings],
    load: Callable[[RecipeSettings], RecipeSettings],
    ancestors: Sequence[str],
) -> tuple[str, RecipeSettings]:
    name = step.recipe or f"{ancestors[-1]}.{step.name}"
    try:
        if step.recipe and FILE_OR_PHRASE.search(name):
            name = str((step.folder / name).resolve())
            named = parse_recipe_file(Path(name))
        elif step.recipe and name not in recipes:
            raise UsageError(f"there is no recipe '{name}'. {suggest(name, recipes)}")
        else:
            named = recipes[name] if step.recipe else step.model_copy(update={"vars": {}})
        if name in ancestors:
            raise UsageError(f"the recipes make a circle: {' → '.join([*ancestors, name])}")
        settings = load(named)
        if step.recipe:
            own = load(step)
            keys = own.model_fields_set - _OWN_KEYS
            settings = settings.model_copy(update={key: getattr(own, key) for key in keys})
            fault = settings.misplaced_key()
            if fault:
                raise UsageError(fault)
    except UsageError as error:
        raise _mistake(step.place, step.name, error.message) from None
    return name, settings


def _mistake(place: str, name: str, message: str) -> UsageError:
    return UsageError(advised(place and f"{place}: ", f"step '{name}': ", message))
