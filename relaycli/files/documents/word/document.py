"""A whole .docx file, with its tables, notes, comments, headers and footers."""

import io
import re
from collections.abc import Iterator
from typing import Any

from relaycli.files.documents.conversion import SAVE_AS_PDF, UnreadableError, remove, require_text
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.markup import parse_html, to_markdown
from relaycli.files.documents.ooxml.drawings import Drawings
from relaycli.files.documents.package import Package, link_id
from relaycli.files.documents.word.elements import (
    Styles,
    W,
    is_on,
    text_element,
    text_run,
    value_of,
)
from relaycli.files.documents.word.hiding import is_page_white, remove_hidden
from relaycli.files.documents.word.numbering import Numbering
from relaycli.files.documents.word.spelling_out import (
    choose_alternatives,
    lift_text_boxes,
    spell_out,
)

_MAIN = re.compile(r"word/document\d*\.xml")
_NOTES = ("word/footnotes.xml", "word/endnotes.xml")
# Noncharacters, which no text holds, carry a paragraph's number through mammoth.
_NUMBER = re.compile("\ufdd0(.*?)\ufdd1")
_TEXT_OF_TAG = {f"{W}tab": " ", f"{W}br": "\n", f"{W}noBreakHyphen": "-"}
_FORMATTING = [f"{W}{name}" for name in ("latentStyles", "tblStylePr", "tblPr", "tcPr", "rPr")]
_DRAWN = ("{*}blip", "{*}imagedata", "{*}chart", "{*}relIds", "{*}textpath")


def docx_text(package: Package, insertions: Insertions) -> str:
    """Convert a .docx file."""
    import mammoth

    [main, *_] = filter(_MAIN.fullmatch, package.parts)
    styles = Styles(package.tree("word/styles.xml"))
    headers, footers = (_shown_margins(package, main, kind) for kind in ("header", "footer"))
    bodies = [main, *(name for name in _NOTES if name in package.parts)]
    is_white = is_page_white([package.tree(name) for name in (main, *headers, *footers)])
    for name in (*bodies, *headers, *footers):
        root = package.tree(name)
        choose_alternatives(root)
        remove_hidden(root, styles, is_page_white=is_white)
        if name in _NOTES:
            _remove_unused_notes(root, package.tree(main))
        _require_own_content(root, insertions)
        spell_out(root, styles)
        _mark_drawings(root, Drawings(package, name, insertions), insertions)
        _mark_comments(root, package.tree("word/comments.xml"), styles, insertions)
    shown: list[str] = []
    for root in map(package.tree, bodies):
        lift_text_boxes(root)
        shown += (text.text or "" for text in root.iter(f"{W}t"))
        _mark_numbers(root, Numbering(package.tree("word/numbering.xml"), styles))
    _remove_formatting(package.tree("word/styles.xml"))
    result = mammoth.convert_to_html(
        io.BytesIO(package.to_bytes()), convert_image=lambda _: [], style_map="highlight => mark"
    )
    soup = parse_html(result.value)
    _place_numbers(soup)
    require_text(shown, soup.get_text())
    for highlighted in soup("mark"):
        if highlighted.get_text().strip():
            highlighted.insert(0, "==")
            highlighted.append("==")
    if any("w:sym" in message.message for message in result.messages):
        insertions.losses.append(f"symbols of an unknown font are left out. {SAVE_AS_PDF}")

    # mammoth leaves these out, and they are where an invoice names its sender.
    def margin(names: list[str]) -> list[str]:
        lines = dict.fromkeys(line for name in names for line in _margin_lines(package.tree(name)))
        return [text for text, _ in lines if text]

    return "\n\n".join([*margin(headers), to_markdown(soup), *margin(footers)])


def _remove_formatting(styles: Any) -> None:
    """Leave mammoth only what it reads of the styles. Parsing the rest can take it longest."""
    if styles is not None:
        for element in list(styles.iter(*_FORMATTING)):
            remove(element)


