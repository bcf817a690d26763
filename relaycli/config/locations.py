"""Where profiles files are looked for."""

from collections.abc import Mapping
from pathlib import Path

from relaycli.plumbing.storage import config_folder

FILE_NAME = "relay.yaml"


def profiles_files(
    named: Path | None, environment: Mapping[str, str], start: Path | None = None
) -> tuple[list[Path], list[Path]]:
    """The user's own file, and the one found at or above `start`: each a list of at most one."""
    if named:
        return [named], []
    if variable := environment.get("RELAY_PROFILES"):
        return [Path(variable).expanduser()], []
    own = [path for path in [config_folder() / FILE_NAME] if path.is_file()]
    start = (start or Path()).resolve()
    for folder in (start, *start.parents):
        if (path := folder / FILE_NAME).is_file():
            return own, [] if any(path.samefile(known) for known in own) else [path]
    return own, []
