"""Taking out of an OpenDocument file what its reader does not see."""

from bisect import bisect_left
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from relaycli.files.documents.conversion import (
    attribute,
    is_true,
    local_name,
    remove,
    replace_with_text,
)
from relaycli.files.documents.opendocument.styles import (
    DRAW,
    PARAGRAPHS,
    TABLE,
    TEXT,
    Styles,
    repeats,
)
from relaycli.files.documents.pictures import Size, size_from

_SVG = "{urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0}"
_CELL, _COVERED = f"{TABLE}table-cell", f"{TABLE}covered-table-cell"
_NOT_ON_SCREEN = ("none", "printer")
_MAX_COLUMNS = 16_384


def remove_hidden(body: Any, styles: Styles, hidden_layers: set[str]) -> None:
    """Remove hidden text, sections, shapes, slides, sheets, rows and columns, and deletions."""
    for field in list(body.iter(f"{TEXT}hidden-paragraph")):
        if is_true(field, "is-hidden"):
            for paragraph in list(field.iterancestors(*PARAGRAPHS))[:1]:
                remove(paragraph)
    candidates = body.iter(f"{TEXT}*", f"{DRAW}*", f"{TABLE}table", f"{TABLE}tracked-changes")
    for element in [each for each in candidates if _is_hidden(each, styles, hidden_layers)]:
        remove(element)
    for paragraph in list(body.iter(*PARAGRAPHS)):
        _remove_hidden_text(paragraph, styles, is_hidden=False)
    for table in list(body.iter(f"{TABLE}table")):
        _remove_hidden_lines(table)
    for cell in body.iter(_CELL, _COVERED):
        paragraph = cell.find(f"{TEXT}p")
        shows_nothing = paragraph is not None and not any(cell.itertext())
        if cell.tag == _COVERED:
            del cell[:]
        if cell.tag == _COVERED or shows_nothing:  # anydoc would take the stored value.
            for name in [each for each in cell.attrib if "value" in each.rpartition("}")[2]]:
                del cell.attrib[name]


def remove_unseen_on_slides(body: Any, shared: Any) -> None:
    """Remove alt text, and the shapes that lie beside their slide."""
    layouts = {attribute(each, "name"): each for each in shared.iter("{*}page-layout")}
    masters = {
        attribute(each, "name"): layouts.get(attribute(each, "page-layout-name"), each)
        for each in shared.iter("{*}master-page")
    }
    for page in body.iterfind(f"{DRAW}page"):
        for text in list(page.iter(f"{_SVG}desc", f"{_SVG}title")):
            remove(text)
        layout = masters.get(attribute(page, "master-page-name"), page)
        extent = _lengths(layout.find("{*}page-layout-properties"), "page-width", "page-height")
        if not extent or page.find(".//{*}animateMotion") is not None:
            continue
        for shape in list(page):
            corner, size = _lengths(shape, "x", "y"), _lengths(shape, "width", "height")
            if not (corner and size) or attribute(shape, "transform"):
                continue
            if any(not -size[axis] <= corner[axis] <= extent[axis] for axis in (0, 1)):
                remove(shape)


def _lengths(element: Any, across: str, down: str) -> Size | None:
    return size_from(attribute(element, across), attribute(element, down))


def _is_hidden(element: Any, styles: Styles, hidden_layers: set[str]) -> bool:
    name = local_name(element)
    if name == "tracked-changes" or attribute(element, "display") in _NOT_ON_SCREEN:
        return not name.endswith("-ref")
    if name == "table":
        return styles.value_of(element, "table", "display") == "false"
    if name == "page":
        return styles.value_of(element, "drawing-page", "visibility") == "hidden"
    if name in ("section", "hidden-text"):
        return is_true(element, "is-hidden")
    return element.get(f"{DRAW}layer") in hidden_layers


def _remove_hidden_text(element: Any, styles: Styles, *, is_hidden: bool) -> None:
    """Remove a paragraph's or a span's hidden text. A span inside it may still show."""
    if display := styles.value_of(element, "text", "display"):
        is_hidden = display == "none"
    if is_hidden:
        element.text = None
    for child in list(element):
        if is_hidden:
            child.tail = None
        if child.tag in (f"{TEXT}span", f"{TEXT}a"):
            _remove_hidden_text(child, styles, is_hidden=is_hidden)
        elif is_hidden:
            replace_with_text(child, "")


def _own(table: Any, name: str) -> Iterator[Any]:
    """Yield a table's rows or columns, which may stand in groups."""
    for child in table:
        if child.tag == f"{TABLE}table-{name}":
            yield child
        elif name in local_name(child):
            yield from _own(child, name)


def _is_folded(line: Any) -> bool:
    groups = line.iterancestors(f"{TABLE}table-row-group", f"{TABLE}table-column-group")
    is_in_closed_group = any(attribute(group, "display") == "false" for group in groups)
    return is_in_closed_group or attribute(line, "visibility") in ("collapse", "filter")


def _remove_hidden_lines(table: Any) -> None:
    hidden_columns: list[int] = []
    start = 0
    for column in _own(table, "column"):
        end = min(start + repeats(column, "columns-repeated"), _MAX_COLUMNS)
        if _is_folded(column):
            hidden_columns += range(start, end)
        start = end
    rows = list(_own(table, "row"))
    hidden_rows = list(filter(_is_folded, rows))
    if not (hidden_columns or hidden_rows):
        return
    _unmerge(rows, set(hidden_columns))
    for row in hidden_rows:
        remove(row)
    for row in rows:
        start = 0
        for cell in row.findall(_CELL):
            end = start + repeats(cell, "columns-repeated")
            hidden = bisect_left(hidden_columns, end) - bisect_left(hidden_columns, start)
            if hidden == end - start:
                row.remove(cell)
            elif hidden:
                cell.set(f"{TABLE}number-columns-repeated", str(end - start - hidden))
            start = end


def _unmerge(rows: list[Any], hidden_columns: set[int]) -> None:
    """Put a merged cell into the first column that shows of each of its rows."""
    merged: dict[int, tuple[Any, int]] = {}
    for row in rows:
        column = 0
        for cell in list(row.iterchildren(_CELL, _COVERED)):
            count = min(repeats(cell, "columns-repeated"), _MAX_COLUMNS)
            width, height = repeats(cell, "columns-spanned"), repeats(cell, "rows-spanned")
            is_origin = cell.tag == _CELL and width * height > 1
            if is_origin:
                for name in ("columns-spanned", "rows-spanned", "columns-repeated"):
                    cell.attrib.pop(f"{TABLE}number-{name}", None)
                shown = (at for at in range(column, column + width) if at not in hidden_columns)
                merged[next(shown, column)] = cell, height
            if is_origin or cell.tag == _COVERED:
                for at in range(column, column + count):
                    origin, left = merged.get(at, (None, 0))
                    cell.addprevious(deepcopy(origin) if left > 0 else row.makeelement(_CELL))
                    merged[at] = origin, left - repeats(row, "rows-repeated")
                row.remove(cell)
            column += count
