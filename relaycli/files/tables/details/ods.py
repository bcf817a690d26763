"""The details of an .ods workbook's sheets."""

import re
from datetime import timedelta
from xml.etree.ElementTree import Element

from openpyxl.utils import column_index_from_string

from relaycli.core.plumbing.quantity import unit_in
from relaycli.files.documents.conversion import attributes, local_name, super_or_subscript
from relaycli.files.documents.package import Archive
from relaycli.files.documents.workbooks import Cell, as_cell
from relaycli.files.tables.details.details import MAX_COLUMNS, NO_RESULT, Details
from relaycli.files.tables.details.ods_styles import LOCAL_CURRENCY, Styles

CONTENT = "content.xml"

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# For each type of number, its format if the cell's style has none.
_USUAL_FORMATS = {"float": "", "percentage": "0%", "currency": f'"{LOCAL_CURRENCY}"0.00'}
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)|Err:\d+")
_RANGE = re.compile(
    r"\$?(?:'(?P<quoted>(?:[^']|'')*)'|(?P<bare>[^.]*))"
    r"\.\$?(?P<left>[A-Z]{1,3})\$?\d+:.*\.\$?(?P<right>[A-Z]{1,3})\$?(?P<bottom>\d+)"
)
_HIDDEN = ("collapse", "filter")


def ods_details(package: Archive) -> dict[str, Details]:
    """Return each sheet's details, by its title."""
    styles, sheets = Styles(), {}
    for name, element in package.elements(package.name_of("styles.xml")):
        styles.add(name, element)
    scan = _Scan(styles)
    for name, element in package.elements(package.name_of(CONTENT)):
        styles.add(name, element)
        if name == "table-column":
            scan.add_columns(attributes(element))
        elif name == "table-row":
            scan.add_rows(element)
            element.clear()
        elif element.tag == f"{_TABLE}table" and (title := element.get(f"{_TABLE}name")):
            sheets[title] = scan.details
            scan = _Scan(styles)
        elif name == "database-range" and attributes(element).get("contains-footer") == "true":
            _add_totals(sheets, attributes(element).get("target-range-address", ""))
    return sheets


def _add_totals(sheets: dict[str, Details], address: str) -> None:
    found = _RANGE.fullmatch(address)
    if not found:
        return
    title = found["quoted"].replace("''", "'") if found["quoted"] else found["bare"]
    left, right = (column_index_from_string(found[side]) - 1 for side in ("left", "right"))
    if title in sheets:
        sheets[title].declared_totals.append((int(found["bottom"]), left, right))


class _Scan:
    """Takes one sheet's columns and rows in order. An element may stand for many alike."""

    def __init__(self, styles: Styles) -> None:
        self.details = Details()
        self._styles = styles
        self._column_styles: list[str] = []
        self._next_row = 1

    def add_columns(self, own: dict[str, str]) -> None:
        first = len(self._column_styles)
        count = min(int(own.get("number-columns-repeated", 1)), MAX_COLUMNS - first)
        self._column_styles += [own.get("default-cell-style-name", "")] * count
        if own.get("visibility") in _HIDDEN:
            self.details.hide_columns(first, first + count - 1)

    def add_rows(self, element: Element) -> None:
        own = attributes(element)
        rows = range(self._next_row, self._next_row + int(own.get("number-rows-repeated", 1)))
        self._next_row = rows.stop
        if own.get("visibility") in _HIDDEN:
            self.details.hidden_rows.append((rows.start, rows.stop - 1))
        start = 0
        for cell in element:
            facts = attributes(cell)
            columns = range(start, start + int(facts.get("number-columns-repeated", 1)))
            start = columns.stop
            if not (len(cell) or "value-type" in facts or "formula" in facts):
                continue
            if style := own.get("default-cell-style-name"):
                facts.setdefault("style-name", style)
            for row in rows:
                for column in columns:
                    self._add_cell(row, column, cell, facts)

    def _add_cell(self, row: int, column: int, cell: Element, facts: dict[str, str]) -> None:
        details = self.details
        paragraphs = [child for child in cell if local_name(child) == "p"]
        text = "\n".join(self._text(paragraph) for paragraph in paragraphs)
        details.has_comments |= any(local_name(child) == "annotation" for child in cell)
        spanned = int(facts.get("number-rows-spanned", 1))
        if spanned > 1:
            details.merged[row, column] = row + spanned - 1
        details.add_formula(row, column, facts.get("formula", ""))
        kind = facts.get("value-type")
        if correction := _correction(facts, text, has_text=bool(paragraphs)):
            details.correct(row, column, correction)
        elif kind in _USUAL_FORMATS:
            details.last_row_with_number = row
            inherited = self._column_styles[column] if column < len(self._column_styles) else ""
            code = self._styles.number_format(facts.get("style-name", inherited))
            if code in ("", "General"):
                code = _USUAL_FORMATS[kind]
            if code:
                currency = unit_in(text) or facts.get("currency", "")
                details.formats[row, column] = code.replace(LOCAL_CURRENCY, currency)
                details.shown[row, column] = text.strip()
        elif kind == "string" and any(map(self._is_shifted, paragraphs)):
            details.correct(row, column, (text, ""))

    def _is_shifted(self, paragraph: Element) -> bool:
        names = (attributes(each).get("style-name") for each in paragraph.iter())
        return any(name in self._styles.is_raised for name in names)

    def _text(self, element: Element) -> str:
        """Return an element's text, with its superscripts spelled out, so that 10⁶ is not 106."""
        own, name = attributes(element), local_name(element)
        if name == "s":
            return " " * int(own.get("c", 1))
        text = {"tab": "\t", "line-break": "\n"}.get(name, element.text or "")
        text += "".join(self._text(child) + (child.tail or "") for child in element)
        is_raised = self._styles.is_raised.get(own.get("style-name", ""))
        return text if is_raised is None else super_or_subscript(text, is_raised=is_raised)


def _correction(facts: dict[str, str], text: str, *, has_text: bool) -> Cell | None:
    kind = facts.get("value-type")
    if kind == "error" or ("formula" in facts and _ERROR.fullmatch(text)):
        return text or "#VALUE!", "error"
    if "formula" in facts and not (kind or has_text):
        return NO_RESULT
    if found := _DURATION.fullmatch(facts.get("time-value", "")):
        days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[1:])
        length = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
        if found[1] or length.days:  # It is no time of day.
            return as_cell(-length if found[1] else length)
    return None
