"""The options of a batch. `Project.batch` has them as keywords, and the command as flags."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypedDict

from relaycli.core.flags import Flag
from relaycli.engine.front_end import PathLike


class RowOptions(TypedDict, total=False):
    """How rows are read, run and written, in a batch or an eval."""

    sheet: Annotated[str | None, Flag("Read this sheet of the workbook.", "NAME")]
    map: Annotated[
        Mapping[str, str] | None,
        Flag("Fill a variable from this column. Repeatable.", "VARIABLE=COLUMN", takes=list[str]),
    ]
    """A column's name for each variable that has no column of its own name."""
    attach: Annotated[
        Sequence[str] | None,
        Flag("Send the file that this column names. Repeatable.", "COLUMN", takes=list[str]),
    ]
    """Columns whose cells name files, which join their rows' input."""
    as_shown: Annotated[bool, Flag("Round a workbook's numbers as its sheet does.")]
    limit: Annotated[int | None, Flag("Run only the first N rows.", "N", min=1)]
    sample: Annotated[int | None, Flag("Run N random rows, the same ones each time.", "N", min=1)]
    """They are the same ones each time."""
    unique: Annotated[bool, Flag("Ask once for equal rows, even above temperature 0.")]

    jobs: Annotated[int | None, Flag("Make up to N calls at once.", "N", "--jobs -j", min=1)]
    fresh: Annotated[bool, Flag("Ignore the answers of earlier runs.")]
    wait: Annotated[
        float | str,
        Flag(
            "How long to wait out a rate limit or an outage (default 15m).", "DURATION", takes=str
        ),
    ]
    """Seconds, or a duration such as "12h"."""
    provider_batch: Annotated[bool, Flag("Use the provider's half-price batch service.")]
    pack: Annotated[int | None, Flag("Send up to N rows in one call.", "N", min=1)]

    output: Annotated[
        PathLike | None,
        Flag("Write JSON Lines, .csv, .tsv, .xlsx or .parquet.", "FILE", "--output -o", takes=Path),
    ]
    keep: Annotated[
        Sequence[str] | None,
        Flag("Copy only this input column to the output. Repeatable.", "COLUMN", takes=list[str]),
    ]


class BatchOptions(RowOptions, total=False):
    """What only a batch takes."""

    only_failed: Annotated[
        bool, Flag("Run only the rows that failed or changed since the -o file was written.")
    ]
    where: Annotated[
        str | None,
        Flag("Run only the rows for which this is true. It may use the -o file's columns.", "EXPR"),
    ]
    """Every other row keeps the line that it has in `output`."""
    html: Annotated[
        PathLike | None, Flag("Write a web page on which to check the answers.", "FILE", takes=Path)
    ]
    explode: Annotated[
        str | None, Flag("Write a line for each item of this list in the answer.", "PROPERTY")
    ]
    agreement: Annotated[
        float | str | None,
        Flag(
            "Let a local classifier label the easy rows, so that this share of all rows, "
            "such as 95%, agrees with the model.",
            "SHARE",
            takes=str,
        ),
    ]
    """The share of lines, as 0.95 or "95%", that must be what the model would have said."""
