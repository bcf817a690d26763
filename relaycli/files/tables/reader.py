"""Choosing the reader for a source of rows, and reading those that are text or JSON."""

import io
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.extras import require_extra
from relaycli.core.file_part import FilePart
from relaycli.core.inputs import text_codec, undecodable, unreadable
from relaycli.core.media import media_type_of
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.core.plumbing.tasks import ignore
from relaycli.files.documents.reading import DOCUMENT_SUFFIXES, InputReader
from relaycli.files.tables.cells import cell_text, shortest_float32
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.earlier_results import (
    ERROR_COLUMN,
    earlier_failure,
    with_answer_as_input,
)
from relaycli.files.tables.file_set import FileSet
from relaycli.files.tables.formulas import unescaped
from relaycli.files.tables.spooled import Attached, RowWithContent
from relaycli.files.tables.table import (
    LINES_SEARCHED,
    find_header,
    header_candidates,
    missing_header,
    table_rows,
)

STDIN = Path("-")

_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_rows(
    source: Path,
    columns: Columns,
    reader: InputReader,
    *,
    sheet: str | None = None,
    as_shown: bool = False,
    leave_out: Collection[Path] = (),
    on_notice: Callable[[str], object] = ignore,
) -> Iterator[JsonObject]:
    """Read rows from a file, a folder, a pattern or stdin. Files in `leave_out` are skipped."""
    name, suffix = "Stdin" if source == STDIN else str(source), source.suffix.lower()
    files = None if source == STDIN else FileSet.named_by(source)
    if sheet and (files or suffix not in WORKBOOKS):
        raise UsageError(advised(Advice.SHEET, f" is for a workbook, which {name} is not"))
    parts = files.parquet_parts() if files else [source]
    if parts and parts[0].suffix.lower() == ".parquet":
        require_extra("parquet")
        from relaycli.files.tables.parquet import parquet_rows

        return parquet_rows(parts, files.folder if files else source.parent, columns)
    if files:
        return files.rows(columns, reader, leave_out, on_notice)
    if suffix in WORKBOOKS:
        require_extra("documents")
        from relaycli.files.tables.workbook import workbook_rows

        return workbook_rows(source, sheet, columns, on_notice, as_shown=as_shown)
    if suffix == ".numbers":
        raise UsageError(
            f"relay reads no {suffix} file. Save {name} as .xlsx, or the sheet as CSV."
        )
    return _text_file_rows(source, name, columns, reader.encoding or "utf-8", on_notice)


def _text_file_rows(
    source: Path, name: str, columns: Columns, encoding: str, on_notice: Callable[[str], object]
) -> Iterator[JsonObject]:
    suffix = source.suffix.lower()
    try:
        binary = sys.stdin.buffer if source == STDIN else source.open("rb")
        with io.TextIOWrapper(binary, text_codec(encoding), newline="") as file:
            assert isinstance(binary, io.BufferedReader)
            if suffix in DOCUMENT_SUFFIXES or media_type_of(binary.peek()):
                raise UsageError(
                    advised(f"{name} is one document. Name its folder, or ", Advice.ONE_FILE, ".")
                )
            yield from _text_rows(_lines(file, name), suffix, columns, name, on_notice)
    except UnicodeError:
        raise undecodable(name, encoding) from None
    except OSError as error:
        raise unreadable(name, error) from None


def rows_from_values(values: Iterable[object], columns: Columns) -> Iterator[JsonObject]:
    """Read Python mappings as `read_rows` reads JSON objects. Any other value is the `input`."""
    # These would iterate over their column names.
    if isinstance(values, Mapping):
        raise TypeError("rows is a list of mappings; put the row in one")
    if hasattr(values, "columns"):
        raise TypeError('rows is a list of mappings; pass the frame\'s .to_dict("records")')
    for number, value in enumerate(values, 1):
        cells = value._asdict() if hasattr(value, "_asdict") else value
        named = cells.items() if isinstance(cells, Mapping) else [("input", cells)]
        files = {str(name): cell for name, cell in named if isinstance(cell, FilePart)}
        cells = {str(name): _cell(cell) for name, cell in named}
        try:
            plain = to_jsonable_python(cells, inf_nan_mode="null", fallback=_numpy_value)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Row {number} cannot be written as JSON: {error}") from None
        row = _json_row(plain, columns, f"Row {number}")
        labels = tuple(map(columns.name_for, files))
        yield RowWithContent(row, Attached(tuple(files.values()), labels=labels)) if files else row


