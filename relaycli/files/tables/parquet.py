"""Rows from a Parquet file, or from the parts of one table."""

import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from relaycli.core.errors import UsageError
from relaycli.core.inputs import opened
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MAX_EXPANDED_BYTES, in_mib
from relaycli.files.tables.cells import NanoTime, are_whole_with_gaps, cell_text, shortest_float32
from relaycli.files.tables.columns import Columns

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
            # As nanoseconds, Spark's INT96 times would wrap around outside 1677 to 2262.
            table = ParquetFile(file, coerce_int96_timestamp_unit="us")
            _check_size(table, path)
            whole = _whole_columns(table)
            for group in range(table.num_row_groups):
                for record in _group_records(table, group, path):
                    yield record | {n: int(record[n]) for n in whole if record[n] is not None}
        except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
            raise UsageError(f"{path} is damaged, or is no Parquet file ({error})") from None


def _too_large(path: Path) -> UsageError:
    limit = in_mib(MAX_EXPANDED_BYTES)
    return UsageError(f"{path} has a row group that expands past the limit of {limit}")


def _check_size(table: Any, path: Path) -> None:
    for group in range(table.num_row_groups):
        if table.metadata.row_group(group).total_byte_size > MAX_EXPANDED_BYTES:
            raise _too_large(path)


def _whole_columns(table: Any) -> list[str]:
    """Return the columns of whole numbers that pandas made floats of, since they have blanks."""
    schema = table.schema_arrow
    if b"pandas" not in (schema.metadata or {}):
        return []

    def cells(name: str) -> Iterator[float | None]:
        for batch in table.iter_batches(columns=[name], use_threads=False):
            yield from batch.column(0).to_pylist()

    floats = [field.name for field in schema if field.type == pa.float64()]
    return [name for name in floats if are_whole_with_gaps(cells(name))]


def _group_records(table: Any, group: int, path: Path) -> Iterator[JsonObject]:
    stated = table.metadata.row_group(group).total_byte_size
    at_once, size = min(MAX_EXPANDED_BYTES // max(stated, 1), _MAX_ROWS_AT_ONCE), 0
    for batch in table.iter_batches(at_once, [group], use_threads=False):
        for cells in zip(*map(_cells, batch.columns), strict=True):
            # One value can stand in any number of rows, so the stated size does not tell all.
            size += sum(len(cell) if isinstance(cell, str) else 8 for cell in cells)
            if size > MAX_EXPANDED_BYTES:
                raise _too_large(path)
            yield dict(zip(batch.schema.names, cells, strict=True))


def _cells(column: Any) -> list[object]:
    values = _values(column)
    if getattr(column.type, "storage_type", column.type) == pa.binary(16):
        values = [value and _uuid_unless_text(value) for value in values]
    return [v if isinstance(v, date | time | NanoTime | Decimal) else _as_json(v) for v in values]


def _values(array: Any) -> list[Any]:
    """Like `to_pylist`, but times and short floats keep their digits, however they are nested."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return _values(array.storage)
    if pa.types.is_map(kind):
        entries = _values(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        return [own and [list(entry.values()) for entry in own] for own in entries]
    if pa.types.is_struct(kind):
        members = dict(zip(kind.names, map(_values, array.flatten()), strict=True))
        return [
            {name: values[at] for name, values in members.items()} if is_valid else None
            for at, is_valid in enumerate(array.is_valid().to_pylist())
        ]
    if hasattr(kind, "value_field"):  # Any kind of list.
        items = iter(_values(array.flatten()))
        return [list(islice(items, len(own))) if own.is_valid else None for own in array]
    if kind == pa.float32():
        return [value and shortest_float32(value) for value in array.to_pylist()]
    if pa.types.is_temporal(kind):
        return _times(array)
    return list(array.to_pylist())


def _times(array: Any) -> list[Any]:
    kind = array.type
    if getattr(kind, "unit", None) != "ns":
        return list(map(_time, array))
    if pa.types.is_duration(kind):
        return _times(array.cast(pa.duration("us"), safe=False))
    coarse = pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else pa.time64("us")
    times: list[Any] = []
    for count in array.cast(pa.int64()).to_pylist():
        if count is None:
            times.append(None)
            continue
        microseconds, nanoseconds = divmod(count, 1000)
        value = pa.scalar(microseconds, coarse).as_py()
        times.append(NanoTime(value, nanoseconds) if nanoseconds else value)
    return times


def _time(scalar: Any) -> object:
    try:
        return scalar.as_py()
    except OverflowError:  # Python's years are 1 to 9999.
        return scalar.cast(pa.string()).as_py()


def _uuid_unless_text(value: bytes) -> object:
    return value if value.isascii() and value.decode().isprintable() else str(UUID(bytes=value))


def _as_json(value: Any) -> object:
    match value:
        case None | str() | int():
            return value
        case float() if math.isnan(value):
            return None
        case float():
            return value if math.isfinite(value) else str(value)
        case list():
            return list(map(_as_json, value))
        case dict():
            return {name: _as_json(member) for name, member in value.items()}
        case bytes():
            with suppress(UnicodeError):  # Older programs store text as bytes.
                return value.decode()
            return b64encode(value).decode()
    return cell_text(value) if isinstance(value, Decimal) else str(value)
