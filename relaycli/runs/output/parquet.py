"""Tables of results as Parquet files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import reduce
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.plumbing.limits import MIB
from relaycli.core.plumbing.quantity import Quantity
from relaycli.files.tables.cells import MAX_EXACT_FLOAT, NanoTime, cell_text
from relaycli.files.tables.parquet import parquet_records
from relaycli.runs.output.formats import Counts
from relaycli.runs.output.layout import Line

read_lines = parquet_records


class _Time(NamedTuple):
    """The type of a column of times."""

    has_date: bool
    zone: str | None
    unit: str = "us"


_Type: TypeAlias = "str | int | _Time | list[_Type] | dict[str, _Type] | None"
"""A name, a decimal's scale, a list of one type, a struct, or `None` while only nulls are seen."""

_MIXED = "mixed"
_TYPE_NAMES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    date: "date",
}
_ARROW_TYPES = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "long integer": pa.int64(),  # Too long for a float.
    "number": pa.float64(),
    "date": pa.date32(),
}
_MAX_DIGITS = 38
_ROW_GROUP_BYTES = 16 * MIB
_BYTES_PER_CELL = 64
# Objects with more keys than this between them use their keys as data, and are written as JSON.
_MAX_MEMBERS = 200


def write_lines(
    file: BinaryIO,
    names: Sequence[str],
    lines: Iterable[Line],
    declared: Mapping[str, object],
    _counts: Counts,
) -> None:
    """Write a file. A column whose cells have no one type is text. `lines` is read twice."""
    types: dict[str, _Type] = dict.fromkeys(names)
    for line in lines:
        for name, value in line.items():
            types[name] = _merged(types[name], _type_of(value))
    for name, kind in declared.items():
        if kind in ("boolean", "integer", "number", "string") and types[name] in (None, "integer"):
            types[name] = _merged(types[name], str(kind))
    fields = [pa.field(well_formed(name), _arrow_type(types[name])) for name in names]
    schema = pa.schema(fields)
    with ParquetWriter(file, schema, compression="snappy") as writer:
        for group in _row_groups(lines):
            columns = [[_fitted(line.get(n), types[n]) for line in group] for n in names]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))


def _row_groups(lines: Iterable[Line]) -> Iterator[list[Line]]:
    group, size = list[Line](), 0
    for line in lines:
        group.append(line)
        size += sum(len(cell_text(cell)) + _BYTES_PER_CELL for cell in line.values())
        if size > _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _fitted(value: Any, kind: _Type) -> object:
    match value, kind:
        case None, _:
            return None
        case list(), [item]:
            return [_fitted(each, item) for each in value]
        case dict(), dict(members):
            return {well_formed(n): _fitted(each, members[n]) for n, each in value.items()}
        case _, "string" | "mixed":
            return well_formed(cell_text(value))
        case Quantity(), _:
            return _fitted(value.number, kind)
        case NanoTime(), _:
            return pa.scalar(value.time).value * 1000 + value.nanoseconds
    return float(value) if kind == "number" else value


def _type_of(value: object) -> _Type:
    match value:
        case None:
            return None
        case Quantity():
            return _type_of(value.number)
        case list():
            item = reduce(_merged, map(_type_of, value), None)
            return _MIXED if item == _MIXED else [item]
        case dict():
            members = {name: _type_of(member) for name, member in value.items()}
            return _struct(members)
        case Decimal():
            _, digits, exponent = value.as_tuple()
            return max(-int(exponent), 0) if len(digits) < _MAX_DIGITS else _MIXED
        case datetime() | time() | NanoTime():
            return _time_type(value)
        case int() if abs(value) > MAX_EXACT_FLOAT:
            return "long integer" if -(2**63) <= value < 2**63 else _MIXED
    return _TYPE_NAMES.get(type(value), _MIXED)


def _time_type(value: datetime | time | NanoTime) -> _Time:
    if isinstance(value, NanoTime):
        return _time_type(value.time)._replace(unit="ns")
    if isinstance(value, datetime):
        return _Time(has_date=True, zone=pa.scalar(value).type.tz if value.tzinfo else None)
    return _Time(has_date=False, zone=None)


def _merged(first: _Type, second: _Type) -> _Type:
    match first, second:
        case (None, other) | (other, None):
            return other
        case _Time() as earlier, _Time() as later:
            return _merged_times(earlier, later)
        case [one], [another]:
            item = _merged(one, another)
            return _MIXED if item == _MIXED else [item]
        case dict(ours), dict(theirs):
            members = {name: _merged(ours.get(name), theirs.get(name)) for name in ours | theirs}
            return _struct(members)
        case int(one), int(another):
            return max(one, another)
        case ("integer", "long integer") | ("long integer", "integer"):
            return "long integer"
        case ("integer", "number") | ("number", "integer"):
            return "number"
        case str(one), str(another) if one == another:
            return one
    return _MIXED


def _merged_times(one: _Time, another: _Time) -> _Type:
    if one.has_date != another.has_date or bool(one.zone) != bool(another.zone):
        return _MIXED
    zone = one.zone if one.zone == another.zone else "+00:00"
    return _Time(one.has_date, zone, "ns" if "ns" in (one.unit, another.unit) else "us")


def _struct(members: dict[str, _Type]) -> _Type:
    is_regular = members and _MIXED not in members.values() and _width(members) <= _MAX_MEMBERS
    return members if is_regular else _MIXED


def _width(kind: _Type) -> int:
    if isinstance(kind, dict):
        return sum(map(_width, kind.values()))
    return _width(kind[0]) if isinstance(kind, list) else 1


def _arrow_type(kind: _Type) -> Any:
    match kind:
        case _Time(has_date, zone, unit):
            return pa.timestamp(unit, zone) if has_date else pa.time64(unit)
        case int():
            return pa.decimal128(_MAX_DIGITS, kind)
        case list():
            return pa.list_(pa.field("element", _arrow_type(kind[0])))
        case dict():
            return pa.struct([pa.field(well_formed(n), _arrow_type(k)) for n, k in kind.items()])
    return _ARROW_TYPES.get(kind or "string", pa.string())
