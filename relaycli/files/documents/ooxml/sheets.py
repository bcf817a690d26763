"""Excel workbooks (.xlsx) that are attached as files."""

import re
from collections.abc import Iterator
from typing import Any

from relaycli.files.documents.anydoc_text import RejectedError, markdown_of
from relaycli.files.documents.conversion import (
    SAVE_AS_PDF,
    UnreadableError,
    is_page_number,
    is_true,
    remove,
)
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.ooxml.cells import Place, Sheet, Workbook, places_in, rich_text
from relaycli.files.documents.ooxml.charts import paragraphs_text
from relaycli.files.documents.ooxml.drawings import (
    Drawings,
    remove_hidden_shapes,
    spell_out_scripts,
)
from relaycli.files.documents.package import Package
from relaycli.files.documents.shown_numbers import (
    BUILT_IN_WITH_UNIT,
    NumberFormat,
    displayed,
    with_minus,
    with_whole_value,
)

_NOT_CALCULATED = (
    "sheet '{}' has formulas whose results were never saved. Open it in Excel or LibreOffice, "
    "recalculate it and save it."
)
_UNREAD_CONTROLS = f"what is chosen in its lists and ActiveX controls is left out. {SAVE_AS_PDF}"
_MARGIN_CODE = re.compile(r'&(?:"[^"]*"|K[\dA-Fa-f+-]{6}|\d+|[A-Za-z])')
_LONG_WHOLE_NUMBER = re.compile(r"-?\d{16,}")


def workbook_text(package: Package, main: str, insertions: Insertions) -> str:
    """Convert the sheets that show. What is drawn on them follows the last."""
    workbook = Workbook(package, main)
    sheets = [sheet for sheet in workbook.sheets if sheet.is_visible]
    _require_results(workbook, sheets)
    strings = workbook.shared("sharedStrings")
    if strings is not None:
        spell_out_scripts(strings)
    # Charts go first, since they may show cells that are about to be rewritten or removed.
    beside = {sheet: list(_beside_cells(workbook, sheet, insertions)) for sheet in sheets}
    for sheet in sheets:
        spell_out_scripts(sheet.root)
        _empty_white_cells(workbook, sheet)
        beside[sheet] += _rewrite_cells(workbook, sheet, insertions)
    styles = workbook.shared("styles")
    if styles is not None:
        for each in styles.iterfind("{*}numFmts/{*}numFmt"):
            each.set("formatCode", with_minus(each.get("formatCode", "")))
    has_merges = any(sheet.root.find("{*}mergeCells") is not None for sheet in sheets)
    try:
        blocks = [markdown_of(package.to_bytes(), may_have_merges=has_merges)]
    except RejectedError as error:
        blocks = [_bare_values(workbook, error.fault, insertions)]
    for sheet, own in beside.items():
        if any(own) and len(sheets) > 1:
            blocks.append(f"## Also on {sheet.name}")
        blocks += own
    return "\n\n".join(filter(None, blocks))


def _bare_values(workbook: Workbook, fault: str, insertions: Insertions) -> str:
    """Read a workbook that anydoc rejects with calamine, which does not know what is hidden."""
    from relaycli.files.documents.workbooks import plain_text

    for sheet in workbook.sheets:
        for place, cell in sheet.cells.items():
            if not (sheet.is_visible and sheet.shows(place)):
                del cell[:]
                cell.attrib.pop("t", None)
    insertions.losses.append("its numbers lack their formats, such as % and currency signs")
    return plain_text(workbook.package.to_bytes(), fault)


def _require_results(workbook: Workbook, sheets: list[Sheet]) -> None:
    formulas = [
        (sheet, cell)
        for sheet in sheets
        for place, cell in sheet.cells.items()
        if sheet.shows(place) and cell.find("{*}f") is not None
    ]
    # A library that cannot calculate writes 0 for every result, and asks Excel to do it.
    is_left_to_excel = is_true(workbook.root.find("{*}calcPr"), "fullCalcOnLoad")
    are_stand_ins = is_left_to_excel and all(c.findtext("{*}v") == "0" for _, c in formulas)
    for sheet, cell in formulas:
        is_missing = not cell.findtext("{*}v") and cell.get("t") not in ("str", "inlineStr")
        if is_missing or are_stand_ins:
            raise UnreadableError(_NOT_CALCULATED.format(sheet.name))


def _empty_white_cells(workbook: Workbook, sheet: Sheet) -> None:
    """Empty the cells that are white on white, unless more than their style may colour them."""
    package = workbook.package
    if sheet.root.find("{*}picture") is not None or package.related(sheet.part, "pivotTable"):
        return
    ranges = [package.tree(part).get("ref", "") for part in package.related(sheet.part, "table")]
    for rule in sheet.root.iter("{*}conditionalFormatting"):
        ranges += rule.get("sqref", rule.findtext("{*}sqref", "")).split()
    corners = [(places[0], places[-1]) for places in map(places_in, ranges) if places]
    for (row, column), cell in sheet.cells.items():
        if not workbook.style_of(cell).is_white_on_white or not len(cell):
            continue
        is_coloured = workbook.has_runs(cell) or any(
            top <= row <= bottom and left <= column <= right
            for (top, left), (bottom, right) in corners
        )
        if not is_coloured:
            _set_text(cell, "")


