"""From a source of rows to the inputs of a task."""

import heapq
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from relaycli.core.errors import BlankRowError, UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.remarks import RemarkedText
from relaycli.engine.front_end import PathLike
from relaycli.files.tables.attachments import with_attachments
from relaycli.files.tables.cells import ErrorCell, cell_text
from relaycli.files.tables.columns import Columns, column_named
from relaycli.files.tables.earlier_results import earlier_failure
from relaycli.files.tables.reader import STDIN, read_rows, rows_from_values
from relaycli.files.tables.spooled import Attached, Content, Rows
from relaycli.runs.batch.options import RowOptions
from relaycli.runs.batch.selection import columns_in
from relaycli.runs.occurrences import Occurrences
from relaycli.runs.output.frames import Frame
from relaycli.runs.output.layout import FILE_LABEL
from relaycli.runs.tasks.task import BoundRow, Input, Setting, Task, Variables

RowSource = PathLike | Iterable[Mapping[str, object]] | Frame


def path_of(source: RowSource) -> Path | None:
    """Return the file, folder or pattern that a source names, unless it holds the rows itself."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def columns_for(
    task: Task[Any], mapped: Mapping[str, str], attached: Sequence[str] = ()
) -> Columns:
    """Return what a task needs of its rows. `mapped` has a column for some of its variables."""
    used = task.variables.used
    if not used:
        raise UsageError(
            f"The recipe '{task.name}' has no variables for rows to fill. "
            "Put {{ input }} where a row's text or file belongs."
        )
    for name in sorted(mapped.keys() - used):
        advice = suggest(name, sorted(used))
        raise UsageError(f"The recipe '{task.name}' has no variable '{name}' to map. {advice}")
    required = [name for name in task.variables.required if not (attached and name == "input")]
    return Columns(used, required, mapped, attached, task.variables.places)


def load_rows(setting: Setting, source: RowSource, columns: Columns, options: RowOptions) -> Rows:
    """Read all rows, and check that each has the columns that are needed."""
    if isinstance(source, Rows):
        return source
    path = path_of(source)
    if isinstance(source, str | os.PathLike):
        found = read_rows(
            Path(source),
            columns,
            setting.reader,
            sheet=options.get("sheet"),
            as_shown=bool(options.get("as_shown")),
            leave_out=[setting.cassette.path] if setting.cassette.path else [],
            on_notice=setting.front_end.note,
        )
    elif isinstance(source, Frame):
        where = str(options.get("where") or "")
        in_condition = columns_in(where, source.names) if where else []
        values = source.rows_for(columns, also=[*in_condition, *(options.get("keep") or ())])
        found = rows_from_values(values, columns)
    else:
        found = rows_from_values(source, columns)
    found = islice(found, options.get("limit"))
    if columns.attached:
        found = with_attachments(found, columns, path.parent if path else Path(), setting.reader)
    rows = Rows(found)
    if path and not rows.count:
        rows.close()
        if path == STDIN or path.exists():
            raise UsageError(f"{'Stdin' if path == STDIN else path} has no rows")
        hint = ". A pattern may have *, **, ? and [abc], but no {a,b}." if "{" in str(path) else ""
        raise UsageError(f"No file matches {path}{hint}")
    for name in columns.used if path else ():
        if f"answer_{name}" in rows.names and name not in columns.mapped:
            setting.front_end.note(
                f"'{name}' is the column that the run before was given. Its answer is in "
                f"'answer_{name}'."
            )
    return rows


def sample_of(numbers: Iterable[int], size: int | None) -> list[int]:
    """Pick rows at random, in their order. A larger sample holds each smaller one."""
    if size is None:
        return list(numbers)
    return sorted(heapq.nsmallest(size, numbers, key=lambda n: sha256(b"%d" % n).digest()))


def bound_rows(task: Task[Any], rows: Rows, columns: Columns) -> Iterator[BoundRow]:
    """Make each row's input."""
    # Equal rows are numbered here, in input order, since their calls may finish in any order.
    with closing(Occurrences()) as seen:
        for number, cells in enumerate(rows, 1):
            try:
                given = input_for(task, cells, rows.content_of(number), columns)
            except UsageError as error:
                yield BoundRow(number, cells, error)
                continue
            occurrence = seen.note(hash(given))
            yield BoundRow(number, cells, given, occurrence, task.number_steps(given, seen))


def input_for(task: Task[Input], cells: JsonObject, content: Content, columns: Columns) -> Input:
    """Make one row's input. Raises `UsageError`."""
    if failure := earlier_failure(cells, columns):
        raise UsageError(f"The row failed in the step before: {failure}")
    _refuse_error_cells(cells, task.variables, columns)
    if isinstance(content, UsageError):
        raise content
    files, text, labels = content or Attached()
    values = cells | dict.fromkeys(labels, "") if labels else cells
    values = columns.variables(values) if columns.mapped else values
    if text and "input" not in task.variables.used:
        raise UsageError("The recipe has no {{ input }} to put the attached file's text in")
    if columns.attached:
        values = values | {"input": _with_attached(cell_text(values.get("input")), text, files)}
    _require_content(task, values, has_files=bool(files))
    return task.bind(values, *files)


def _with_attached(cell: str, text: str, files: Sequence[FilePart]) -> str:
    """Join a row's own input and its attachments' text. Beside an attachment, it is a question."""
    return RemarkedText.of(cell, text) if text or files else cell


def _refuse_error_cells(cells: JsonObject, variables: Variables, columns: Columns) -> None:
    for name, cell in cells.items():
        if isinstance(cell, ErrorCell):
            needed = [columns.mapped.get(variable, variable) for variable in variables.used]
            if cell.address and column_named(name, [*needed, *columns.attached]):
                raise UsageError(cell.reason(name))


def _require_content(task: Task[Any], cells: JsonObject, *, has_files: bool) -> None:
    """Raise for a blank row. A model answers anything, so it would pass for answered."""
    used = {name: cell for name, cell in cells.items() if name in task.variables.used}
    blank = {name for name, cell in used.items() if cell is None or not str(cell).strip()}
    if has_files:
        blank.discard("input")
    elif any(isinstance(cell, str) and FILE_LABEL.fullmatch(cell) for cell in used.values()):
        raise UsageError("The row has only the label that an earlier run gave a file")
    if not blank:
        return
    lacking = blank & task.needed_variables()
    if blank == used.keys() and not has_files:
        lacking = blank - task.variables.defaults.keys()
    if lacking:
        raise BlankRowError(f"The row has no value for {', '.join(sorted(lacking))}")
