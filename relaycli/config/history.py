"""The `history` setting: how much the log keeps. Only the user's own file can set it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast, get_args

from relaycli.config.locations import FILE_NAME
from relaycli.config.model import Config
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.storage import config_folder

History = Literal["text", "spend", "off"]


def parse_history(given: str) -> History:
    """Read the setting in any letter case. Raises `UsageError`."""
    name = given.strip().lower()
    if name not in get_args(History):
        raise UsageError(
            f"'{given}' is no setting for the history. {suggest(name, get_args(History))}"
        )
    return cast("History", name)


def chosen_history(config: Config, warn: Callable[[str], object]) -> History:
    """Return `RELAY_HISTORY`, or else the setting of the user's own file, in use or not."""
    own = config_folder() / FILE_NAME
    settings = {path.resolve(): history for path, history in config.history.items()}
    for path in settings.keys() - {own.resolve()}:
        warn(f"'history' counts only in your own {own}, and is ignored in {path}.")
    if given := os.environ.get("RELAY_HISTORY"):
        try:
            return parse_history(given)
        except UsageError as error:
            raise UsageError(f"RELAY_HISTORY: {error}") from None
    if own in config.files or not own.is_file():
        return parse_history(settings.get(own.resolve(), "text"))
    return _history_in(own)


def _history_in(path: Path) -> History:
    from relaycli.config.document import YamlFile

    with suppress(UsageError):
        node = YamlFile(path).members().get("history")
        return parse_history(str(node.content)) if node else "text"
    return "spend"  # The file is damaged, and may have asked for no text.
