"""A chart's data as Markdown tables, in which every value stands by all of its labels."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from relaycli.files.documents.shown_numbers import (
    NumberFormat,
    displayed,
    has_unit,
    with_whole_value,
)

_DATE = re.compile(r"\d+-\d\d-\d\d")


class Point(NamedTuple):
    """A label, or a number as it is stored."""

    value: str
    number_format: NumberFormat = ""


Points = dict[int, str]
"""Texts by their place in a series. A gap has none."""


class Series(NamedTuple):
    """One column of values. For a scatter chart, the categories are the x values."""

    name: str
    values: Points
    categories: Points
    category_title: str = ""


def point_texts(points: dict[int, Point], *, is_1904: bool = False) -> Points:
    """Write numbers with their units, and dates as dates."""
    texts = {at: point.value for at, point in points.items()}
    formatted = {
        at: each for at, each in points.items() if each.number_format not in ("", 0, "General")
    }
    for at, shown in zip(
        formatted, displayed(list(formatted.values()), is_1904=is_1904), strict=True
    ):
        if has_unit(shown) or _DATE.match(shown):
            texts[at] = with_whole_value(texts[at], shown.strip())
    return texts


def joined_levels(levels: Sequence[Points]) -> Points:
    """Join categories that have levels, outermost first. A group is named only at its start."""
    current, joined = [""] * len(levels), {}
    for at in sorted({at for level in levels for at in level}):
        for depth, level in enumerate(levels):
            if level.get(at) or depth == len(levels) - 1:
                current[depth:] = [level.get(at, "")] + [""] * (len(levels) - depth - 1)
        joined[at] = " / ".join(filter(None, current))
    return joined


def qualified(name: str, detail: str) -> str:
    """Name a column by its series and by, say, the title of its axis."""
    return f"{name} ({detail})" if name and detail else name or detail


def chart_markdown(title: str, all_series: Iterable[Series]) -> str:
    """Write a chart. Series share a table if they have the same categories."""
    groups: dict[object, list[Series]] = {}
    for series in all_series:
        if series.values:
            key = series.category_title, tuple(series.categories.items())
            groups.setdefault(key, []).append(series)
    blocks = [f"**{title}**"] if title else []
    return "\n\n".join([*blocks, *map(_table, groups.values())])


def _table(group: list[Series]) -> str:
    categories = group[0].categories
    rows = [[group[0].category_title, *(series.name for series in group)]]
    for at in sorted({*categories, *(at for series in group for at in series.values)}):
        label = categories.get(at, "") if categories else str(at + 1)
        rows.append([label, *(series.values.get(at, "") for series in group)])
    return table_markdown(rows)


def table_markdown(rows: list[list[str]]) -> str:
    """Write a table whose first row is its header."""
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
