"""HTML as Markdown. These functions run in the documents' subprocess."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from relaycli.files.documents.conversion import Converted, super_or_subscript
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.pictures import Size, size_from
from relaycli.files.documents.web_styles import declarations, remove_hidden

PictureAt = Callable[[str, Size | None], str | None]
"""Gives the mark for a picture's address, or `None` if the document does not hold it."""

_INVISIBLE_TAGS = ("script", "style", "template", "svg", "noscript")
_MAX_SPANNED = 100


def web_page_text(html: str) -> Converted:
    """Convert a web page that was asked for as text."""
    insertions = Insertions(with_pictures=False)
    return insertions.finish(html_text(parse_html(html), insertions, lambda *_: None))


def html_text(soup: Any, insertions: Insertions, picture_at: PictureAt) -> str:
    """Convert what a page shows, with the values of its form controls."""
    remove_hidden(soup)
    for control in soup(["input", "select"]):
        control.replace_with(_control_text(control))
    spell_out_scripts(soup)
    mark_pictures(soup, insertions, picture_at)
    return to_markdown(soup)


def spell_out_scripts(soup: Any) -> None:
    """Rewrite superscripts and subscripts, which Markdown does not have."""
    for shifted in soup(["sup", "sub"]):
        # It may link to a footnote, or be spelled out already.
        if shifted.a or shifted.find_parent(["sup", "sub"]):
            continue
        for text in shifted(string=True):
            text.replace_with(super_or_subscript(str(text), is_raised=shifted.name == "sup"))


def mark_pictures(soup: Any, insertions: Insertions, picture_at: PictureAt) -> None:
    """Put a mark after each picture that is sent."""
    for image in soup(["img", "image"]):
        address = image.get("src") or image.get("xlink:href") or image.get("href") or ""
        style = declarations(image.get("style", ""))
        size = size_from(*(style.get(name) or image.get(name, "") for name in ("width", "height")))
        mark = picture_at(address, size)
        if mark is None:
            data = _inline_data(address)
            # Nothing is fetched, so a linked picture's description has to do.
            mark = insertions.picture(data, size) if data or not image.has_attr("alt") else ""
        if mark:
            (image.find_parent("svg") or image).insert_after(
                f" {mark} " if image.get("alt") else mark
            )


def _inline_data(address: str) -> bytes | None:
    head, _, encoded = address.partition(",")
    if head.startswith("data:") and head.endswith(";base64"):
        with suppress(ValueError):
            return base64.b64decode(encoded)
    return None


def parse_html(html: str | bytes) -> Any:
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
        if table.find("table") and _is_for_layout(table):
            _turn_into_blocks(table)
    for table in reversed(soup("table")):
        _unmerge_cells(table, soup)
        if table.find_parent("table"):
            _write_in_one_line(table)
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


def _rows_of(table: Any) -> list[Any]:
    return [row for row in table("tr") if row.find_parent("table") is table]


def _is_for_layout(table: Any) -> bool:
    """Whether a table only frames its content, as most in e-mail do."""
    if table.get("role") == "presentation":
        return True
    rows = (row(["td", "th"], recursive=False) for row in _rows_of(table))
    return all(sum(any(cell.stripped_strings) for cell in row) <= 1 for row in rows)


def _turn_into_blocks(table: Any) -> None:
    for row in _rows_of(table):
        for element in (row, *row(["td", "th"], recursive=False)):
            element.name = "div"
    table.name = "div"


def _write_in_one_line(table: Any) -> None:
    """Keep the rows and columns of a table inside a cell, where Markdown allows no table."""
    rows = _rows_of(table)
    for row in rows:
        cells = row(["td", "th"], recursive=False)
        for cell in cells[:-1]:
            cell.insert_after(" / ")
        if row is not rows[-1]:
            row.append("<br>")
        for element in (row, *cells, *row("p")):
            element.name = "span"
    table.name = "div"


def _unmerge_cells(table: Any, soup: Any) -> None:
    """Repeat a merged cell in each row that it spans, since Markdown has no merged cells."""
    above: dict[int, tuple[str, int]] = {}
    for row in _rows_of(table):
        waiting, column = row(["td", "th"], recursive=False), 0
        while waiting or any(at >= column and left for at, (_, left) in above.items()):
            text, left = above.get(column, ("", 0))
            if left or not waiting:
                row.append(soup.new_tag("td", string=text))
                above[column], column = (text, max(left - 1, 0)), column + 1
                continue
            cell = waiting.pop(0)
            row.append(cell)
            for piece in cell(string=re.compile(r"(?<!\\)\|")):
                piece.replace_with(piece.replace("|", "\\|"))
            rows, columns = _span(cell, "rowspan"), _span(cell, "colspan")
            for offset in range(columns):
                above[column + offset] = "" if offset else cell.get_text(" "), rows - 1
            column += columns


def _span(cell: Any, name: str) -> int:
    given = cell.get(name, "")
    return min(max(int(given), 1), _MAX_SPANNED) if given.isdecimal() else 1
