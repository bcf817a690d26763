"""The charts of an OpenDocument file. Each has a table of its own data."""

import re
from collections.abc import Iterator
from typing import Any

from relaycli.files.documents.charts import (
    Point,
    Points,
    Series,
    chart_markdown,
    joined_levels,
    point_texts,
    qualified,
)
from relaycli.files.documents.conversion import attribute, local_name
from relaycli.files.documents.ooxml.cells import places_in
from relaycli.files.documents.opendocument.styles import TABLE, TEXT, Styles, lines_of, repeats

_MAX_REPEATS = 1024


def chart_text(root: Any) -> str:
    """Write the content of a chart object."""
    return _Chart(root).markdown()


def _title(owner: Any, name: str = "title") -> str:
    title = None if owner is None else owner.find(f"{{*}}{name}")
    return "" if title is None else " ".join(lines_of(title))


class _Chart:
    def __init__(self, root: Any) -> None:
        self._root, self._styles = root, Styles(root)
        self._chart = root.find(".//{*}chart/{*}chart")
        self._rows = [
            [
                cell
                for cell in row
                for _ in range(min(repeats(cell, "columns-repeated"), _MAX_REPEATS))
            ]
            for row in root.iter(f"{TABLE}table-row")
        ]
        # In a spreadsheet, a cell says which of the sheet's ranges starts with it.
        self._starts = {
            note.text: (down, across)
            for down, row in enumerate(self._rows)
            for across, cell in enumerate(row)
            for note in cell.iter("{*}desc")
        }

    def markdown(self) -> str:
        title = qualified(_title(self._chart), _title(self._chart, "subtitle"))
        return chart_markdown(title, self._series())

    def _series(self) -> Iterator[Series]:
        axes = {attribute(axis, "name"): axis for axis in self._chart.iter("{*}axis")}
        across = axes.get("primary-x")
        source = self._chart.find(".//{*}categories")
        categories = self._labels(attribute(source, "cell-range-address"), across)
        for number, series in enumerate(self._chart.iter("{*}series"), 1):
            up = axes.get(attribute(series, "attached-axis", "primary-y"))
            address = attribute(series, "values-cell-range-address")
            name = self._name(series, address)
            columns = {_title(up): address}
            domains = [
                attribute(each, "cell-range-address") for each in series.iterfind("{*}domain")
            ]
            kind = attribute(series, "class") or attribute(self._chart, "class")
            if kind.endswith("bubble") and domains:
                columns = {_title(up): domains.pop(0), "bubble size": address}
            if domains:  # Later series may share them.
                categories = self._labels(domains[0], across)
            is_scatter = kind.endswith(("scatter", "bubble"))
            category_title = _title(across) or ("X" if is_scatter else "")
            for detail, own in columns.items():
                form = "" if detail == "bubble size" else self._format_of(series, up)
                cells = self._cells(own) or self._line(0, number, is_row=False)[1:]
                values = point_texts({at: _point(cell, form) for at, cell in enumerate(cells)})
                yield Series(qualified(name, detail), values, categories, category_title)

    def _name(self, series: Any, values_address: str) -> str:
        if values_address in self._starts:
            down, across = self._starts[values_address]
            cells = [self._rows[down][0] if self._is_by_rows else self._rows[0][across]]
        else:
            cells = self._cells(attribute(series, "label-cell-address"))
        return " ".join(line for cell in cells[:1] for line in lines_of(cell))

    def _labels(self, address: str, axis: Any) -> Points:
        cells = self._cells(address)
        is_dated = attribute(axis, "axis-type") == "date" or self._style_kind(axis) == "date-style"
        form = "yyyy-mm-dd" if is_dated else ""
        labels = point_texts({at: _point(cell, form) for at, cell in enumerate(cells)})
        lists = [
            ["".join(each.itertext()) for each in cell.iter(f"{TEXT}list-item")] for cell in cells
        ]
        if depth := max(map(len, lists), default=0):
            levels = [
                {at: own[level] for at, own in enumerate(lists) if level < len(own)}
                for level in range(depth)
            ]
            return joined_levels(levels)
        return labels

    @property
    def _is_by_rows(self) -> bool:
        area = self._chart.find("{*}plot-area")
        return self._styles.value_of(area, "chart", "series-source") == "rows"

    def _cells(self, address: str) -> list[Any]:
        if address in self._starts:
            return self._line(*self._starts[address], is_row=self._is_by_rows)
        corners = places_in(address.removeprefix("local-table"))
        if not (corners and address.startswith("local-table")):
            return []
        (top, left), (bottom, right) = corners[0], corners[-1]
        return [cell for row in self._rows[top - 1 : bottom] for cell in row[left - 1 : right]]

    def _line(self, down: int, across: int, *, is_row: bool) -> list[Any]:
        if is_row:
            return self._rows[down][across:]
        return [row[across] for row in self._rows[down:] if across < len(row)]

    def _data_style(self, element: Any) -> Any:
        name = "" if element is None else self._styles.value_of(element, "", "data-style-name")
        found = (
            each
            for each in self._root.iterfind("{*}automatic-styles/*")
            if attribute(each, "name") == name
        )
        return next(found, None)

    def _style_kind(self, element: Any) -> str:
        style = self._data_style(element)
        return "" if style is None else local_name(style)

    def _format_of(self, series: Any, axis: Any) -> str:
        """Return a format code for the unit that a series' labels or its axis show."""
        area = self._chart.find("{*}plot-area")
        shows_shares = self._styles.value_of(area, "chart", "percentage") == "true"
        for owner in [series] if shows_shares else [series, axis]:
            if self._style_kind(owner) == "percentage-style":
                return "0%"
            if self._style_kind(owner) in ("currency-style", "number-style"):
                pieces = (
                    "0" if local_name(each) == "number" else f'"{each.text or ""}"'
                    for each in self._data_style(owner)
                    if local_name(each) in ("number", "text", "currency-symbol")
                )
                code = re.sub(r'"[-()]"', "", "".join(pieces))
                if code != "0":
                    return code
        return ""


def _point(cell: Any, number_format: str) -> Point:
    value = attribute(cell, "value")
    if not value:
        return Point(attribute(cell, "date-value") or " ".join(lines_of(cell)))
    return Point("") if value.lower() == "nan" else Point(value, number_format)
