"""The rows under a sheet's header, without those that are hidden or that total the others."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

from openpyxl.utils import get_column_letter

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.quantity import Quantity, quantity
from relaycli.core.plumbing.text import counted
from relaycli.files.documents.number_formats import formatted
from relaycli.files.tables.cells import ErrorCell, Hidden, with_texts_joined
from relaycli.files.tables.columns import Columns, column_named
from relaycli.files.tables.sheet import Sheet
from relaycli.files.tables.table import Header


class SheetTable:
    """Read `rows`, and then `note` tells what those lack."""

    def __init__(self, sheet: Sheet, header: Header, columns: Columns, *, as_shown: bool) -> None:
        self._sheet, self._header, self._as_shown = sheet, header, as_shown
        self._details = sheet.details
        self._names = columns.names_for(header.headings, f"{sheet.name}, row {header.end}")
        self._headed = {at for at, cell in enumerate(header.cells) if cell.strip()}
        self._used = {
            at
            for at, name in enumerate(self._names)
            if columns.is_used(name) or column_named(name, columns.attached)
        }
        self._hidden_runs = sorted(self._details.hidden_rows)
        self._hidden_columns: set[int] = set()
        self._left_out: Counter[str] = Counter()

    def rows(self) -> Iterator[JsonObject]:
        totals = None
        for number, cells in self._sheet.lines_below(self._header.end):
            if totals is None:
                totals = self._totals_rows(number)
            if len(cells) > 1 and cells == self._header.cells:
                continue
            if self._is_hidden(number):
                self._left_out["hidden row"] += 1
            elif number in totals:
                self._left_out["totals row"] += 1
            else:
                yield self._row(number, cells)

    def note(self, hidden_sheets: int) -> str | None:
        counts = {"hidden column": len(self._hidden_columns), "hidden sheet": hidden_sheets}
        things = [counted(n, kind) for kind, n in sorted({**self._left_out, **counts}.items()) if n]
        if self._details.has_comments:
            things.append("its comments")
        return f"{self._sheet.name}: left out {', '.join(things)}." if things else None

    def _row(self, number: int, cells: list[object]) -> JsonObject:
        self._names += [f"column_{at}" for at in range(len(self._names) + 1, len(cells) + 1)]
        cells += [None] * (len(self._names) - len(cells))
        row: JsonObject = {}
        hidden = []
        for at, (name, given) in enumerate(zip(self._names, cells, strict=True)):
            cell = (
                self._used_cell(given, number, at) if at in self._used else self._other_cell(given)
            )
            if cell is None and at not in self._headed:
                continue
            row[name] = cell
            if at in self._details.hidden_columns and at not in self._used:
                self._hidden_columns.add(at)
                hidden.append(name)
        row = with_texts_joined(row)
        return row | {name: Hidden(row[name]) for name in hidden if name in row}

    def _used_cell(self, cell: object, row: int, column: int) -> object:
        if isinstance(cell, ErrorCell):
            return cell.at(f"{get_column_letter(column + 1)}{row}")
        if not (self._as_shown and isinstance(cell, Quantity)):
            return cell
        text = self._details.shown.get((row, column))
        if not text or (cell.number < 0 and not {"-", "("} & set(text)):  # Its sign is a colour.
            text = formatted(cell.number, cell.number_format)
        return quantity(cell.number, text or "", cell.number_format)

    def _other_cell(self, cell: object) -> object:
        if isinstance(cell, ErrorCell) and not cell:
            self._left_out["uncalculated formula"] += 1
            return None
        return cell

    def _is_hidden(self, row: int) -> bool:
        before = bisect_right(self._hidden_runs, row, key=lambda run: run[0])
        return before > 0 and row <= self._hidden_runs[before - 1][1]

    def _totals_rows(self, first_row: int) -> set[int]:
        """Return the rows that a table declares as totals, and those that plainly are."""
        details = self._details
        rows = {
            row
            for row, left, right in details.declared_totals
            if any(left <= at <= right for at in self._used)
        }
        sums = [each for each in details.sums if each[1] in self._headed]
        sums_in_column = Counter(column for _, column, _, _ in sums)
        for row, column, first_summed, is_subtotal in sums:
            # Among other sums or numbers, a SUM is one line of a calculation.
            is_last = row >= details.last_row_with_number and sums_in_column[column] == 1
            if is_subtotal or (is_last and first_summed <= first_row):
                rows.add(row)
        return rows