def _rewrite_cells(workbook: Workbook, sheet: Sheet, insertions: Insertions) -> list[str]:
    """Write as text each cell that shows more than anydoc gives. Return comments on no cell."""
    comments: dict[Place, str] = {}
    for place, author, text in _comments(workbook, sheet):
        if sheet.shows(place):
            comments[place] = f"{comments.get(place, '')} {insertions.comment(author, text)}"
    points = {}
    for place, cell in sheet.cells.items():
        style = workbook.style_of(cell)
        is_long = _LONG_WHOLE_NUMBER.fullmatch(cell.findtext("{*}v") or "")
        is_special = place in comments or style.is_struck or is_long
        if sheet.shows(place) and (is_special or _may_have_unit(style.number_format)):
            point = workbook.point_of(cell)
            if is_special or point.number_format:
                points[place] = point
    numbers = {place: point for place, point in points.items() if point.number_format != ""}
    texts = displayed(list(numbers.values()), is_1904=workbook.is_1904)
    shown = dict(zip(numbers, texts, strict=True))
    for place, (value, number_format) in points.items():
        cell = sheet.cells[place]
        text = with_whole_value(value, shown[place]) if place in shown else value
        if _LONG_WHOLE_NUMBER.fullmatch(value) and text.lstrip("-").isdecimal():
            text = value
        if _hides_text(workbook.style_of(cell).number_format) and number_format == "":
            text = ""
        if workbook.style_of(cell).is_struck and text.strip():
            text = insertions.inline(f"~~{text.strip()}~~")
        text += comments.pop(place, "")
        if text != shown.get(place, value):
            _set_text(cell, text)
    return [marks.strip() for marks in comments.values()]


def _may_have_unit(number_format: NumberFormat) -> bool:
    if isinstance(number_format, int):
        return number_format in BUILT_IN_WITH_UNIT
    return bool(re.search("[0#]", number_format) and re.search(r"[^0#.,]", number_format))


def _hides_text(number_format: NumberFormat) -> bool:
    return re.fullmatch(r'([^;]*;){3}("")?', str(number_format)) is not None


def _set_text(cell: Any, text: str) -> None:
    from lxml import etree

    own = cell.tag.removesuffix("c")
    del cell[:]
    cell.set("t", "inlineStr")
    cell.attrib.pop("s", None)
    etree.SubElement(etree.SubElement(cell, f"{own}is"), f"{own}t").text = text


def _comments(workbook: Workbook, sheet: Sheet) -> Iterator[tuple[Place, str, str]]:
    package, threaded = workbook.package, set()
    people = {
        each.get("id"): each.get("displayName", "")
        for part in package.related(workbook.main, "person")
        for each in package.tree(part)
    }
    for part in package.related(sheet.part, "threadedComment"):
        for each in package.tree(part).iterfind("{*}threadedComment"):
            threaded.add(each.get("ref"))
            for place in places_in(each.get("ref", ""))[:1]:
                yield place, people.get(each.get("personId"), ""), each.findtext("{*}text", "")
    for part in package.related(sheet.part, "comments"):
        # A note shows its author only as part of its text. A thread is stored as a note too.
        for each in package.tree(part).iter("{*}comment"):
            if each.get("ref") not in threaded:
                for place in places_in(each.get("ref", ""))[:1]:
                    yield place, "", rich_text(each)


def _beside_cells(workbook: Workbook, sheet: Sheet, insertions: Insertions) -> Iterator[str]:
    """Yield a sheet's headers and footers, pictures, charts and text boxes."""
    package = workbook.package
    margins = sheet.root.iterfind("{*}headerFooter/*")
    yield from map(insertions.block, dict.fromkeys(map(_margin_text, margins)))
    kinds = {
        package.tree(part).get("objectType") for part in package.related(sheet.part, "ctrlProp")
    }
    if kinds & {"Drop", "List", "Radio"} or package.related(sheet.part, "control"):
        insertions.losses.append(_UNREAD_CONTROLS)
    if any(cell.get("vm") for cell in sheet.cells.values()):
        insertions.losses.append(
            f"pictures and data types inside cells are left out. {SAVE_AS_PDF}"
        )
    for part in package.related(sheet.part, "drawing"):
        root, drawings = (
            package.tree(part),
            Drawings(package, part, insertions, workbook.charted_cells),
        )
        remove_hidden_shapes(root)
        for fallback in list(root.iter("{*}Fallback")):
            remove(fallback)
        for anchor in root.iter("{*}twoCellAnchor", "{*}oneCellAnchor", "{*}absoluteAnchor"):
            if not _is_folded_away(anchor, sheet):
                yield drawings.marks_in(anchor)
                yield from (
                    insertions.block(paragraphs_text(box)) for box in anchor.iter("{*}txBody")
                )


def _margin_text(margin: Any) -> str:
    switch = {"even": "differentOddEven", "firs": "differentFirst"}.get(
        margin.tag.rpartition("}")[2][:4]
    )
    if switch and not is_true(margin.getparent(), switch):
        return ""
    pieces = (_MARGIN_CODE.sub(_code_text, each) for each in (margin.text or "").split("&&"))
    text = " ".join("&".join(pieces).split())
    return "" if is_page_number(text) else text


def _code_text(code: re.Match[str]) -> str:
    return " " if code[0] in ("&L", "&C", "&R") else ""


def _is_folded_away(anchor: Any, sheet: Sheet) -> bool:
    """Whether a drawing that is sized with its cells lies wholly in hidden rows or columns."""
    if anchor.find("{*}to") is None or anchor.get("editAs", "twoCell") != "twoCell":
        return False
    for name, hidden in (("row", sheet.hidden_rows), ("col", sheet.hidden_columns)):
        first, last = (
            int(anchor.findtext(f"{{*}}{end}/{{*}}{name}", "0")) for end in ("from", "to")
        )
        if all(line + 1 in hidden for line in range(first, max(last, first + 1))):
            return True
    return False
