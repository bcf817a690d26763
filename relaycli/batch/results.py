"""A batch's outcomes, and how they are written as JSON Lines or as a table."""

import csv
import io
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from relaycli.batch.destination import Destination
from relaycli.core.errors import ModelInvocationError
from relaycli.core.types import JsonSchema
from relaycli.engine.results import SendResult
from relaycli.plumbing.jsontext import JsonObject, as_text, json_line, well_formed
from relaycli.schemas.plain import plain_schema

_TABLE_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


@dataclass(frozen=True, slots=True)
class RowOutcome:
    """What became of one row of a batch. Exactly one of `result` and `error` is set."""

    row: int
    """The row's number, from 1."""
    input: JsonObject
    """The row's cells."""
    result: SendResult | None = None
    error: ModelInvocationError | None = None


def outcome_json(outcome: RowOutcome, *, structured: bool) -> JsonObject:
    """Return an outcome as a line of JSON Lines output has it."""
    line: JsonObject = {"row": outcome.row, "input": outcome.input}
    if outcome.result:
        line |= outcome.result.to_json(structured=structured)
    if outcome.error:
        line["error"] = {"code": outcome.error.code, "message": outcome.error.message}
    return line


def _property_names(schema: JsonSchema) -> list[str]:
    """A schema's own properties, then those that it takes in by `allOf` or `$ref`."""
    names = list(schema.get("properties") or ())
    if schema.keys() & {"allOf", "$ref"}:
        with suppress(ModelInvocationError):
            names += plain_schema(schema, {}).get("properties", ())
    return list(dict.fromkeys(names))


def partial_path(path: Path) -> Path:
    """Return the file in which an output's finished rows grow."""
    return path.with_name(f"{path.stem}.partial{path.suffix}")


class TableFormat:
    """Formats outcomes as CSV or TSV: the input's columns, then the answer's, then `error`."""

    def __init__(self, inputs: Iterable[str], schema: JsonSchema | None, delimiter: str) -> None:
        self._inputs = list(inputs)
        self._structured = schema is not None
        self._properties = _property_names(schema or {})
        self._delimiter = delimiter

    def header(self) -> str:
        names = list(self._inputs)
        for name in [*(self._properties or ["output"]), "error"]:
            while name in names:
                name = f"answer_{name}"
            names.append(name)
        return self._line(names)

    def row(self, outcome: RowOutcome) -> str:
        inputs, result = [outcome.input.get(name) for name in self._inputs], outcome.result
        if result is None:
            blanks, error = [None] * (len(self._properties) or 1), outcome.error
            return self._line([*inputs, *blanks, error and f"{error.code}: {error.message}"])
        value = result.output_json if self._structured else result.text
        fields = value if isinstance(value, dict) else {}
        answer = [fields.get(name) for name in self._properties] or [value]
        return self._line([*inputs, *answer, None])

    def _line(self, values: Iterable[object]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(map(_escape_formula, values))
        return line.getvalue()


def _escape_formula(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


class ResultFile:
    """A batch's output file: a table for `.csv` and `.tsv`, and JSON Lines for any other name."""

    def __init__(
        self, destination: Destination, columns: Iterable[str], schema: JsonSchema | None
    ) -> None:
        self._destination = destination
        self._structured = schema is not None
        self._has_answer = False
        delimiter = _TABLE_DELIMITERS.get(destination.path.suffix.lower())
        self._table = TableFormat(columns, schema, delimiter) if delimiter else None
        self._header = well_formed(self._table.header()).encode() if self._table else b""
        self._partial: BinaryIO | None = None
        self._wants_partial = not destination.is_device
        destination.write(self._header)

    def add(self, outcome: RowOutcome) -> None:
        self._has_answer |= outcome.result is not None
        line = (
            well_formed(self._table.row(outcome)).encode()
            if self._table
            else json_line(outcome_json(outcome, structured=self._structured))
        )
        self._destination.write(line)
        with suppress(OSError):  # It is only for watching.
            if self._wants_partial:
                self._wants_partial = False
                self._start_partial()
            if self._partial:
                self._partial.write(line)

    def _start_partial(self) -> None:
        output, path = self._destination.path, partial_path(self._destination.path)
        if path.exists():
            with path.open("rb") as earlier:
                if not earlier.readline().startswith(self._header[:200] or b'{"row":'):
                    return  # It is someone else's file.
        self._partial = path.open("wb", buffering=0)
        if output.exists():
            shutil.copymode(output, path)
        self._partial.write(self._header)

    def commit(self) -> None:
        """Put the file in place, unless that would replace an earlier one with only errors."""
        if self._has_answer or not self._destination.would_replace:
            self._destination.commit()
        if self._partial:
            partial_path(self._destination.path).unlink(missing_ok=True)

    def close(self) -> None:
        """Close the partial file, which stays unless `commit` was called."""
        if self._partial:
            self._partial.close()
