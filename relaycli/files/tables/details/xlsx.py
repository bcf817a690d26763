"""The details of an .xlsx workbook's sheets, which are read row by row."""

from contextlib import suppress
from functools import cached_property
from xml.etree.ElementTree import Element

from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from relaycli.files.documents.conversion import attributes, super_or_subscript
from relaycli.files.documents.package import Archive
from relaycli.files.tables.details.details import NO_RESULT, Details, format_code

_TRUE = ("1", "true")


class XlsxDetails:
    """Without `keeps_formats`, memory does not grow with a sheet's ordinary cells."""

    def __init__(self, package: Archive, *, keeps_formats: bool) -> None:
        self._package, self._keeps_formats = package, keeps_formats
        self._workbook = package.linked("", "officeDocument", "xl/workbook.xml")
        self._is_1904, self._is_calculated = False, True
        self.parts: dict[str, str] = {}
        """Each sheet's part, by its title."""
        for name, element in package.elements(self._workbook):
            own = attributes(element)
            if name == "sheet":
                self.parts[own.get("name", "")] = package.target(self._workbook, own.get("id", ""))
            self._is_1904 |= own.get("date1904") in _TRUE
            # XlsxWriter saves 0 for a result, and asks whoever opens the file to calculate.
            self._is_calculated &= own.get("fullCalcOnLoad") not in _TRUE

    def of(self, title: str) -> Details:
        part, row = self.parts.get(title, ""), 0
        details = Details(has_comments=bool(self._package.related(part, "comments")))
        for name, element in self._package.elements(part):
            if name == "row":
                row = int(float(element.get("r") or row + 1))
                self._add_row(details, row, element)
                element.clear()
            elif name == "col" and _is_hidden(element, "width", "customWidth"):
                details.hide_columns(int(element.attrib["min"]) - 1, int(element.attrib["max"]) - 1)
            elif name == "mergeCell":
                left, top, _, bottom = _corners(element)
                details.merged[top, left] = bottom
        for table in self._package.related(part, "table"):
            for name, element in self._package.elements(table):
                if name == "table" and element.get("totalsRowCount", "0") != "0":
                    left, _, right, bottom = _corners(element)
                    details.declared_totals.append((bottom, left, right))
        return details

    def _add_row(self, details: Details, row: int, element: Element) -> None:
        if _is_hidden(element, "ht", "customHeight"):
            details.hidden_rows.append((row, row))
        space, column = element.tag.removesuffix("row"), -1
        for cell in element.findall(f"{space}c"):
            place = cell.get("r")
            column = coordinate_to_tuple(place)[1] - 1 if place else column + 1
            kind, value = cell.get("t", "n"), cell.findtext(f"{space}v")
            formula = cell.findtext(f"{space}f")
            if formula is not None:
                details.add_formula(row, column, formula)
                if self._lacks_result(kind, value):
                    details.correct(row, column, NO_RESULT)
                    continue
            if kind == "n" and value:
                code = self._formats.get(cell.get("s") or "0", "")
                with suppress(ValueError):
                    details.add_number(row, column, float(value), code, is_1904=self._is_1904)
                if self._keeps_formats:
                    details.formats[row, column] = code
            elif kind == "s" and value in self._shifted_texts:
                details.correct(row, column, (self._shifted_texts[value], ""))
            elif kind == "inlineStr" and (text := _shifted_text(cell)):
                details.correct(row, column, (text, ""))

    def _lacks_result(self, kind: str, value: str | None) -> bool:
        if kind == "str":  # A formula may give an empty text.
            return value is None
        return kind == "n" and (not value or (value == "0" and not self._is_calculated))

    @cached_property
    def _formats(self) -> dict[str, str]:
        """Each style's number format."""
        own, numbers = {}, []
        part = self._package.linked(self._workbook, "styles", "styles.xml")
        for name, element in self._package.elements(part):
            if name == "numFmts":
                own = {int(e.get("numFmtId") or 0): e.get("formatCode", "") for e in element}
            elif name == "cellXfs":
                numbers = [int(style.get("numFmtId") or 0) for style in element]
        return {str(at): format_code(number, own) for at, number in enumerate(numbers)}

    @cached_property
    def _shifted_texts(self) -> dict[str, str]:
        """The shared texts that have a superscript or a subscript, by their index."""
        part = self._package.linked(self._workbook, "sharedStrings", "sharedStrings.xml")
        items = (element for name, element in self._package.elements(part) if name == "si")
        texts = {}
        for at, item in enumerate(items):
            if text := _shifted_text(item):
                texts[str(at)] = text
            item.clear()
        return texts


def _shifted_text(element: Element) -> str | None:
    """If a text has superscripts or subscripts, spell them out, so that 10⁶ is not 106."""
    space = element.tag[: element.tag.find("}") + 1]
    text, is_shifted = "", False
    for run in element.iter(f"{space}r"):
        own = run.findtext(f"{space}t", "")
        for align in run.iter(f"{space}vertAlign"):
            if align.get("val") != "baseline":
                own = super_or_subscript(own, is_raised=align.get("val") == "superscript")
                is_shifted = True
        text += own
    return text if is_shifted else None


def _is_hidden(element: Element, size: str, is_set: str) -> bool:
    has_no_size = element.get(size) in ("0", "0.0") and element.get(is_set) in _TRUE
    return has_no_size or element.get("hidden") in _TRUE


def _corners(element: Element) -> tuple[int, int, int, int]:
    """Return the first column, first row, last column and last row of an element's range."""
    left, top, right, bottom = (edge or 1 for edge in range_boundaries(element.attrib["ref"]))
    return left - 1, top, right - 1, bottom
