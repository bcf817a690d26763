"""A batch's output file, and the partial one that grows beside it."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from relaycli.core.plumbing.jsontext import json_line
from relaycli.files.destination import Destination
from relaycli.files.tables.spooled import Rows
from relaycli.runs.output.earlier import EarlierOutput
from relaycli.runs.output.formats import Counts, partial_path
from relaycli.runs.output.layout import Layout, Line
from relaycli.runs.output.origins import Origins
from relaycli.runs.output.outcomes import JsonLayout, RowOutcome
from relaycli.runs.output.table import TableWriter


class ResultFile:
    """Writes outcomes in order. A row that has none keeps its lines from the `earlier` output.

    If it has none there and is `left_out`, it gets a line with no answer.
    """

    def __init__(
        self,
        destination: Destination,
        layout: Layout | JsonLayout,
        rows: Rows,
        origins: Origins,
        earlier: EarlierOutput | None,
        left_out: set[int],
    ) -> None:
        self._destination = destination
        self._layout = layout
        self._rows, self._left_out = rows, left_out
        self._origins = origins
        self._earlier = earlier
        self.is_written = False
        self._next_row = 1
        self._has_answer = bool(earlier and earlier.answered)
        self._table: TableWriter | None = None
        if isinstance(layout, Layout):
            names = list(dict.fromkeys([*layout.names, *(earlier.names if earlier else ())]))
            self._table = TableWriter(destination, names, layout.declared_types)
        self._partial: BinaryIO | None = None
        self._wants_partial = not destination.is_device

    def add(self, outcome: RowOutcome) -> None:
        self._has_answer |= outcome.result is not None
        self._keep_earlier(until=outcome.row)
        self._next_row = outcome.row + 1
        added = self._earlier.extra_cells_of(outcome.row) if self._earlier else {}
        lines = []
        if self._earlier and outcome.error:
            lines = self._earlier.lines_despite(outcome.row, outcome.error)
        for line in lines or self._layout.lines(outcome):
            self._write(line | {name: cell for name, cell in added.items() if name not in line})

    def commit(self, counts: Counts, *, keep_unmatched: bool = False) -> Path | None:
        """Put the file in place, unless that would replace an earlier one with only errors.

        If the earlier one was edited, or holds what this lacks, return the path of its backup.
        """
        self._keep_earlier(until=self._rows.count + 1)
        if self._earlier and keep_unmatched:
            for line in self._earlier.kept_unmatched():
                self._has_answer = True
                self._write(line)
        self.is_written = self._has_answer or not self._destination.would_replace
        backup = None
        if self.is_written:
            if self._table:
                self._table.finish(counts)
            backup = self._replace(keep_unmatched=keep_unmatched)
        if self._partial:
            self._partial.close()
            with suppress(OSError):  # On Windows, whoever is watching it keeps it there.
                partial_path(self._destination.path).unlink()
        return backup

    def close(self) -> None:
        """Close the partial file, which stays unless `commit` was called."""
        if self._table:
            self._table.close()
        if self._partial:
            self._partial.close()

    def _replace(self, *, keep_unmatched: bool) -> Path | None:
        earlier, is_edited = self._earlier, self._destination.is_edited
        needs_backup = is_edited
        if earlier:
            needs_backup = earlier.needs_backup(is_edited=is_edited, keep_unmatched=keep_unmatched)
        backup = self._destination.back_up() if needs_backup else None
        self._destination.commit()
        if not (earlier and is_edited):  # Otherwise the edits are in this file too.
            self._destination.record_checksum()
        if not self._destination.is_device:
            outdated = self._left_out - (earlier.answered if earlier else set())
            self._origins.save(outdated, keep_other_rows=keep_unmatched)
        return backup

    def _keep_earlier(self, until: int) -> None:
        for number in range(self._next_row, until):
            lines = self._earlier.kept_lines_of(number) if self._earlier else []
            if not lines and number in self._left_out:
                lines = list(self._layout.lines(RowOutcome(number, self._rows.cells_of(number))))
            for line in lines:
                self._write(line if self._table else line | {"row": number})

    def _write(self, line: Line) -> None:
        if self._table:
            data = self._table.add(line)
        else:
            data = json_line(line)
            self._destination.write(data)
        with suppress(OSError):  # It is only for watching.
            if self._wants_partial:
                self._wants_partial = False
                self._start_partial()
            if self._partial:
                self._partial.write(data)

    def _start_partial(self) -> None:
        output, path = self._destination.path, partial_path(self._destination.path)
        header = self._table.header if self._table else b""
        if path.exists():
            with path.open("rb") as earlier:
                if not earlier.readline().startswith(header[:200] or b'{"row":'):
                    return  # It is someone else's file.
        self._partial = path.open("wb", buffering=0)
        if output.exists():
            shutil.copymode(output, path)
        self._partial.write(header)
