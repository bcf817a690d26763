"""Where the system keeps a user's settings, data and caches."""

import os
import sys
from pathlib import Path
from typing import Literal

import platformdirs

if sys.platform == "win32":
    TEMPORARY_FOLDER_VARIABLES = ["TMPDIR", "TEMP", "TMP"]
else:
    TEMPORARY_FOLDER_VARIABLES = ["TMPDIR"]

_USUAL = {
    "config": platformdirs.user_config_path,
    "data": platformdirs.user_data_path,
    "cache": platformdirs.user_cache_path,
}


def user_folder(kind: Literal["config", "data", "cache"]) -> Path:
    """Return relay's folder of a kind. XDG_CACHE_HOME and its like move it, on Windows too."""
    chosen = Path(os.environ.get(f"XDG_{kind.upper()}_HOME", ""))
    if chosen.is_absolute():
        return chosen / "relay"
    return _USUAL[kind]("relay", appauthor=False)
