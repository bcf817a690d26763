"""The options of a batch. `Project.batch` has them as keywords, and the command as flags."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from relaycli.engine.front_end import PathLike


class RowOptions(TypedDict, total=False):
    """How rows are read, run and written, in a batch or an eval."""

    sheet: str | None
    map: Mapping[str, str] | None
    """A column's name for each variable that has no column of its own name."""
    attach: Sequence[str] | None
    """Columns whose cells name files, which join their rows' input."""
    as_shown: bool
    limit: int | None
    sample: int | None
    """So many rows, picked at random. They are the same ones each time."""
    unique: bool
    """Equal rows share one answer."""

    jobs: int | None
    fresh: bool
    wait: float | str
    """Seconds, or a duration such as "12h"."""
    provider_batch: bool

    output: PathLike | None
    keep: Sequence[str] | None


class BatchOptions(RowOptions, total=False):
    """What only a batch takes."""

    only_failed: bool
    explode: str | None
    agreement: float | str | None
    """The share of lines, as 0.95 or "95%", that must be what the model would have said."""
