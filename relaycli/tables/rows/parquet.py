"""Rows from a Parquet file, or from the parts of one table."""

import math
import struct
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from relaycli.core.errors import UsageError
from relaycli.core.inputs import opened
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.limits import MAX_EXPANDED_BYTES, in_mib
from relaycli.tables.rows.columns import Columns
from relaycli.tables.rows.spooled import cell_text

_MAX_ROWS_AT_ONCE = 256
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_rows(paths: Sequence[Path], root: Path, columns: Columns) -> Iterator[JsonObject]:
    """Read rows, under the names of the recipe's variables.

    A folder such as `year=2026` between `root` and a file is a column of its rows.
    """
    for path in paths:
        folders = (unquote(part).partition("=") for part in path.relative_to(root).parts[:-1])
        shared = {
            key: None if value == _NULL_PARTITION else value
            for key, is_pair, value in folders
            if is_pair
        }
        names: list[str] = []
        for own in parquet_records(path):
            record = own | {name: cell for name, cell in shared.items() if name not in own}
            names = names or columns.names_for(record, str(path))
            if columns.lacking(names):
                raise columns.missing_error(names, str(path))
            yield dict(zip(names, record.values(), strict=True))


def parquet_records(path: Path) -> Iterator[JsonObject]:
    """Read a file's records as they stand."""
    with opened(path) as file:
        try:
            table = ParquetFile(file)
            for group in range(table.num_row_groups):
                yield from _group_records(table, group, path)
        except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
            raise UsageError(f"{path} is damaged, or is no Parquet file ({error})") from None


def _group_records(table: Any, group: int, path: Path) -> Iterator[JsonObject]:
    limit = in_mib(MAX_EXPANDED_BYTES)
    too_large = UsageError(f"{path} has a row group that expands past the limit of {limit}")
    if (stated := table.metadata.row_group(group).total_byte_size) > MAX_EXPANDED_BYTES:
        raise too_large
    at_once, size = min(MAX_EXPANDED_BYTES // max(stated, 1), _MAX_ROWS_AT_ONCE), 0
    for batch in table.iter_batches(at_once, [group], use_threads=False):
        for cells in zip(*map(_cells, batch.columns), strict=True):
            # One value can stand in any number of rows, so the stated size does not tell all.
            size += sum(len(cell) if isinstance(cell, str) else 8 for cell in cells)
            if size > MAX_EXPANDED_BYTES:
                raise too_large
            yield dict(zip(batch.schema.names, cells, strict=True))


def _cells(column: Any) -> list[object]:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    kind = _in_microseconds(column.type)
    values = (column if kind == column.type else column.cast(kind, safe=False)).to_pylist()
    if kind == pa.binary(16):
        values = [value and _uuid_unless_text(value) for value in values]
    if kind == pa.float32():
        values = [value and _shortest(value) for value in values]
    return [v if isinstance(v, date | time | Decimal) else _as_json(v) for v in values]


def _in_microseconds(kind: Any) -> Any:
    """Return an Arrow type with microseconds for nanoseconds, which Python's times lack."""
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(_in_microseconds(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _in_microseconds(kind.item_type))
    if hasattr(kind, "value_field"):  # Any kind of list.
        return pa.large_list(kind.value_field.with_type(_in_microseconds(kind.value_type)))
    return kind


def _uuid_unless_text(value: bytes) -> object:
    return value if value.isascii() and value.decode().isprintable() else str(UUID(bytes=value))


def _shortest(value: float) -> float:
    """Round a float32, so that 0.1 is not 0.10000000149011612. A large one keeps its cents."""
    if abs(value) < 100_000:
        return float(f"{value:.7g}")
    for digits in (7, 8, 9):
        with suppress(OverflowError):
            if struct.pack("f", short := float(f"{value:.{digits}g}")) == struct.pack("f", value):
                return short
    return value


def _as_json(value: Any) -> object:
    match value:
        case None | str() | int():
            return value
        case float() if math.isnan(value):
            return None
        case float():
            return value if math.isfinite(value) else str(value)
        case list() | tuple():
            return list(map(_as_json, value))
        case dict():
            return {name: _as_json(member) for name, member in value.items()}
        case bytes():
            with suppress(UnicodeError):  # Older programs store text as bytes.
                return value.decode()
            return b64encode(value).decode()
    return cell_text(value) if isinstance(value, Decimal) else str(value)
