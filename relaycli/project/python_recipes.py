"""Recipes that are given to a `Project` as a mapping or a `Recipe`, and not by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from relaycli.config.generation import generation_of
from relaycli.config.recipes import RecipeSettings
from relaycli.core.errors import UsageError
from relaycli.core.json_model import faults_of
from relaycli.engine.recipe import Recipe
from relaycli.project.keywords import RunOptions


class _FunctionRecipe(RecipeSettings):
    """A recipe whose prompt comes from a function, with a variable for each parameter."""

    function: Callable[..., str]
    parameters: dict[str, inspect.Parameter]
    """The function's parameters, keyed by the name of the variable that fills each."""

    @property
    def prompt_variables(self) -> frozenset[str]:
        return frozenset(self.parameters)

    def render_prompt(self, values: Mapping[str, object]) -> str:
        by_name = {n: p for n, p in self.parameters.items() if p.kind == p.KEYWORD_ONLY}
        by_position = [values.get(name) for name in self.parameters if name not in by_name]
        return self.function(*by_position, **{p.name: values.get(n) for n, p in by_name.items()})


def as_settings(
    recipe: Mapping[str, Any] | Recipe[...], text: str | None, options: RunOptions
) -> tuple[RecipeSettings, RunOptions]:
    """Convert a recipe to settings. What those cannot hold is moved into the returned options."""
    if isinstance(recipe, Mapping):
        try:
            return RecipeSettings.model_validate(dict(recipe)), options
        except ValidationError as error:
            raise UsageError("\n".join(faults_of(error, "recipe"))) from None
    if not isinstance(recipe, Recipe):
        raise TypeError(f"A recipe is a name, a path, a mapping or a Recipe, not {recipe!r}")
    parameters = _parameters(recipe.prompt, takes_input=bool(text or options.get("files")))
    first = next(iter(parameters), "input")
    variable_of = {"input": first} | {p.name: name for name, p in parameters.items()}
    settings = _FunctionRecipe.model_construct(
        function=recipe.prompt,
        parameters=parameters,
        profile=recipe.profile,
        vars={name: p.default for name, p in parameters.items() if p.default is not p.empty},
        examples=[{variable_of.get(k, k): v for k, v in e.items()} for e in recipe.examples],
        **generation_of(recipe),
    )
    system, schema = options.get("system"), options.get("schema")
    return settings, options | {
        "system": recipe.system_prompt if system is None else system,
        "schema": recipe.schema if schema is None else schema,
        "tools": [*recipe.tools, *(options.get("tools") or ())],
        "max_steps": options.get("max_steps") or recipe.max_steps,
    }


def _parameters(function: Callable[..., str], *, takes_input: bool) -> dict[str, inspect.Parameter]:
    """Name a variable for each parameter. If the run has text or files, the first is `input`."""
    every = inspect.signature(function).parameters.values()
    named = {p.name: p for p in every if p.kind != p.VAR_KEYWORD}
    if takes_input and named and "input" not in named:
        return {"input": named.pop(next(iter(named))), **named}
    return named
