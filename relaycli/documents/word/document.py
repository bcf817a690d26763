"""A whole .docx file: its text, and what of it is left out."""

import io
import re
from collections.abc import Iterator
from typing import Any

from relaycli.documents.conversion import (
    COMMENTS_LEFT_OUT,
    PICTURES_LEFT_OUT,
    Converted,
    TooLargeError,
    missing_text,
    parse_xml,
    read_package,
    write_package,
)
from relaycli.documents.markup import parse_html, to_markdown
from relaycli.documents.word.elements import Styles, W, is_on, text_run, value_of
from relaycli.documents.word.numbering import Numbering
from relaycli.documents.word.spelling_out import choose_alternatives, lift_text_boxes, spell_out

_BODY = re.compile(r"word/(document\d*|footnotes|endnotes)\.xml")
_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/(main|math)\b")
# Noncharacters, which no text holds, carry a paragraph's number through mammoth.
_NUMBER = re.compile("\ufdd0(.*?)\ufdd1")
_TEXT_OF_TAG = {f"{W}tab": " ", f"{W}br": "\n", f"{W}noBreakHyphen": "-"}


def docx_text(data: bytes) -> Converted:
    """Convert a .docx file, with its tables, notes, headers and footers."""
    try:
        return _converted(read_package(data))
    except (MemoryError, TooLargeError):
        raise
    except Exception:  # Each kind of damage raises something else.
        raise ValueError("the document is damaged") from None


def _converted(parts: dict[str, bytes]) -> Converted:
    import mammoth
    from lxml import etree

    def tree(name: str) -> Any:
        usual = rb"http://schemas.openxmlformats.org/\1/2006/\2"
        return parse_xml(_STRICT_NAMESPACE.sub(usual, parts[name])) if name in parts else None

    styles, shown, losses = Styles(tree("word/styles.xml")), list[str](), list[str]()
    for name in list(filter(_BODY.fullmatch, parts)):
        root = tree(name)
        choose_alternatives(root)
        losses += _losses_in(root)
        spell_out(root, styles)
        lift_text_boxes(root)
        shown += _shown_text(root)
        _mark_numbers(root, Numbering(tree("word/numbering.xml"), styles))
        parts[name] = etree.tostring(root, encoding="utf-8")
    result = mammoth.convert_to_html(io.BytesIO(write_package(parts)), convert_image=lambda _: [])
    soup = parse_html(result.value)
    _place_numbers(soup)
    losses += missing_text(shown, soup.get_text())
    if any("w:sym" in message.message for message in result.messages):
        losses.append("some symbols are left out")
    if any(re.match("word/(media|charts|embeddings|diagrams)/.", name) for name in parts):
        losses.insert(0, PICTURES_LEFT_OUT)

    # mammoth leaves these out, and they are where an invoice names its sender.
    def margin(kind: str) -> list[str]:
        roots = [
            tree(name) for name in sorted(parts) if re.fullmatch(rf"word/{kind}\d*\.xml", name)
        ]
        for root in roots:
            losses.extend(f"the watermark '{text}' is left out" for text in _watermarks(root))
            spell_out(root, styles)
        lines = dict.fromkeys(line for root in roots for line in _margin_lines(root))
        return [text for text, _ in lines if text]

    text = "\n\n".join([*margin("header"), to_markdown(soup), *margin("footer")]).strip()
    return text, list(dict.fromkeys(losses))


def _losses_in(root: Any) -> Iterator[str]:
    def has(*tags: str) -> bool:
        return next(root.iter(*tags), None) is not None

    for drawing in root.iter(f"{W}drawing", f"{W}pict"):
        is_rule = any(name.endswith("}hr") for each in drawing for name in each.attrib)
        if not is_rule and drawing.find(f".//{W}txbxContent") is None:
            yield PICTURES_LEFT_OUT
    if has(f"{W}commentReference"):
        yield COMMENTS_LEFT_OUT
    if has(f"{W}delText"):
        yield "its tracked changes count as accepted"
    if root.find(f".//{W}tc/{W}tbl") is not None:
        yield "a table inside a table loses its columns"
    if has(f"{W}altChunk", f"{W}subDoc", f"{W}control"):
        yield "an embedded document or control is left out"
    for run in root.iter(f"{W}r"):
        if run.find(f"{W}rPr") is not None and run.find(f"{W}t") is not None:
            if is_on(run, "rPr/vanish"):
                yield "its hidden text is sent too"
            if value_of(run, "rPr/highlight") not in (None, "none"):
                yield "highlighting is left out"


def _watermarks(root: Any) -> list[str]:
    return [text for path in root.iter("{*}textpath") if (text := path.get("string"))]


def _shown_text(root: Any) -> Iterator[str]:
    for text in root.iter("{*}t"):
        if next(text.iterancestors(f"{W}del", f"{W}moveFrom"), None) is None:
            yield text.text or ""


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
