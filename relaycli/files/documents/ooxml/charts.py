"""The charts of Word, PowerPoint and Excel, in both of their formats."""

from collections.abc import Callable, Iterator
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
from relaycli.files.documents.conversion import attribute, is_true, local_name

CellsOf = Callable[[str, bool], list[dict[int, Point]] | None]
"""Gives the cells that a reference names, a level at a time, and only visible ones if asked."""


def chart_text(root: Any, cells_of: CellsOf | None = None) -> str:
    """Write a chart part. A workbook gives `cells_of`, since its charts may cache nothing."""
    return _Chart(root, cells_of).markdown()


def paragraphs_text(element: Any) -> str:
    """Return the text of a title, a shape or a comment, in one line."""
    lines = (
        "".join(
            " " if local_name(each) == "br" else each.text or ""
            for each in line.iter("{*}t", "{*}br")
        )
        for line in element.iter("{*}p")
    )
    return " ".join(filter(None, lines)).strip()


def _value(element: Any, path: str) -> str:
    return attribute(element.find("{*}" + path.replace("/", "/{*}")), "val")


class _Chart:
    def __init__(self, root: Any, cells_of: CellsOf | None) -> None:
        self._root, self._cells_of = root, cells_of
        self._is_1904 = _value(root, "date1904") in ("1", "true")
        self._only_visible = _value(root, "chart/plotVisOnly") not in ("0", "false")

    def markdown(self) -> str:
        area = self._root.find("{*}chart/{*}plotArea")
        if area is None:
            return ""
        series = [*self._classic_series(area), *self._extended_series(area)]
        return chart_markdown(self._title(area.getparent()), series)

    def _classic_series(self, area: Any) -> Iterator[Series]:
        axes = {_value(each, "axId"): each for each in area if local_name(each).endswith("Ax")}
        shared: Points = {}
        for plot in area:
            own = [axes.get(each.get("val")) for each in plot.iterfind("{*}axId")]
            across, up = [*own, None, None][:2]
            # Series that are filtered out stand in an extension, and so are not found.
            for series in plot.iterfind("{*}ser"):
                if series.find("{*}yVal") is None:
                    categories = self._categories(series.find("{*}cat"), across) or shared
                    shared = shared or categories
                    category_title, source = self._title(across), series.find("{*}val")
                else:
                    categories = self._categories(series.find("{*}xVal"), across)
                    category_title, source = self._title(across) or "X", series.find("{*}yVal")
                name = self._text(series.find("{*}tx"))
                columns = {
                    self._title(up): self._points(source, _shown_format(series, plot, up)),
                    "bubble size": self._points(series.find("{*}bubbleSize")),
                    "label": self._point_labels(series),
                }
                for detail, values in columns.items():
                    yield Series(qualified(name, detail), values, categories, category_title)

    def _extended_series(self, area: Any) -> Iterator[Series]:
        """Read the kinds that came with Office 2016, such as waterfall, funnel and treemap."""
        data = {each.get("id"): each for each in self._root.iterfind("{*}chartData/{*}data")}
        across = area.find("{*}axis/{*}catScaling/..")
        up = area.find("{*}axis/{*}valScaling/..")
        for series in area.iterfind("{*}plotAreaRegion/{*}series"):
            own = data.get(_value(series, "dataId"))
            if own is None or is_true(series, "hidden"):
                continue
            categories = self._categories(own.find("*[@type='cat']"), None)
            name = qualified(self._text(series.find("{*}tx")), self._title(up))
            for source in own.iterfind("{*}numDim"):
                if source.get("type") != "cat":
                    yield Series(name, self._points(source), categories, self._title(across))

    def _title(self, owner: Any) -> str:
        return "" if owner is None else self._text(owner.find("{*}title/{*}tx"))

    def _text(self, source: Any) -> str:
        if source is None:
            return ""
        cells = " ".join(text for level in self._levels(source) for text in level.values())
        return paragraphs_text(source) or cells or source.findtext(".//{*}v") or ""

    def _point_labels(self, series: Any) -> Points:
        """Return the labels that were typed on single points, or taken from other cells."""
        labels = self._points(series.find(".//{*}datalabelsRange"))
        for label in series.iterfind("{*}dLbls/{*}dLbl"):
            if typed := "".join(each.text or "" for each in label.iterfind("{*}tx//{*}r/{*}t")):
                labels.setdefault(int(_value(label, "idx") or 0), typed)
        return labels

    def _categories(self, source: Any, axis: Any) -> Points:
        is_date = axis is not None and local_name(axis) == "dateAx"
        return joined_levels(self._levels(source, "yyyy-mm-dd" if is_date else ""))

    def _points(self, source: Any, shown_format: str = "") -> Points:
        levels = self._levels(source, shown_format)
        return levels[-1] if levels else {}

    def _levels(self, source: Any, shown_format: str = "") -> list[Points]:
        if source is None:
            return []
        levels = None
        if self._cells_of and (reference := source.findtext(".//{*}f")):
            levels = self._cells_of(reference, self._only_visible)
        if levels is None:
            levels = _cached_levels(source)
        if shown_format:
            for level in levels:
                for at, point in level.items():
                    if point.number_format in (0, "General"):
                        level[at] = Point(point.value, shown_format)
        return [point_texts(level, is_1904=self._is_1904) for level in levels]


def _cached_levels(source: Any) -> list[dict[int, Point]]:
    levels = []
    for holder in dict.fromkeys(point.getparent() for point in source.iter("{*}pt")):
        is_numeric = "num" in (local_name(holder)[:3], local_name(source)[:3])
        code = holder.findtext("{*}formatCode") or holder.get("formatCode") or "General"
        level = {}
        for at, point in enumerate(holder.iterfind("{*}pt")):
            value = point.findtext("{*}v") or (point.text or "").strip()
            form = point.get("formatCode", code) if is_numeric else ""
            level[int(point.get("idx", at))] = Point(value, form)
        levels.append(level)
    return levels[::-1]  # The innermost is stored first.


def _shown_format(series: Any, plot: Any, axis: Any) -> str:
    """Return the format that labels or the axis give to values which have none of their own."""
    owners = [series.find("{*}dLbls"), plot.find("{*}dLbls")]
    # These show each value's share of a total, so their format is not the value's.
    if _value(plot, "grouping") != "percentStacked":
        owners.append(axis)
    for owner in owners:
        if owner is None or _value(owner, "showPercent") in ("1", "true"):
            continue
        given = owner.find("{*}numFmt")
        code = attribute(given, "formatCode", "General")
        if (
            code != "General"
            and not is_true(given, "sourceLinked")
            and _value(owner, "dispUnits/builtInUnit") == ""
        ):
            return code
    return ""
