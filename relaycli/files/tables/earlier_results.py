"""Rows that an earlier batch wrote: which of them have an answer for the next one."""

import re
from collections.abc import Mapping, Sequence
from typing import get_args

from relaycli.core.codes import ModelInvocationErrorCode
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import Columns, column_named

ERROR_COLUMN = re.compile("(answer_)*error")
"""In a chain of batches, each one that finds the name taken adds the prefix."""

_CODES = get_args(ModelInvocationErrorCode)
_JSON_ANSWERS = ("output", "outputText")
_PARTIAL = " [partial answer in "


def error_cell(error: str, filled: Sequence[str]) -> str:
    """Return a failed line's `error`, which names the answer's columns that are `filled`.

    Nothing else in a table tells them from the input's columns.
    """
    if not filled:
        return error
    names = ", ".join(f"'{name}'" for name in filled)
    return f"{error}{_PARTIAL}{names}]"


def with_answer_as_input(cells: JsonObject, columns: Columns) -> JsonObject:
    """For a line of an earlier batch's JSON output, use its answer as the `input`."""
    if not _is_json_line(cells):
        return cells
    if cells.get("skipped") is True:
        blank = columns.lacking(cells)
        if _takes_answer_as_input(columns):
            blank.append("input")
        return cells | dict.fromkeys(blank, "")
    if "outputText" in cells and _takes_answer_as_input(columns):
        return cells | {"input": cells["outputText"]}
    return cells


def earlier_failure(cells: Mapping[str, object], columns: Columns) -> str | None:
    """If a row needs an answer that an earlier batch failed to give, return that one's error."""
    if "error" in columns.used:
        return None
    for name, cell in cells.items():
        if not cell or not ERROR_COLUMN.fullmatch(name) or columns.is_used(name):
            continue
        if isinstance(cell, dict) and "row" in cells:
            error = f"{cell.get('code')}: {cell.get('message')}"
            is_needed = _needs_json_answer(cells, columns)
        else:
            error = str(cell)
            is_needed = _needs_table_answer(cells, name, columns)
        if is_needed and error.partition(": ")[0] in _CODES:
            return error.partition(_PARTIAL)[0]
    return None


def _is_json_line(cells: Mapping[str, object]) -> bool:
    return "row" in cells and isinstance(cells.get("input"), dict)


def _takes_answer_as_input(columns: Columns) -> bool:
    is_chosen = "input" in columns.mapped or any(map(columns.is_used, _JSON_ANSWERS))
    return "input" in columns.used and not is_chosen


def _needs_json_answer(cells: Mapping[str, object], columns: Columns) -> bool:
    if _takes_answer_as_input(columns) or columns.lacking(cells):
        return True
    return any(map(columns.is_used, _JSON_ANSWERS))


def _needs_table_answer(cells: Mapping[str, object], error_column: str, columns: Columns) -> bool:
    if columns.lacking(cells):
        return True
    _, _, note = str(cells[error_column]).partition(_PARTIAL)
    partial = re.findall(r"'(.*?)'(?:, |\]$)", note)

    def is_unanswered(name: str) -> bool:
        return not cell_text(cells[name]).strip() or column_named(name, partial) is not None

    # The answer's columns stand right before the error's. An optional one elsewhere is just blank.
    names = list(cells)
    answers = set()
    for name in reversed(names[: names.index(error_column)]):
        if not is_unanswered(name):
            break
        answers.add(name)
    for name in filter(is_unanswered, names):
        if columns.is_required(name) or column_named(name, columns.attached):
            return True
        if columns.is_used(name) and (name in answers or column_named(name, partial)):
            return True
    return False
