"""A data frame as rows, and the results as more columns of it. No library is imported unasked."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.files.tables.cells import are_whole_with_gaps, shortest_float32
from relaycli.files.tables.columns import Columns, column_named
from relaycli.files.tables.earlier_results import ERROR_COLUMN

# By a schema's type: the names that pandas, polars and pyarrow have for it.
_TYPES = {
    "string": ("string", "String", "string"),
    "integer": ("Int64", "Int64", "int64"),
    "number": ("Float64", "Float64", "float64"),
    "boolean": ("boolean", "Boolean", "bool"),
}
_LIBRARIES = ("pandas", "polars", "pyarrow")
# How the libraries name a type that is float32, or a list of those.
_FLOAT32 = re.compile(r"(?i)^(\w*list<\w+: |list\(|array\()*float(32)?\b")


class Frame:
    """A pandas or polars `DataFrame`, or a pyarrow `Table`."""

    def __init__(self, frame: Any) -> None:
        kinds = {(kind.__module__.split(".")[0], kind.__name__) for kind in type(frame).__mro__}
        found = (name for name in _LIBRARIES if kinds & {(name, "DataFrame"), (name, "Table")})
        library = next(found, None)
        if library is None:
            kind = type(frame).__name__
            raise TypeError(f"frame is a pandas or polars DataFrame or a pyarrow Table, not {kind}")
        self._frame, self._library = frame, library
        self.names = [*map(str, frame.column_names if library == "pyarrow" else frame.columns)]

    def rows_for(self, columns: Columns, also: Sequence[str]) -> Iterator[JsonObject]:
        """Yield the rows, with only the cells that are read. The others may be of any type.

        `also` names the columns that are read, though they fill no variable.
        """
        if columns.lacking(columns.names_for(self.names, "The frame")):
            raise columns.missing_error(self.names, "The frame")
        wanted = {
            name: self._cells(at)
            for at, name in enumerate(self.names)
            if columns.is_used(columns.name_for(name))
            or column_named(name, [*columns.attached, *also])
            or ERROR_COLUMN.fullmatch(name)
        }
        return (dict(zip(wanted, row, strict=True)) for row in zip(*wanted.values(), strict=True))

    def with_columns(
        self,
        places: Sequence[int] | None,
        cells: Mapping[str, list[Any]],
        types: Mapping[str, object],
    ) -> Any:
        """Return the rows at these places, with more columns. With `None`, return only those."""
        library, frame = import_module(self._library), self._frame
        added = {name: self._column(own, types.get(name)) for name, own in cells.items()}
        if places is None:
            return (library.table if self._library == "pyarrow" else library.DataFrame)(added)
        if self._library == "pandas":
            return frame.iloc[list(places)].assign(**added)
        if self._library == "polars":
            return frame[library.Series(places, dtype=library.UInt32)].with_columns(**added)
        frame = frame.take(library.array(places, library.int64()))
        for name, column in added.items():
            frame = frame.append_column(name, column)
        return frame

    def _cells(self, at: int) -> list[Any]:
        if self._library == "pyarrow":
            column = self._frame.column(at)
            cells, kind = list(column.to_pylist()), str(column.type)
        else:
            is_pandas = self._library == "pandas"
            column = self._frame.iloc[:, at] if is_pandas else self._frame.to_series(at)
            cells, kind = list(column.to_list()), str(column.dtype)
        if _FLOAT32.search(kind):
            return list(map(_with_short_floats, cells))
        if self._library == "pandas" and kind == "float64" and are_whole_with_gaps(cells):
            return [None if math.isnan(cell) else int(cell) for cell in cells]
        return cells

    def _column(self, cells: list[Any], kind: object) -> Any:
        library = import_module(self._library)
        name = None
        if isinstance(kind, str) and kind in _TYPES:
            name = _TYPES[kind][_LIBRARIES.index(self._library)]
        try:
            if self._library == "pandas":
                return library.Series(cells, dtype=name or object).array
            if self._library == "polars":
                dtype = getattr(library, name) if name else None
                return library.Series(cells, dtype=dtype, strict=kind != "number")
            return library.array(cells, name)
        except (TypeError, ValueError, OverflowError):  # Values of mixed types are kept as JSON.
            return self._column([None if c is None else as_text(c) for c in cells], "string")


def _with_short_floats(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_short_floats, value))
    return shortest_float32(value) if isinstance(value, float) else value