def _shown_margins(package: Package, main: str, kind: str) -> list[str]:
    """List the headers or footers in use. Word keeps those of options that were turned off."""
    root = package.tree(main)
    has_even = is_on(package.tree("word/settings.xml"), "evenAndOddHeaders")
    has_first = any(is_on(section, "titlePg") for section in root.iter(f"{W}sectPr"))
    is_shown = {"even": has_even, "first": has_first}
    names = {
        package.target(main, link_id(reference))
        for reference in root.iter(f"{W}{kind}Reference")
        if is_shown.get(reference.get(f"{W}type"), True)
    }
    return sorted(names - {""})


def _remove_unused_notes(notes: Any, body: Any) -> None:
    tag = notes.tag.removesuffix("s")
    used = {reference.get(f"{W}id") for reference in body.iter(f"{tag}Reference")}
    for note in notes.findall(tag):
        if note.get(f"{W}id") not in used:
            remove(note)


def _require_own_content(root: Any, insertions: Insertions) -> None:
    if next(root.iter(f"{W}altChunk", f"{W}subDoc"), None) is not None:
        raise UnreadableError(f"it takes in another document, which only Word shows. {SAVE_AS_PDF}")
    if next(root.iter(f"{W}control"), None) is not None:
        insertions.losses.append(
            f"what is chosen in its ActiveX controls is left out. {SAVE_AS_PDF}"
        )


def _mark_drawings(root: Any, drawings: Drawings, insertions: Insertions) -> None:
    for element in list(root.iter(*_DRAWN)):
        run = next(element.iterancestors(f"{W}r"), None)
        if run is None:
            continue
        if not element.tag.endswith("}textpath"):
            mark = drawings.mark_for(element)
        elif words := element.get("string"):
            is_watermark = root.tag == f"{W}hdr"
            mark = f"[Watermark: {words}]" if is_watermark else insertions.block(words)
        else:
            continue
        if mark:
            run.append(text_element(root, mark))


def _mark_comments(root: Any, comments: Any, styles: Styles, insertions: Insertions) -> None:
    references = list(root.iter(f"{W}commentReference"))
    if comments is None or not references:
        return
    remove_hidden(comments, styles, is_page_white=False)
    by_id = {comment.get(f"{W}id"): comment for comment in comments}
    for reference in references:
        comment = by_id.get(reference.get(f"{W}id"))
        if comment is not None:
            text = " ".join(map(_paragraph_text, comment.iter(f"{W}p")))
            mark = insertions.comment(comment.get(f"{W}author", ""), text)
            reference.addnext(text_element(root, f" {mark}"))


def _mark_numbers(root: Any, numbering: Numbering) -> None:
    for paragraph in root.iter(f"{W}p"):
        is_deleted = value_of(paragraph, "pPr/rPr/del")
        if not is_deleted and (label := numbering.label(paragraph)) and _paragraph_text(paragraph):
            paragraph.insert(0, text_run(root, f"\ufdd0{label}\ufdd1"))


def _place_numbers(soup: Any) -> None:
    """Write paragraph numbers as text, except in lists that count 1, 2, 3 as Markdown does."""
    for ordered in soup("ol"):
        items = enumerate(ordered("li", recursive=False), 1)
        labels = [(at, _NUMBER.match(item.get_text())) for at, item in items]
        if any(found and found[1].strip(".()") != str(at) for at, found in labels):
            ordered.name = "ul"
    for text in soup(string=_NUMBER):
        item = text.parent
        is_counted = item.name == "li" and item.parent.name == "ol"
        text.replace_with(_NUMBER.sub("" if is_counted else r"\1 ", text))


def _margin_lines(root: Any) -> Iterator[tuple[str, int]]:
    """Yield each paragraph's text. Cells are numbered, so that equal ones are all kept."""
    for at, paragraph in enumerate(root.iter(f"{W}p")):
        yield _paragraph_text(paragraph), at if paragraph.getparent().tag == f"{W}tc" else 0


def _paragraph_text(paragraph: Any) -> str:
    def text_of(node: Any) -> str:
        text = _TEXT_OF_TAG.get(node.tag) or node.text or ""
        return f"~~{text}~~" if is_on(node.getparent(), "rPr/strike") and text.strip() else text

    return "".join(map(text_of, paragraph.iter(f"{W}t", *_TEXT_OF_TAG))).strip()
