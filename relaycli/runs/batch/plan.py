"""All that a batch reads and checks before its first call."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, require_counts
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.text import counted
from relaycli.files.destination import Destination, refuse_overlap
from relaycli.files.tables.file_set import FileSet
from relaycli.files.tables.reader import STDIN, WORKBOOKS
from relaycli.runs.batch.inputs import (
    RowSource,
    bound_rows,
    columns_for,
    load_rows,
    path_of,
    sample_of,
)
from relaycli.runs.batch.options import BatchOptions, RowOptions
from relaycli.runs.batch.packable import hint_for, require_packable
from relaycli.runs.batch.selection import Selection, select_rows
from relaycli.runs.output.counts import ValueCounts
from relaycli.runs.output.earlier import EarlierOutput
from relaycli.runs.output.file import ResultFile
from relaycli.runs.output.formats import binary_table, is_table, partial_path
from relaycli.runs.output.layout import Layout
from relaycli.runs.output.origins import Origins
from relaycli.runs.output.outcomes import JsonLayout, RowAnswer, RowOutcome
from relaycli.runs.tasks.task import BoundRow, Setting, Task

if TYPE_CHECKING:
    from relaycli.runs.pages.run_page import RunPage


class RowPlan(HoldsResources):
    """A task's rows, which of them are to be run, and where the results go."""

    def __init__(self, task: Task[Any], source: RowSource, options: BatchOptions) -> None:
        self.source = path_of(source)
        self.output: ResultFile | None = None
        self.kept: set[int] = set()
        """The numbers of the rows that stay as the output file has them, or have no answer."""
        self.counts = ValueCounts(task.table_schema(()))
        self._selection = Selection(set(), {})
        self._earlier: EarlierOutput | None = None
        self._page: RunPage | None = None
        self._task, self._options = task, options
        self._sample: set[int] | None = None
        self._columns = columns_for(task, options.get("map") or {}, options.get("attach") or ())
        setting, output, keep = task.setting, output_path(options), options.get("keep")
        check_options(setting, options)
        inputs = inputs_of(setting, self.source)
        if setting.cassette.path:
            refuse_overlap(setting.cassette.path, inputs)
        with self._opening():
            destination = output and self._resources.enter_context(
                destination_for(output, self.source, [*inputs, setting.cassette.path])
            )
            self.rows = self._resources.enter_context(
                load_rows(setting, source, self._columns, options)
            )
            if options.get("pack"):
                require_packable(task, self.rows)
            self._with_outcome = bytearray(self.rows.count + 1)
            """By a row's number, whether this run has given it its line."""
            keeps_all = keep is None and not self.rows.hidden
            kept_columns = None if keeps_all else self.rows.columns_named(keep)
            self.json_layout = JsonLayout(task.json_schema is not None, kept_columns)
            if destination:
                self._open_output(destination)
            else:
                self._select(None)
            page = options.get("html")
            if page:
                self._open_page(Path(page), [*inputs, setting.cassette.path, output])

    @property
    def count(self) -> int:
        """How many rows are to be run."""
        if self._sample is not None:
            return len(self._sample - self.kept)
        return self.rows.count - len(self.kept)

    def is_to_run(self, number: int) -> bool:
        """Whether a row is to be run, by its number from 1."""
        return number not in self.kept and (self._sample is None or number in self._sample)

    def bound_rows(self) -> Iterator[BoundRow]:
        """Yield the rows that are to be run, with their inputs."""
        undecided = self._selection.undecided
        for row in bound_rows(self._task, self.rows, self._columns):
            if row.number in undecided:
                yield row._replace(input=undecided[row.number])
            elif self.is_to_run(row.number):
                yield row

    def add(self, outcome: RowOutcome) -> None:
        """Take the next outcome, for the output file, the counts and the page."""
        has_line = self._earlier and self._earlier.lines_of(outcome.row)
        if outcome.row in self._selection.undecided and has_line:
            return  # Its line stays, since nothing says that it was to be replaced.
        self._with_outcome[outcome.row] = True
        if self.output:
            self.output.add(outcome)
        self._review(outcome.row, outcome.answer(structured=self.json_layout.structured))

    def commit(self, unit: str) -> None:
        """Put the finished output file and the page in their places."""
        if self._earlier and (self._page or self.counts.by_property):
            for number in range(1, self.rows.count + 1):
                if not self._with_outcome[number]:
                    self._review(number, self._earlier.answer_of(number))
        counts = self.counts.by_property
        backup = self.output and self.output.commit(counts, keep_unmatched=self._keeps_unmatched)
        if self.output and not self.output.is_written:
            self._task.setting.front_end.warn(
                f"No row was answered, so {output_path(self._options)} stays as it was."
            )
        if backup:
            self._task.setting.front_end.note(
                f"Not all of the earlier output carries over, so it is kept as {backup}."
            )
        if self._page:
            self._page.write_rows(self.rows, self._columns, unit, self.counts)

    def table_layout(
        self, inputs: Sequence[str], explode: str | None, *, abridges: bool = False
    ) -> Layout:
        """Return the columns that a table of the results has."""
        bound = (row.input for row in self.bound_rows() if not isinstance(row.input, UsageError))
        schema = self._task.table_schema(bound)
        with_answered_by = bool(self._options.get("agreement"))
        return Layout(
            self.rows, inputs, schema, explode, abridges=abridges, with_answered_by=with_answered_by
        )

    def packing_hint(self) -> str:
        """Return advice to pack the rows, if that would save most of a large bill."""
        if self._options.get("pack") or self._options.get("agreement"):
            return ""
        return hint_for(self._task, self.bound_rows(), self.count)

    def values_of(self, cells: JsonObject) -> list[object]:
        """Return those of a row's cells that fill the task's variables."""
        values = self._columns.variables(cells)
        return [values[name] for name in sorted(self._columns.used) if name in values]

    @property
    def _keeps_unmatched(self) -> bool:
        """Whether the output's lines that belong to none of these rows are to stay."""
        return self._options.get("limit") is not None or bool(self._options.get("where"))

    def _review(self, number: int, answer: RowAnswer | None) -> None:
        if answer and not answer.error:
            self.counts.add(answer.value)
        if answer and self._page:
            self._page.add(number, answer)

    def _select(self, layout: Layout | None) -> None:
        """Decide which rows are run: by the condition, then the sample, then what has failed."""
        where, earlier = self._options.get("where"), self._earlier
        if where:
            layout = layout or self.table_layout(list(self.rows.names), None)
            self._selection = select_rows(where, self.rows, layout, earlier)
        left_out = self._selection.left_out
        size = self._options.get("sample")
        if size:
            chosen = [n for n in range(1, self.rows.count + 1) if n not in left_out]
            self._sample = set(sample_of(chosen, size))
            if where:
                left_out.update(set(chosen) - self._sample)
        self.kept = set(left_out)
        if earlier and self._options.get("only_failed"):
            self.kept |= earlier.answered
        for number in self.kept:
            self._selection.undecided.pop(number, None)
        if earlier:
            earlier.left_out = self.kept | self._selection.undecided.keys()

    def _open_page(self, path: Path, protected: list[Path | None]) -> None:
        from relaycli.runs.pages.run_page import RunPage

        title = f"{self._task.name} on {self._task.target}"
        page = RunPage(destination_for(path, self.source, protected), title)
        self._page = self._resources.enter_context(page)

    def _open_output(self, destination: Destination) -> None:
        path, kept, options = destination.path, self.json_layout.inputs, self._options
        inputs = list(self.rows.names) if kept is None else kept
        layout = None
        if is_table(path):
            are_files = list(self.rows.names) == ["file", "input"] and bool(
                self.source and FileSet.named_by(self.source)
            )
            abridges = are_files and kept is None
            layout = self.table_layout(inputs, options.get("explode"), abridges=abridges)
        origins = Origins(destination, self.rows, inputs, self._columns, self._task.json_schema)
        only_failed = bool(options.get("only_failed"))
        if only_failed or (options.get("where") and path.is_file()):
            earlier = EarlierOutput(
                path, self.rows, inputs, layout, origins, must_know_changes=only_failed
            )
            self._earlier = self._resources.enter_context(earlier)
            stale = earlier.count_unmatched_answers()
            if stale and options.get("limit") is None:
                lines = f"{counted(stale, 'answered line')} of {path} that no row matches"
                fate = (
                    f"Keeping, at its end, {lines}" if options.get("where") else f"Dropping {lines}"
                )
                self._task.setting.front_end.warn(f"{fate}.")
        self._select(layout)
        left_out = self._selection.left_out | self._selection.undecided.keys()
        self.output = ResultFile(
            destination, layout or self.json_layout, self.rows, origins, self._earlier, left_out
        )
        self._resources.callback(self.output.close)


