"""`relay recipes`"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from typer import Argument

from relaycli.cli.render import output
from relaycli.cli.shared_options import AsJson, ProfilesOptions
from relaycli.config.recipes import RecipeSettings
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_line
from relaycli.core.plumbing.text import one_line


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """A recipe is shown as YAML, which can be saved, edited and run."""

    name: Annotated[str | None, Argument(metavar="RECIPE", help="The recipe to show.")] = None
    as_json: AsJson = False

    def run(self) -> None:
        recipes = {
            name: self._try_loading(each) for name, each in self.loaded.config.recipes.items()
        }
        self.warn_if_unapproved()
        if self.name and self.name not in recipes:
            raise UsageError(f"There is no recipe '{self.name}'. {suggest(self.name, recipes)}")
        if self.as_json:
            for name in [self.name] if self.name else recipes:
                output.write(json_line({"name": name, **_fields(recipes[name])}))
        elif self.name:
            import yaml

            text = yaml.safe_dump(_fields(recipes[self.name]), sort_keys=False, allow_unicode=True)
            output.line(text.rstrip())
        else:
            rows = [[name, _variables(each), _description(each)] for name, each in recipes.items()]
            output.table([["RECIPE", "VARIABLES", "DESCRIPTION"], *rows])

    def _try_loading(self, recipe: RecipeSettings) -> RecipeSettings:
        """Return the recipe with its files loaded, or as it is if they are unapproved or bad."""
        if not (self.loaded.pending and recipe.private_files):
            with suppress(UsageError):
                return recipe.loaded()
        return recipe


def _fields(recipe: RecipeSettings) -> JsonObject:
    fields = recipe.model_dump(exclude_defaults=True)
    if recipe.steps:
        fields["steps"] = [{"name": step.name} | _fields(step) for step in recipe.steps]
    return {name.removeprefix("answer_"): value for name, value in fields.items()}


def _description(recipe: RecipeSettings) -> str:
    steps = " → ".join(step.name for step in recipe.steps or ())
    return recipe.description or steps or " ".join(recipe.command or ())


def _variables(recipe: RecipeSettings) -> str:
    def shown(name: str) -> str:
        default = recipe.vars.get(name)
        return name if default is None else f"{name}={one_line(as_text(default), 20)}"

    return ", ".join(map(shown, sorted(recipe.variables)))
