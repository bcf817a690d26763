"""Finding the tables in a text: Markdown, CSV and TSV, also where they run over several pages."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_SEPARATORS = "|\t;,"
_MAX_COLUMNS = 500
_MAX_HEADING_LENGTH = 80
_MIN_ROWS = 4
"""So many lines with the header's number of cells are no prose."""
_LINE_WITH_SEPARATOR = re.compile(rf"^[^\n{_SEPARATORS}]*+[{_SEPARATORS}].*\n", re.MULTILINE)
_RULE = re.compile(r"[ |:]*-[ |:-]*\r?\n")
_NUMBER = re.compile(r"(?!(19|20)\d\d$)[\W\d]*\d[\W\d]*")
_CAPTION = re.compile(r"^(#{1,6} .*|--- .* ---\r?)\n\s*\Z", re.MULTILINE)
_MAX_CAPTION_LENGTH = 200
# A page's label, with the footer before it and the header after it.
_PAGE_BREAK = re.compile(r"(?:\s*+[^|\n]{1,100}\n){0,2}?\s*+\[Page \d+\]\n")
_MARGIN_LINE = re.compile(r"\s*+(?:[^|\n]{1,100}\n\s*+)?")


class TextTable(NamedTuple):
    """A table, by offsets in its text."""

    start: int
    """Of its caption if it has one, and else of its header."""
    row_starts: list[int]
    end: int


def tables_in(text: str) -> Iterator[TextTable]:
    """Yield a text's tables in order."""
    line = _LINE_WITH_SEPARATOR.search(text)
    while line:
        table = _table_under(text, line)
        if table:
            yield table
        line = _LINE_WITH_SEPARATOR.search(text, table.end if table else line.end())


def _table_under(text: str, header: re.Match[str]) -> TextTable | None:
    separator = max(_SEPARATORS, key=header[0].count)
    rule = _RULE.match(text, header.end())
    if rule and "|" in header[0] and "|" in rule[0]:
        separator, at, least = "|", rule.end(), 1
    elif _are_headings(header[0].split(separator)):
        is_like_prose = separator in ",;" and f"{separator} " in header[0]
        at, least = header.end(), _MIN_ROWS * 3 if is_like_prose else _MIN_ROWS
    else:
        return None
    separators = re.sub(r'"[^"]*"|\\\|', "", header[0]).count(separator)
    if not 0 < separators < _MAX_COLUMNS:
        return None
    full_row, any_row = _row(separator, f"{{{separators}}}"), _row(separator, "+")
    row_starts: list[int] = []
    while True:
        row = (full_row if len(row_starts) < least else any_row).match(text, at)
        row = row or _row_after_break(text, at, full_row)
        if row is None or row[0] == header[0] or _RULE.match(text, row.end()):
            break
        row_starts.append(row.start())
        at = row.end()
    if len(row_starts) < least:
        return None
    caption = _CAPTION.search(text, max(header.start() - _MAX_CAPTION_LENGTH, 0), header.start())
    return TextTable((caption or header).start(), row_starts, at)


def _are_headings(cells: list[str]) -> bool:
    """Whether these could name columns. A year may do so, but no other number."""
    names = [cell.strip().strip('"') for cell in cells]
    if sum(map(bool, names)) < 2:  # It is only indented.
        return False
    return not any(len(name) > _MAX_HEADING_LENGTH or _NUMBER.fullmatch(name) for name in names)


@lru_cache(maxsize=64)
def _row(separator: str, times: str) -> re.Pattern[str]:
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"]|""){{0,10000}}+"|(?:\\\||[^{mark}\n])*+)'
    return re.compile(rf"{cell}(?:{mark}{cell}){times}\r?(?:\n|\Z)")


def _row_after_break(text: str, at: int, row: re.Pattern[str]) -> re.Match[str] | None:
    """Return the row with which a table goes on at the top of the next page, if any."""
    page_break = _PAGE_BREAK.match(text, at)
    if page_break is None:
        return None
    at = page_break.end()
    for _ in range(3):
        found = row.match(text, at)
        margin = _MARGIN_LINE.match(text, at)
        if found or margin is None:
            return found
        at = margin.end()
    return None
