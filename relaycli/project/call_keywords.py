"""The options of whatever calls a model, whether it runs a recipe or not.

They stand apart from `keywords`, which commands such as `exec` would be slow to import.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from relaycli.core.flags import Flag
from relaycli.engine.front_end import PathLike

if TYPE_CHECKING:
    from relaycli.store.cassette import Cassette


class ServerKeywords(TypedDict, total=False):
    """Another server or key for the model."""

    base_url: Annotated[str | None, Flag("Send calls to this server.", "URL")]
    api_key_env: Annotated[str | None, Flag("Read the key from this variable.", "NAME")]


class CassetteKeywords(TypedDict, total=False):
    """A cassette for one run, in place of the project's."""

    record: Annotated[
        PathLike | None, Flag("Call the model, and add each call to FILE.", "FILE", takes=Path)
    ]
    replay: Annotated[
        PathLike | None, Flag("Answer from FILE, and never call a model.", "FILE", takes=Path)
    ]
    cassette: Annotated[
        "PathLike | Cassette | None",
        Flag("Replay what is in FILE, and record what is missing.", "FILE", takes=Path),
    ]
    any_model: Annotated[bool, Flag("Also replay calls that were recorded with another model.")]
    rerun_tools: Annotated[bool, Flag("Run a tool again that a killed run had started.")]
