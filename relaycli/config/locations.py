"""Where profiles files are looked for."""

from collections.abc import Mapping
from pathlib import Path

from relaycli.core.plumbing.storage import config_folder

FILE_NAME = "relay.yaml"


def profiles_files(
    named: Path | None, environment: Mapping[str, str], start: Path | None = None
) -> tuple[list[Path], list[Path]]:
    """Return the named or the user's own file, and the one found at or above `start`.

    Each is a list of at most one path.
    """
    if named:
        return [named], []
    if variable := environment.get("RELAY_PROFILES"):
        return [Path(variable).expanduser()], []
    own_path = config_folder() / FILE_NAME
    own = [own_path] if own_path.is_file() else []
    start = (start or Path()).resolve()
    for folder in (start, *start.parents):
        path = folder / FILE_NAME
        if path.is_file():
            return own, [] if own and path.samefile(own_path) else [path]
    return own, []