def _cell(value: object) -> object:
    if isinstance(value, FilePart):
        return value.label
    if isinstance(value, Decimal):
        return cell_text(value)
    # By name, so that pandas' kinds of blank are known without importing it.
    return None if type(value).__name__ in ("NaTType", "NAType") else value


def _numpy_value(value: Any) -> object:
    """Data frames give their cells as numpy's types."""
    if str(getattr(value, "dtype", "")) == "float32":
        return list(value) if value.ndim else shortest_float32(float(value))
    if convert := getattr(value, "tolist", None):
        return convert()
    raise ValueError(f"a {type(value).__name__}")


def _lines(file: io.TextIOWrapper, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_INPUT_BYTES + 1), ""), 1):
        if number == 1 and line.count("\0") > len(line) / 4:
            raise UnicodeError  # UTF-16 with no byte order mark passes for UTF-8.
        if "\0" in line:
            raise UsageError(f"{name}:{number}: the line has a NUL character. Remove it.")
        if len(line) > MAX_INPUT_BYTES:
            raise UsageError(f"{name} has a line past the limit of {in_mib(MAX_INPUT_BYTES)}")
        yield line


def _text_rows(
    lines: Iterator[str],
    suffix: str,
    columns: Columns,
    name: str,
    on_notice: Callable[[str], object],
) -> Iterator[JsonObject]:
    top = list(islice(lines, LINES_SEARCHED))
    first = next((line.strip() for line in top if line.strip()), "")
    if suffix in _JSON or (suffix not in (*_TABLES, ".txt") and _starts_json(first)):
        whole = first.startswith("[") or (suffix == ".json" and not _starts_json(first))
        values = (_json_array if whole else _json_lines)(chain(top, lines), name)
        return (_json_row(value, columns, where) for where, value in values)
    takes_lines = suffix not in _TABLES and not columns.lacking(["input"])
    header = find_header([first] if takes_lines else top, columns, name)
    if takes_lines and (header is None or len(header.cells) == 1):
        return ({"input": line.rstrip("\r\n")} for line in chain(top, lines) if line.strip())
    header = find_header(top, columns, name)
    if header is None:
        raise missing_header(header_candidates(top), columns, name)
    if suffix not in _TABLES or any(map(str.strip, top[: header.line])):
        on_notice(f"{name} is read as a table, with line {header.line + 1} as its header.")
    rows = table_rows(chain(top[header.end :], lines), header, columns, name)
    if any(map(ERROR_COLUMN.fullmatch, header.cells)):  # A table of results.
        return ({column: unescaped(cell) for column, cell in row.items()} for row in rows)
    return rows


def _starts_json(line: str) -> bool:
    """Whether a line starts a JSON document. A log line may start with a bracket too."""
    with suppress(ValueError):
        return isinstance(parse_json(line), dict | list)
    return line.replace(" ", "").startswith(("[{", '["')) or line == "["


def _json_lines(lines: Iterable[str], name: str) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield f"{name}:{number}", _parsed(line.removeprefix("\ufeff"), f"{name}:{number}")


def _json_array(lines: Iterable[str], name: str) -> Iterator[tuple[str, object]]:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_INPUT_BYTES:
            limit = in_mib(MAX_INPUT_BYTES)
            raise UsageError(f"{name} is past the limit of {limit} for an array. Use JSON Lines.")
    values = _parsed(text.getvalue(), name)
    for number, value in enumerate(values if isinstance(values, list) else [values], 1):
        yield f"{name}, item {number}", value


def _parsed(text: str, where: str) -> object:
    try:
        return parse_json(text)
    except ValueError as error:
        raise UsageError(f"{where}: this is not JSON: {error}") from None


def _json_row(value: object, columns: Columns, where: str) -> JsonObject:
    cells = with_answer_as_input(value, columns) if isinstance(value, dict) else {"input": value}
    names = columns.names_for(cells, where)
    if columns.lacking(names) and not earlier_failure(cells, columns):
        raise columns.missing_error(names, where)
    return dict(zip(names, cells.values(), strict=True))
