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
) -> None:
    """Write JSON Lines, or the table that the file's suffix names."""
    lines = _lines(cases, scores, kept)
    if is_table(destination.path):
        _write_table(destination, lines, rows, kept)
    else:
        for line in lines:
            destination.write(json_line(line))
    destination.commit()


def _lines(
    cases: Iterable[Case], scores: Sequence[EvalScore], kept: Sequence[str]
) -> Iterator[JsonObject]:
    for case in cases:
        cells = {name: case.cells[name] for name in kept if name in case.cells}
        for score, result in zip(scores, case.results, strict=True):
            yield {
                "row": case.row,
                "recipe": score.recipe,
                "target": score.target,
                "input": cells,
                "output": result.output,
                "passed": result.passed,
                "failures": result.failures,
            }


def _write_table(
    destination: Destination, lines: Iterable[JsonObject], rows: Rows, kept: Sequence[str]
) -> None:
    columns = {name: f"input_{name}" if name in _BEFORE + _AFTER else name for name in kept}
    names = [*_BEFORE, *columns.values(), *_AFTER]

    with closing(TableWriter(destination, names, {})) as table:
        for line in lines:
            cells = {columns[n]: rows.typed(n, cell) for n, cell in line.pop("input").items()}
            table.add(line | cells | {"failures": "\n".join(line["failures"]) or None})
        table.finish()
