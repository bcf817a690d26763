"""The kinds of table that results can be written as, by the file's suffix."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, Protocol

from relaycli.core.extras import require_extra
from relaycli.runs.output.delimited import DELIMITERS
from relaycli.runs.output.layout import Line

_BINARY = {".xlsx": ("workbook", "documents"), ".parquet": ("parquet", "parquet")}

Counts = Mapping[str, Counter[str]]
"""How often each value was given, by property."""


class BinaryTable(Protocol):
    """A module for a format that is written whole, once all lines are known."""

    def write_lines(
        self,
        file: BinaryIO,
        names: Sequence[str],
        lines: Iterable[Line],
        types: Mapping[str, object],
        counts: Counts,
    ) -> None: ...

    def read_lines(self, path: Path) -> Iterator[Line]: ...


def binary_table(path: Path) -> BinaryTable | None:
    """Import the module for a workbook or a Parquet file."""
    if path.suffix.lower() not in _BINARY:
        return None
    module, extra = _BINARY[path.suffix.lower()]
    require_extra(extra)
    return import_module(f"relaycli.runs.output.{module}")


def is_table(path: Path) -> bool:
    """Whether results go to this file as a table. Any other gets JSON Lines."""
    return path.suffix.lower() in DELIMITERS | _BINARY


def partial_path(path: Path) -> Path:
    """Return the file in which an output's finished rows grow. A binary format cannot grow."""
    suffix = ".csv" if path.suffix.lower() in _BINARY else path.suffix
    return path.with_name(f"{path.stem}.partial{suffix}")
