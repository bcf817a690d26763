"""Loading the profiles files that apply, and finding the default target."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from relaycli.config.builtin import BUILT_IN_RECIPES
from relaycli.config.locations import profiles_files
from relaycli.config.model import Config
from relaycli.config.recipes import RecipeSettings
from relaycli.config.trust import Approval, approval_for


class LoadedConfig(NamedTuple):
    """The merged settings, and the approval that they may need."""

    config: Config
    approval: Approval | None
    """For the file that was found rather than named, if there is one."""

    @property
    def pending(self) -> Approval | None:
        return self.approval if self.approval and not self.approval.granted else None


def load_config(
    named: Path | None, environment: Mapping[str, str], start: Path | None = None
) -> LoadedConfig:
    """Load the named file, or else the user's own and the nearest one at or above `start`."""
    own, found = profiles_files(named, environment, start)
    # Validating the built-in templates would import Jinja on every run. A test does it instead.
    recipes = {n: RecipeSettings.model_construct(None, **r) for n, r in BUILT_IN_RECIPES.items()}
    config = Config(recipes=recipes)
    if not own and not found:
        return LoadedConfig(config, None)

    from relaycli.config.parser import parse_profiles_files

    layers = parse_profiles_files([*own, *found])
    if own:
        config = config.overridden_by(layers[0])
    if not found:
        return LoadedConfig(config, None)
    return LoadedConfig(config.overridden_by(layers[-1]), approval_for(layers[-1], config))


def default_target(config: Config, environment: Mapping[str, str]) -> str | None:
    """Return the target to use when neither the command nor the recipe names one."""
    return environment.get("RELAY_MODEL") or config.default