def output_path(options: RowOptions) -> Path | None:
    """Return the file that the results go to, if any."""
    output = options.get("output")
    return Path(output) if output else None


def inputs_of(setting: Setting, source: Path | None) -> list[Path | None]:
    """List the files that a batch reads."""
    return [Path("/dev/stdin") if source == STDIN else source, *setting.files]


def check_options(setting: Setting, options: RowOptions) -> None:
    """Raise for options that would be misread, or that do not go together."""
    output = output_path(options)
    require_counts(
        limit=options.get("limit"), sample=options.get("sample"), pack=options.get("pack")
    )
    for name in ("keep", "attach"):
        if isinstance(options.get(name), str):
            raise TypeError(f"{name} is a list; put the name in one")
    if options.get("fresh") and setting.cassette.path:
        raise UsageError(Advice.FRESH_WITH_CASSETTE)
    if not str(options.get("where", "true")).strip():
        raise UsageError(advised(Advice.WHERE, " is empty. Leave it out to run every row"))
    if options.get("only_failed") and not output:
        raise UsageError(Advice.ONLY_FAILED_NEEDS_OUTPUT)
    if options.get("explode") and not (output and is_table(output)):
        raise UsageError(advised(Advice.EXPLODE_NEEDS_TABLE, ": .csv, .tsv, .xlsx or .parquet"))


def destination_for(path: Path, source: Path | None, protected: list[Path | None]) -> Destination:
    """Check an output file, which may be none of the inputs."""
    if path.suffix.lower() in {*WORKBOOKS, ".numbers"} - {".xlsx"}:
        raise UsageError(f"relay writes no {path.suffix} file. Name an .xlsx or a .csv.")
    binary_table(path)  # Its package may be missing.
    files = FileSet.named_by(source) if source and source != STDIN else None
    if files and any(map(files.would_hold, (path, partial_path(path)))):
        where = "that matches" if files.pattern else "in"
        raise UsageError(f"Every file {where} {source} is an input; write the output elsewhere")
    refuse_overlap(partial_path(path), protected)
    return Destination(path, protected)
