"""Word documents and web pages as Markdown. These functions run `apart`."""

import io
import re
import zipfile
from typing import Any

from relaycli.plumbing.limits import MAX_EXPANDED_BYTES, in_mib

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_UNSEEN_TAGS = ("script", "style", "template", "svg", "noscript")
_MAX_SPANNED = 100


def docx_text(data: bytes) -> tuple[str, bool]:
    """Return a .docx file's text, with its tables, and whether it also has pictures."""
    import mammoth

    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
        raise ValueError(f"it expands past the limit of {in_mib(MAX_EXPANDED_BYTES)}")
    try:
        html = mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda _: []).value
        # mammoth leaves these out, and they are where an invoice names its sender.
        headers, footers = (_margin_lines(archive, name) for name in ("header", "footer"))
    except MemoryError:
        raise
    except Exception:  # Each kind of damage raises something else.
        raise ValueError("the document is damaged") from None
    names = archive.namelist()
    has_pictures = any(re.match("word/(media|charts|embeddings)/.", name) for name in names)
    return "\n\n".join([*headers, html_text(html), *footers]).strip(), has_pictures


def html_text(html: str) -> str:
    """Return what a web page says."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(html, "html.parser")
    for tag in soup(_UNSEEN_TAGS):
        tag.decompose()
    for image in soup("img"):
        image.replace_with(str(image.get("alt", "")))
    for table in soup("table"):
        _square_up(table, soup)
    converter = MarkdownConverter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return re.sub(r"\n{3,}", "\n\n", converter.convert_soup(soup)).strip()


def _square_up(table: Any, soup: Any) -> None:
    """Markdown has no merged cells. Without a cell in each place, values shift to other columns."""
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


def _margin_lines(archive: zipfile.ZipFile, kind: str) -> list[str]:
    from xml.etree import ElementTree

    names = (name for name in archive.namelist() if re.fullmatch(rf"word/{kind}\d*\.xml", name))
    lines = (
        _paragraph_text(paragraph)
        for name in sorted(names)
        for paragraph in ElementTree.fromstring(archive.read(name)).iter(f"{_WORD}p")
    )
    return list(dict.fromkeys(filter(None, lines)))


def _paragraph_text(paragraph: Any) -> str:
    shown = (node for node in paragraph.iter() if node.tag in (f"{_WORD}t", f"{_WORD}tab"))
    return "".join(" " if node.tag == f"{_WORD}tab" else node.text or "" for node in shown).strip()
