"""Which profiles files count, and which target they lead to."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from relaycli.config.builtin import built_in_recipes
from relaycli.config.model import Config
from relaycli.config.trust import Approval, approval_for
from relaycli.core.storage import config_folder

FILE_NAME = "relay.yaml"


class LoadedConfig(NamedTuple):
    config: Config
    approval: Approval | None
    """For the file that was found rather than named, if there is one."""

    @property
    def pending(self) -> Approval | None:
        return self.approval if self.approval and not self.approval.granted else None


def load_config(
    named: Path | None, environment: Mapping[str, str], start: Path | None = None
) -> LoadedConfig:
    """The named file, or else the nearest one at or above `start`, laid over the user's own."""
    if named := named or _path_or_none(environment.get("RELAY_PROFILES")):
        own, found = [named], []
    else:
        own = [path for path in [config_folder() / FILE_NAME] if path.is_file()]
        found = _nearest((start or Path()).resolve(), own)
    config = Config(recipes=built_in_recipes())
    if not own and not found:
        return LoadedConfig(config, None)

    from relaycli.config.parser import parse_profiles_files

    layers = parse_profiles_files([*own, *found])
    if own:
        config = config.under(layers[0])
    if not found:
        return LoadedConfig(config, None)
    return LoadedConfig(config.under(layers[-1]), approval_for(layers[-1], config))


def default_target(config: Config, environment: Mapping[str, str]) -> str | None:
    """The target when neither the command nor the recipe names one."""
    return environment.get("RELAY_MODEL") or config.default


def _path_or_none(text: str | None) -> Path | None:
    return Path(text).expanduser() if text else None


def _nearest(start: Path, own: list[Path]) -> list[Path]:
    for folder in (start, *start.parents):
        if (path := folder / FILE_NAME).is_file():
            return [] if any(path.samefile(known) for known in own) else [path]
    return []
