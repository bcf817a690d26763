"""All that a batch reads and checks before its first call."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from relaycli.batch.destination import Destination, refuse_overlap
from relaycli.batch.options import BatchOptions
from relaycli.batch.output.earlier import EarlierOutput
from relaycli.batch.output.file import ResultFile
from relaycli.batch.output.formats import is_table, partial_path
from relaycli.batch.output.layout import Layout
from relaycli.batch.prompts import RenderedRow, RowSource, columns_for, load_rows, rendered_rows
from relaycli.batch.results import JsonLayout
from relaycli.batch.rows.files import FileSet
from relaycli.batch.rows.reader import OTHER_WORKBOOKS, STDIN
from relaycli.core.advice import Advice
from relaycli.core.errors import UsageError
from relaycli.engine.job import Job
from relaycli.plumbing.text import counted
from relaycli.schemas.answer import json_schema_of


class Plan:
    """A job's rows, which of them are to be run, and where the results go. Close it after use."""

    def __init__(self, job: Job, source: RowSource, options: BatchOptions) -> None:
        self.source = Path(source) if isinstance(source, str | os.PathLike) else None
        self.output: ResultFile | None = None
        self.kept: set[int] = set()
        """The numbers of the rows whose answers stay as the output file has them."""
        self._job, self._options = job, options
        self._columns = columns_for(job.recipe, options.map)
        check_options(job, options)
        inputs = inputs_of(job, self.source)
        if job.cassette.path:
            refuse_overlap(job.cassette.path, inputs)
        with ExitStack() as self._files:
            destination = options.output and self._files.enter_context(
                destination_for(options.output, self.source, [*inputs, job.cassette.path])
            )
            self.rows = self._files.enter_context(load_rows(job, source, self._columns, options))
            kept_columns = None if options.keep is None else self.rows.columns_named(options.keep)
            self.json_layout = JsonLayout(job.options.schema is not None, kept_columns)
            if destination:
                self._open_output(destination)
            self._files = self._files.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def count(self) -> int:
        """How many rows are to be run."""
        return self.rows.count - len(self.kept)

    def rendered(self) -> Iterator[RenderedRow]:
        """Yield the rows that are to be run, with their prompts."""
        rows = rendered_rows(self._job.recipe, self.rows, self._columns)
        return (row for row in rows if row.number not in self.kept)

    def commit(self) -> None:
        is_limited = self._options.limit is not None
        backup = self.output and self.output.commit(self.rows.count, keep_unmatched=is_limited)
        if backup:
            self._job.front_end.note(
                f"Not all of the earlier output carries over, so it is kept as {backup}."
            )

    def _open_output(self, destination: Destination) -> None:
        path, schema, kept = destination.path, self._job.options.schema, self.json_layout.inputs
        inputs = list(self.rows.names) if kept is None else kept
        layout = earlier = None
        if is_table(path):
            json_schema = None if schema is None else json_schema_of(schema)
            layout = Layout(self.rows, inputs, json_schema, self._options.explode)
        if self._options.only_failed:
            earlier = EarlierOutput(path, self.rows, inputs, layout)
            self._files.callback(earlier.close)
            self.kept = earlier.answered
            if self._options.limit is None and (stale := earlier.count_unmatched_answers()):
                self._job.front_end.warn(
                    f"Dropping {counted(stale, 'answered line')} of {path} that no row matches."
                )
        self.output = ResultFile(destination, layout or self.json_layout, earlier)
        self._files.callback(self.output.close)


def inputs_of(job: Job, source: Path | None) -> list[Path | None]:
    """List the files that a batch reads."""
    return [Path("/dev/stdin") if source == STDIN else source, *job.files]


def check_options(job: Job, options: BatchOptions) -> None:
    """Raise `UsageError` for options that do not go with the job, or with each other."""
    if options.fresh and job.cassette.path:
        raise UsageError(Advice.FRESH_WITH_CASSETTE.value)
    if options.only_failed and not options.output:
        raise UsageError(Advice.ONLY_FAILED_NEEDS_OUTPUT.value)
    if options.explode and not (options.output and is_table(options.output)):
        raise UsageError(f"{Advice.EXPLODE_NEEDS_TABLE}: .csv, .tsv, .xlsx or .parquet")
    if not options.provider_batch:
        return
    target = job.options.profile
    profile = job.runner.candidates(target).get(target)
    if profile is None or not profile.provider_record.batch_service:
        what = f"a model of {profile.provider}" if profile else "a composite"
        raise UsageError(
            f"{Advice.PROVIDER_BATCH} is for the providers openai and anthropic,"
            f" and '{target}' is {what}"
        )
    if job.tools:
        raise UsageError(f"{Advice.PROVIDER_BATCH} takes no tools: each step could take a day")


def destination_for(path: Path, source: Path | None, protected: list[Path | None]) -> Destination:
    """Check an output file, which may be none of the inputs."""
    if path.suffix.lower() in (*OTHER_WORKBOOKS, ".xlsm"):
        raise UsageError(f"relay writes no {path.suffix} file. Name an .xlsx or a .csv.")
    files = FileSet.named_by(source) if source and source != STDIN else None
    if files and any(map(files.would_hold, (path, partial_path(path)))):
        where = "that matches" if files.pattern else "in"
        raise UsageError(f"Every file {where} {source} is an input; write the output elsewhere")
    refuse_overlap(partial_path(path), protected)
    return Destination(path, protected)
