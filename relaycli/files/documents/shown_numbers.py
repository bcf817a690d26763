"""A cell's or a chart's number with its unit and its whole value: 15.25% where 15% shows."""

import html
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from relaycli.files.documents.conversion import write_package
from relaycli.files.documents.number_formats import shows_sign_by_colour

NumberFormat = str | int
"""A format's code, or the number of one that is built in."""

BUILT_IN_WITH_UNIT = (5, 6, 7, 8, 9, 10, 42, 44)

_FIGURE = re.compile(r"\d+(?:[.,'\u2019\s]\d+)*")
_UNIT = re.compile(r"[^\d\s.,'\u2019()+\u2212-]")
_FIRST_CUSTOM_FORMAT = 164
_SHEET = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def has_unit(shown: str) -> bool:
    """Whether a number shows with more than digits and a sign."""
    return _UNIT.search(shown) is not None


def with_whole_value(value: str, shown: str) -> str:
    """Put back the digits that were rounded away from a number that shows with a unit."""
    figures = list(_FIGURE.finditer(shown))
    if len(figures) > 1:  # The 2 of m2 is no figure.
        figures = [each for each in figures if not shown[: each.start()][-1:].isalpha()]
    if len(figures) != 1 or not has_unit(shown) or ":" in shown:
        return shown
    try:
        number = abs(Decimal(f"{float(value):.15g}"))
    except (ValueError, InvalidOperation):
        return shown
    [figure] = figures
    # A format may also count in thousands or millions.
    for power in [2] if "%" in shown else [0, -3, -6, -9]:
        for point in ".,":
            if whole := _unrounded(figure[0], point, number.scaleb(power)):
                return shown[: figure.start()] + whole + shown[figure.end() :]
    return shown


def _unrounded(figure: str, point: str, number: Decimal) -> str:
    """Write a number in the style of a figure, if the figure is that number rounded."""
    before, _, after = figure.partition(point)
    if not number.is_finite() or (after and not after.isdecimal()):
        return ""
    rounded = Decimal(re.sub(r"\D", "", before) + "." + after)
    if abs(rounded - number) * 2 > Decimal(1).scaleb(-len(after)):
        return ""
    if rounded == number:
        return figure
    separator = re.sub(r"\d", "", before)[:1]
    whole, _, fraction = f"{number.normalize():,f}".partition(".")
    return whole.replace(",", separator) + (point + fraction if fraction else "")


def with_minus(code: str) -> str:
    """Give a minus to a number format whose negative numbers differ only in colour."""
    if shows_sign_by_colour(code):
        return re.sub(r";(\[\w+\])", r";\1-", code, count=1)
    return code


def displayed(numbers: Sequence[tuple[str, NumberFormat]], *, is_1904: bool = False) -> list[str]:
    """Return numbers as their formats show them, by having anydoc read a workbook of them."""
    import anydoc

    if not numbers:
        return []
    shown = [""] * len(numbers)
    table = anydoc.to_document(_workbook_of(numbers, is_1904), "xlsx").blocks[-1].table
    assert table
    for at, row in enumerate(table.grid):
        for block in row[1].cell.blocks if len(row) > 1 and row[1].cell else ():
            shown[at] += "".join(each.text or "" for each in block.content or ())
    return shown


def _workbook_of(numbers: Sequence[tuple[str, NumberFormat]], is_1904: bool) -> bytes:
    styles = {form: at for at, form in enumerate(dict.fromkeys(form for _, form in numbers))}
    codes, ids = "", []
    for form, at in styles.items():
        if isinstance(form, int):
            ids.append(form)
        else:
            ids.append(_FIRST_CUSTOM_FORMAT + at)
            codes += f'<numFmt numFmtId="{ids[-1]}" formatCode="{html.escape(with_minus(form))}"/>'
    formats = "".join(f'<xf numFmtId="{each}"/>' for each in ids)
    # The first column keeps a row whose number shows as nothing.
    rows = "".join(
        f'<row r="{row}"><c r="A{row}" t="b"><v>1</v></c>'
        f'<c r="B{row}" s="{styles[form]}"><v>{html.escape(value)}</v></c></row>'
        for row, (value, form) in enumerate(numbers, 1)
    )
    parts = {
        "xl/workbook.xml": (
            f'<workbook {_SHEET} xmlns:r="{_LINKS}"><workbookPr date1904="{is_1904:d}"/>'
            '<sheets><sheet name="a" sheetId="1" r:id="a"/></sheets></workbook>'
        ),
        "xl/_rels/workbook.xml.rels": (
            '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            f'<Relationship Id="a" Type="{_LINKS}/worksheet" Target="a.xml"/>'
            f'<Relationship Id="b" Type="{_LINKS}/styles" Target="styles.xml"/></Relationships>'
        ),
        "xl/styles.xml": (
            f"<styleSheet {_SHEET}><numFmts>{codes}</numFmts><cellXfs>{formats}</cellXfs>"
            "</styleSheet>"
        ),
        "xl/a.xml": f"<worksheet {_SHEET}><sheetData>{rows}</sheetData></worksheet>",
    }
    return write_package({name: content.encode() for name, content in parts.items()})
