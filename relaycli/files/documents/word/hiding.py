"""Taking out of a Word document what its reader does not see."""

import re
from typing import Any

from relaycli.files.documents.conversion import remove
from relaycli.files.documents.ooxml.drawings import remove_hidden_shapes
from relaycli.files.documents.word.elements import OFF, Styles, W, is_on, value_of

_VML = "{urn:schemas-microsoft-com:vml}"
_SMALLEST_HALF_POINTS = ("1", "2")


def remove_hidden(root: Any, styles: Styles, *, is_page_white: bool) -> None:
    """Remove hidden text, rows and shapes, and tracked deletions."""
    for deleted in list(root.iter(f"{W}del", f"{W}moveFrom")):
        if len(deleted):  # An empty one marks a row or a paragraph's end.
            remove(deleted)
    remove_hidden_shapes(root)
    for shape in list(root.iter(f"{_VML}*")):
        if re.search(r"visibility:\s*hidden", shape.get("style", "")):
            remove(shape)
    emptied: dict[Any, None] = {}
    for run in list(root.iter(f"{W}r", "{*}oMath")):
        paragraph = next(run.iterancestors(f"{W}p"), None)
        if _is_hidden(run, paragraph, styles) or _is_too_faint(
            run, paragraph, styles, is_page_white
        ):
            _empty(run)
            emptied[paragraph] = None
    _remove_rows(root, set(emptied))
    for paragraph in emptied:
        # A paragraph that is hidden whole takes no number.
        if paragraph is not None and not _has_content(paragraph):
            mark = paragraph.find(f"{W}pPr")
            if _is_hidden(mark, paragraph, styles) and value_of(mark, "sectPr") is None:
                remove(paragraph)


def is_page_white(roots: list[Any]) -> bool:
    """Whether nothing could lie behind white text and make it show."""
    behind = (f"{W}background", "{*}anchor", f"{W}pict")
    return all(next(root.iter(*behind), None) is None for root in roots)


def _setting(run: Any, paragraph: Any, styles: Styles, name: str) -> str | None:
    """Return a run's property: its own, or else that of the nearest style that sets it."""
    path = f"rPr/{name}"
    value = value_of(run, path)
    if value is not None:
        return value
    table = None if paragraph is None else next(paragraph.iterancestors(f"{W}tbl"), None)
    for style in (
        value_of(run, "rPr/rStyle"),
        value_of(paragraph, "pPr/pStyle") or styles.default,
        value_of(table, "tblPr/tblStyle"),
    ):
        value = styles.value_of(style, path)
        if value is not None:
            return value
    return None


def _is_hidden(run: Any, paragraph: Any, styles: Styles) -> bool:
    if run is not None and run.tag.endswith("}oMath"):
        pieces = run.findall(".//{*}r")
        return bool(pieces) and all(_is_hidden(each, paragraph, styles) for each in pieces)
    return _setting(run, paragraph, styles, "vanish") not in OFF


def _is_too_faint(run: Any, paragraph: Any, styles: Styles, is_page_white: bool) -> bool:
    """Whether text is a point high at most, or white on white."""
    if not (run.findtext(f"{W}t") or "").strip():
        return False
    if value_of(run, "rPr/sz") in _SMALLEST_HALF_POINTS:
        return True
    if not is_page_white or (value_of(run, "rPr/color") or "").upper() != "FFFFFF":
        return False
    style = value_of(paragraph, "pPr/pStyle") or styles.default
    shades = [value_of(paragraph, "pPr/shd"), styles.value_of(style, "pPr/shd")]
    shades += (_setting(run, paragraph, styles, name) for name in ("shd", "highlight"))
    return not any(shades) and next(run.iterancestors(f"{W}tbl", f"{W}txbxContent"), None) is None


def _empty(run: Any) -> None:
    for child in list(run):
        if child.tag == f"{W}fldChar":  # A field must still begin and end.
            del child[:]
        else:
            run.remove(child)


def _remove_rows(root: Any, emptied: set[Any]) -> None:
    for row in list(root.iter(f"{W}tr")):
        was_emptied = not emptied.isdisjoint(row.iter(f"{W}p")) and not _has_content(row)
        cells = row.findall(f"{W}tc")
        is_merged = any(value_of(cell, "tcPr/vMerge") for cell in cells)
        if is_on(row, "trPr/hidden") or is_on(row, "trPr/del") or (was_emptied and not is_merged):
            remove(row)
        for cell in cells:
            is_covered = value_of(cell, "tcPr/vMerge") in ("1", "continue")
            if is_covered and row.getprevious() is not None and row.getprevious().tag == row.tag:
                for run in list(cell.iter(f"{W}r")):
                    _empty(run)


def _has_content(element: Any) -> bool:
    return next(element.iter("{*}t", f"{W}drawing", f"{W}pict", f"{W}object"), None) is not None
