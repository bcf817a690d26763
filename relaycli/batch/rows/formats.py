"""A batch's outcomes, as JSON Lines or as a table."""

import csv
import io
import re
from collections.abc import Iterable

from relaycli.batch.run import RowOutcome
from relaycli.core.types import JsonSchema
from relaycli.engine.results import SendResult
from relaycli.plumbing.jsontext import JsonObject, as_text

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


def outcome_json(outcome: RowOutcome, *, structured: bool) -> JsonObject:
    row = {"row": outcome.number, "input": outcome.cells}
    if isinstance(outcome.result, SendResult):
        return row | outcome.result.to_json(structured=structured)
    return row | {"error": {"code": outcome.result.code, "message": outcome.result.message}}


class TableFormat:
    """The input's columns, then the answer's (one for each property of a schema), then `error`."""

    def __init__(self, inputs: Iterable[str], schema: JsonSchema | None, delimiter: str) -> None:
        self._inputs = list(inputs)
        self._structured = schema is not None
        self._properties = list((schema or {}).get("properties") or ())
        self._delimiter = delimiter

    def header(self) -> str:
        names = list(self._inputs)
        for name in [*(self._properties or ["output"]), "error"]:
            while name in names:
                name = f"answer_{name}"
            names.append(name)
        return self._line(names)

    def row(self, outcome: RowOutcome) -> str:
        inputs, result = [outcome.cells.get(name) for name in self._inputs], outcome.result
        if not isinstance(result, SendResult):
            blanks = [None] * (len(self._properties) or 1)
            return self._line([*inputs, *blanks, f"{result.code}: {result.message}"])
        value = result.output if self._structured else result.text
        fields = value if isinstance(value, dict) else {}
        answer = [fields.get(name) for name in self._properties] or [value]
        return self._line([*inputs, *answer, None])

    def _line(self, values: Iterable[object]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(map(_inert_cell, values))
        return line.getvalue()


def _inert_cell(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
