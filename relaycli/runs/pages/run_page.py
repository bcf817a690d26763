"""A run as one web page, for somebody to check."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.spool import SpooledList
from relaycli.core.plumbing.text import counted
from relaycli.files.destination import Destination
from relaycli.files.tables.attachments import with_document
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.spooled import Attached, Rows
from relaycli.runs.output.counts import ValueCounts
from relaycli.runs.output.outcomes import RowAnswer
from relaycli.runs.pages.evidence import Evidence
from relaycli.runs.pages.rendering import write_page


class _Entry(NamedTuple):
    row: int
    answer: RowAnswer


class RunPage(HoldsResources):
    """Collects the answers, and writes them with the failed ones first."""

    def __init__(self, destination: Destination, title: str) -> None:
        self._title = title
        self._entries: SpooledList[_Entry] = SpooledList()
        with self._opening():
            self._resources.callback(self._entries.close)
            self._file = self._resources.enter_context(destination)
        # Each row's number, with its index in `_entries`.
        self._failed: list[tuple[int, int]] = []
        self._answered: list[tuple[int, int]] = []

    def add(self, row: int, answer: RowAnswer) -> None:
        section = self._failed if answer.error else self._answered
        section.append((row, len(self._entries)))
        self._entries.append(_Entry(row, answer))

    def write_rows(self, rows: Rows, columns: Columns, unit: str, counts: ValueCounts) -> None:
        """Write the page of a batch. The rows that were never added have no answer."""
        self._write(rows.count, unit, counts, lambda row: Evidence.of_row(rows, row, columns))

    def write_one(self, cells: JsonObject, files: Sequence[FilePart], answer: RowAnswer) -> None:
        """Write the page of a single input."""
        evidence = Evidence(with_document(cells, Attached(tuple(files))))
        self.add(1, answer)
        self._write(1, "input", ValueCounts(None), lambda _: evidence)

    def _write(
        self, total: int, unit: str, counts: ValueCounts, evidence_of: Callable[[int], Evidence]
    ) -> None:
        sections = {
            "Failed": [index for _, index in sorted(self._failed)],
            "Answered": [index for _, index in sorted(self._answered)],
        }
        write_page(
            self._file,
            "run.html",
            len(self._entries),
            title=f"{self._title}: {counted(total, unit)}",
            unit=unit,
            unanswered=total - len(self._entries),
            counts=counts.by_property,
            sections=sections,
            entries=self._entries,
            evidence_of=evidence_of,
        )
