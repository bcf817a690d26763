"""HTML as Markdown. These functions run in the documents' subprocess."""

import re
from typing import Any

from relaycli.documents.conversion import Converted, super_or_subscript

_INVISIBLE_TAGS = ("script", "style", "template", "svg", "noscript")
_MAX_SPANNED = 100


def html_text(html: str) -> Converted:
    """Convert a web page, with the values of its form controls."""
    soup = parse_html(html)
    for control in soup(["input", "select"]):
        control.replace_with(_control_text(control))
    for shifted in soup(["sup", "sub"]):
        if shifted.a:  # A link to a footnote.
            continue
        for text in shifted(string=True):
            text.replace_with(super_or_subscript(str(text), is_raised=shifted.name == "sup"))
    has_pictures = any(not image.has_attr("alt") for image in soup("img"))
    return to_markdown(soup), ["pictures with no description are left out"] if has_pictures else []


def parse_html(html: str) -> Any:
    """Parse a page into a BeautifulSoup tree."""
    from bs4 import BeautifulSoup

    return BeautifulSoup(html, "html.parser")


def to_markdown(soup: Any) -> str:
    """Write a parsed page as Markdown."""
    from markdownify import MarkdownConverter

    for tag in soup(_INVISIBLE_TAGS):
        tag.decompose()
    for image in soup("img"):
        image.replace_with(str(image.get("alt", "")))
    for table in soup("table"):
        _unmerge_cells(table, soup)
    converter = MarkdownConverter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return re.sub(r"\n{3,}", "\n\n", converter.convert_soup(soup)).strip()


def _control_text(control: Any) -> str:
    if control.name == "select":
        chosen = control("option", selected=True)
        return ", ".join(each.get_text() for each in chosen) if chosen else str(control.get_text())
    kind = control.get("type", "text").lower()
    if kind in ("checkbox", "radio"):
        return "☒ " if control.has_attr("checked") else "☐ "
    is_filled_in = kind not in ("hidden", "password", "submit", "button", "reset", "image")
    return str(control.get("value", "")) if is_filled_in else ""


def _unmerge_cells(table: Any, soup: Any) -> None:
    """Repeat a merged cell in each row that it spans, since Markdown has no merged cells."""
    above: dict[int, tuple[str, int]] = {}
    for row in (row for row in table("tr") if row.find_parent("table") is table):
        waiting, column = row(["td", "th"], recursive=False), 0
        while waiting or any(at >= column and left for at, (_, left) in above.items()):
            text, left = above.get(column, ("", 0))
            if left or not waiting:
                row.append(soup.new_tag("td", string=text))
                above[column], column = (text, max(left - 1, 0)), column + 1
                continue
            row.append(cell := waiting.pop(0))
            for piece in cell(string=re.compile(r"(?<!\\)\|")):
                piece.replace_with(piece.replace("|", "\\|"))
            rows, columns = _span(cell, "rowspan"), _span(cell, "colspan")
            for offset in range(columns):
                above[column + offset] = "" if offset else cell.get_text(" "), rows - 1
            column += columns


def _span(cell: Any, name: str) -> int:
    given = cell.get(name, "")
    return min(max(int(given), 1), _MAX_SPANNED) if given.isdecimal() else 1
