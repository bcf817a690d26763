"""An eval's output file: a line for each case and pair."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from relaycli.core.plumbing.jsontext import JsonObject, json_line
from relaycli.evals.scores import Case, EvalScore
from relaycli.files.destination import Destination
from relaycli.files.tables.spooled import Rows
from relaycli.runs.output.formats import is_table
from relaycli.runs.output.table import TableWriter

_BEFORE, _AFTER = ("row", "recipe", "target"), ("output", "passed", "failures")


def write_results(
    destination: Destination,
    cases: Iterable[Case],
    scores: Sequence[EvalScore],
    rows: Rows,
    kept: Sequence[str],
    *,
    marks_differences: bool,
) -> None:
    """Write JSON Lines, or the table that the file's suffix names."""
    lines = _lines(cases, scores, kept, marks_differences)
    if is_table(destination.path):
        after = (*_AFTER, "differs") if marks_differences else _AFTER
        _write_table(destination, lines, rows, kept, after)
    else:
        for line in lines:
            destination.write(json_line(line))
    destination.commit()


def _lines(
    cases: Iterable[Case], scores: Sequence[EvalScore], kept: Sequence[str], marks_differences: bool
) -> Iterator[JsonObject]:
    for case in cases:
        cells = {name: case.cells[name] for name in kept if name in case.cells}
        marks = {"differs": case.differs} if marks_differences else {}
        for score, result in zip(scores, case.results, strict=True):
            is_known = score.is_checked or result.error
            yield {
                "row": case.row,
                "recipe": score.recipe,
                "target": score.target,
                "input": cells,
                "output": result.output,
                "passed": result.passed if is_known else None,
                "failures": result.failures,
                **marks,
            }


def _write_table(
    destination: Destination,
    lines: Iterable[JsonObject],
    rows: Rows,
    kept: Sequence[str],
    after: Sequence[str],
) -> None:
    columns = {name: f"input_{name}" if name in (*_BEFORE, *after) else name for name in kept}
    names = [*_BEFORE, *columns.values(), *after]

    with closing(TableWriter(destination, names, {})) as table:
        for line in lines:
            cells = {columns[n]: rows.typed(n, cell) for n, cell in line.pop("input").items()}
            table.add(line | cells | {"failures": "\n".join(line["failures"]) or None})
        table.finish(counts={})
