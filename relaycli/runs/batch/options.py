"""The options of a batch. `Project.batch` has them as keywords, and the command as flags."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypedDict

from relaycli.core.flags import Flag
from relaycli.engine.front_end import PathLike


class RowOptions(TypedDict, total=False):
    """How rows are read, run and written, in a batch or an eval."""

    sheet: Annotated[str | None, Flag("The workbook's sheet.", "NAME")]
    map: Annotated[
        Mapping[str, str] | None,
        Flag("Fill a variable. Repeatable.", "VARIABLE=COLUMN", takes=list[str]),
    ]
    """A column's name for each variable that has no column of its own name."""
    attach: Annotated[
        Sequence[str] | None, Flag("Add the file that a cell names.", "COLUMN", takes=list[str])
    ]
    """Columns whose cells name files, which join their rows' input."""
    as_shown: Annotated[bool, Flag("Round a workbook's numbers as its sheet does.")]
    limit: Annotated[int | None, Flag("Only the first rows.", "N", min=1)]
    sample: Annotated[int | None, Flag("N rows at random.", "N", min=1)]
    """They are the same ones each time."""
    unique: Annotated[bool, Flag("Equal rows share one answer.")]

    jobs: Annotated[int | None, Flag("Rows at once.", "N", "--jobs -j", min=1)]
    fresh: Annotated[bool, Flag("Ignore the answers of earlier runs.")]
    wait: Annotated[float | str, Flag("Sit out a limit or outage (15m).", "DURATION", takes=str)]
    """Seconds, or a duration such as "12h"."""
    provider_batch: Annotated[bool, Flag("Use the provider's half-price batch service.")]
    pack: Annotated[int | None, Flag("Send up to N rows in one call.", "N", min=1)]

    output: Annotated[
        PathLike | None,
        Flag("Write JSON Lines, .csv, .tsv, .xlsx or .parquet.", "FILE", "--output -o", takes=Path),
    ]
    keep: Annotated[
        Sequence[str] | None, Flag("Write only this input. Repeatable.", "COLUMN", takes=list[str])
    ]


class BatchOptions(RowOptions, total=False):
    """What only a batch takes."""

    only_failed: Annotated[bool, Flag("Redo only what failed or changed in the -o file.")]
    where: Annotated[
        str | None, Flag("Only the rows for which this is true. It sees the -o file too.", "EXPR")
    ]
    """Every other row keeps the line that it has in `output`."""
    html: Annotated[
        PathLike | None, Flag("Write a web page on which to check the answers.", "FILE", takes=Path)
    ]
    explode: Annotated[str | None, Flag("A line for each of its items.", "PROPERTY")]
    agreement: Annotated[
        float | str | None,
        Flag(
            "Ask only until a local classifier agrees on, say, 95% of the lines.",
            "SHARE",
            takes=str,
        ),
    ]
    """The share of lines, as 0.95 or "95%", that must be what the model would have said."""
