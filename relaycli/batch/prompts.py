"""From a job's rows to their prompts."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from relaycli.batch.keeper import RowKey
from relaycli.batch.rows.columns import Columns
from relaycli.batch.rows.reader import STDIN, Rows, earlier_failure, read_rows, rows_from_values
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError
from relaycli.engine.front_end import PathLike
from relaycli.engine.job import BoundRecipe, Job, OpenJob, Prompt, Row
from relaycli.plumbing.jsontext import JsonObject

RowSource = PathLike | Iterable[Row]


class RenderedRow(NamedTuple):
    """A row with its prompt, or with the reason why it has none."""

    number: int
    cells: JsonObject
    prompt: Prompt | UsageError
    occurrence: int = 0


def load_rows(
    job: Job, source: RowSource, limit: int | None = None, encoding: str = "utf-8"
) -> Rows:
    """Read all rows, and check that each has the columns that the recipe needs."""
    recipe = job.recipe
    if not recipe.settings.variables:
        raise UsageError(f"The recipe '{recipe.name}' has no variables for rows to fill")
    columns = Columns(recipe.settings.variables, recipe.missing)
    if not isinstance(source, str | os.PathLike):
        return Rows(islice(rows_from_values(source, columns), limit))
    path, own_files = Path(source), [job.cassette.path] if job.cassette.path else []
    found = read_rows(path, columns, encoding, leave_out=own_files, on_notice=job.front_end.note)
    rows = Rows(islice(found, limit))
    if not rows.count:
        rows.close()
        raise UsageError(f"{'Stdin' if path == STDIN else path} holds no rows")
    return rows


def rendered_rows(recipe: BoundRecipe, rows: Iterable[JsonObject]) -> Iterator[RenderedRow]:
    """Fill in the templates for each row."""
    # Equal rows are numbered here, in input order, since their calls may finish in any order.
    seen: Counter[int] = Counter()
    for number, cells in enumerate(rows, 1):
        try:
            _require_content(recipe, cells)
            prompt = recipe.render(cells)
        except UsageError as error:
            yield RenderedRow(number, cells, error)
            continue
        key = hash(prompt)
        seen[key] += 1
        yield RenderedRow(number, cells, prompt, seen[key] - 1)


def _require_content(recipe: BoundRecipe, cells: JsonObject) -> None:
    """A model answers anything, so a row with nothing in it would pass for answered."""
    if (failure := earlier_failure(cells)) and "error" not in recipe.settings.variables:
        raise UsageError(f"The row failed in the step before: {failure}")
    used = {name: cell for name, cell in cells.items() if name in recipe.settings.variables}
    has_no_default = used.keys() - recipe.settings.vars.keys() - recipe.variables.keys()
    if has_no_default and all(cell is None or not str(cell).strip() for cell in used.values()):
        raise UsageError("The row is empty")


def row_key(job: OpenJob, prompt: Prompt, occurrence: int) -> RowKey:
    """Return what a row's answers are kept under."""
    return invocation_digest(job.turn(prompt).first_request()), occurrence
