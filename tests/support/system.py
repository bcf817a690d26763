"""What the tests do differently on Windows."""

import os
import sys
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = "WINEDLLOVERRIDES" in os.environ

only_on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows does this")

if IS_WINDOWS:
    resource = None  # Tests that set limits are skipped.
else:
    import resource  # noqa: F401

# Windows cannot open a socket or a temporary file without these.
NEEDED_VARIABLES = {}
if IS_WINDOWS:
    names = ("SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERNAME", "WINEDLLOVERRIDES")
    NEEDED_VARIABLES = {name: os.environ[name] for name in names if name in os.environ}
    NEEDED_VARIABLES["HF_HUB_DISABLE_SYMLINKS"] = "1"  # Wine 8 only pretends to make them.
    NEEDED_VARIABLES["SHELL"] = "bash"  # As in Git Bash, so `relay serve` prints the same lines.


def variables_for_home(home):
    """The variables of a user who has this home folder, and nothing else."""
    if not IS_WINDOWS:
        return {"HOME": str(home)}
    return NEEDED_VARIABLES | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "XDG_CACHE_HOME": str(Path(home, ".cache")),
        "XDG_CONFIG_HOME": str(Path(home, ".config")),
        "XDG_DATA_HOME": str(Path(home, ".local/share")),
    }
