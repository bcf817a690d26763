"""Presentations, workbooks, OpenDocument, old Word and RTF as Markdown, with anydoc."""

import html
import re
from collections.abc import Iterator
from typing import Any

from relaycli.documents.conversion import (
    COMMENTS_LEFT_OUT,
    PICTURES_LEFT_OUT,
    Converted,
    missing_text,
    parse_xml,
    read_package,
    super_or_subscript,
    write_package,
)
from relaycli.documents.number_formats import shows_sign_by_colour

_TEXT_PARTS = r"ppt/slides/slide\d+\.xml|content\.xml"
_ODF_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_ODF_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_FIELDS_LEFT_OUT = "what is ticked or chosen in its form is left out"
_SUPERSCRIPTS_LOST = "superscripts read as plain text, as 106 for 10⁶"
_HIDDEN = "its hidden rows, columns and sheets are left out"
_MARGINS_LEFT_OUT = "headers and footers are left out"

_LOSS_BY_PART = {
    r"(?i)/(media|embeddings|drawings)/[^/]*(?<!\.vml)$|^Pictures/.|^Object ": PICTURES_LEFT_OUT,
    r"(?i)/(threaded|modern)?comment[^/]*\.xml$": COMMENTS_LEFT_OUT,
    r"(?i)/(ctrlProps|activeX)/": _FIELDS_LEFT_OUT,
}
_LOSS_BY_XML = {
    rb"<office:annotation\b": COMMENTS_LEFT_OUT,
    rb"<form:(checkbox|radio|listbox|combobox|text)\b|FORM(CHECKBOX|DROPDOWN)": _FIELDS_LEFT_OUT,
    rb"<style:(header|footer)(-\w+)?>(\s*<(?!/|text:sheet-name)[^>]*>)+\w": _MARGINS_LEFT_OUT,
    rb"<(odd|even|first)(Header|Footer)>(&amp;(\"[^\"]*\"|\d+|\w))*+(?!Page )\w": _MARGINS_LEFT_OUT,
    rb'<strike(/>| val="(1|true)")': "struck-out cells read as plain text",
    rb'<(row|col) [^>]*hidden="(1|true)"|state="(veryH|h)idden"': _HIDDEN,
    rb"</f>\s*(<v\s*/>|<v></v>)?\s*</c>": "formulas with no saved result are left out",
}
_LOSS_BY_RTF = {
    rb"\\(super|sub|up[1-9]\d*)\b(?!\s*\\chftn)": _SUPERSCRIPTS_LOST,
    rb"\\annotation\b": COMMENTS_LEFT_OUT,
    rb"FORM(CHECKBOX|DROPDOWN)": _FIELDS_LEFT_OUT,
    rb"\\(pict|object)\b": PICTURES_LEFT_OUT,
    rb"\\(header|footer)[lrf]?\b": _MARGINS_LEFT_OUT,
}
# Nothing here can look into these formats to see whether they have any.
_OLD_FORMAT = (
    "in this old format, pictures, comments, headers, hidden rows, ticked boxes and superscripts "
    "are not read; a PDF would keep them"
)


def office_text(data: bytes) -> Converted:
    """Convert a file of any of these kinds."""
    import anydoc

    shown: list[str] = []
    if data.startswith(b"PK"):
        parts = read_package(data)
        losses = _losses(_LOSS_BY_PART, *parts) + _losses(_LOSS_BY_XML, *parts.values())
        shown = [
            text
            for name in parts
            if re.fullmatch(_TEXT_PARTS, name) or b"vertAlign " in parts[name]
            for text in _spell_out(parts, name)
        ]
        if styles := parts.get("xl/styles.xml"):
            parts["xl/styles.xml"] = re.sub(rb'(?<=formatCode=")[^"]*', _with_minus, styles)
        data = write_package(parts)
    else:
        losses = _losses(_LOSS_BY_RTF, data) if data.startswith(b"{") else [_OLD_FORMAT]
    try:
        text = anydoc.to_markdown_bytes(data, ocr="reject").strip()
    except anydoc.EncryptedError:
        raise ValueError("it is encrypted. Save a copy with no password.") from None
    except anydoc.ResourceLimitError as error:
        raise ValueError(f"it is too large to convert ({error})") from None
    except anydoc.ConvertError as error:
        from relaycli.documents.workbooks import plain_text

        text = plain_text(data, str(error))
        losses.append("its numbers lack their formats, such as % and currency signs")
    return text, losses + missing_text(shown, text)


def _with_minus(found: re.Match[bytes]) -> bytes:
    """Give a minus to a number format whose negative numbers differ only in colour."""
    is_needed = shows_sign_by_colour(html.unescape(found[0].decode()))
    return re.sub(rb";(\[\w+\])", rb";\1-", found[0], count=1) if is_needed else found[0]


def _losses(table: dict[Any, str], *texts: str | bytes) -> list[str]:
    return [loss for pattern, loss in table.items() if any(re.search(pattern, t) for t in texts)]


def _spell_out(parts: dict[str, bytes], name: str) -> list[str]:
    """Rewrite a part's superscripts, which anydoc would flatten. Return the text that it shows."""
    from lxml import etree

    root = parse_xml(parts[name])
    etree.strip_elements(root, "{*}annotation", with_tail=False)  # It would run into the text.
    for text, is_raised in _shifted(root):
        text.text = super_or_subscript(text.text or "", is_raised=is_raised)
    parts[name] = etree.tostring(root, encoding="utf-8")
    if name.startswith("ppt/"):
        # A field, such as a slide's number, says nothing of its own.
        return [text.text or "" for text in root.iterfind(".//{*}r/{*}t")]
    if name != "content.xml":  # A workbook also keeps the text of cells that are gone.
        return []
    unseen = ("{*}tracked-changes", "{*}note-citation", "{*}desc", "{*}title")
    etree.strip_elements(root, *unseen, with_tail=False)
    return [
        "".join(each.itertext())
        for each in root.iter(f"{_ODF_TEXT}p", f"{_ODF_TEXT}h")
        if next(each.iterancestors(f"{_ODF_TEXT}p"), None) is None
    ]


def _shifted(root: Any) -> Iterator[tuple[Any, bool]]:
    """Yield each superscript or subscript element, and whether it is a superscript."""
    for run in root.iter("{*}r"):
        properties, text = run.find("{*}rPr"), run.find("{*}t")
        if properties is None or text is None:
            continue
        align = properties.find("{*}vertAlign")
        place = properties.get("baseline", "0") if align is None else align.get("val")
        if place.rstrip("%") not in ("0", "baseline"):
            yield text, not place.startswith(("-", "sub"))
    places = {
        style.getparent().get(f"{_ODF_STYLE}name"): style.get(f"{_ODF_STYLE}text-position", "0")
        for style in root.iter(f"{_ODF_STYLE}text-properties")
    }
    for span in root.iter(f"{_ODF_TEXT}span"):
        place = places.get(span.get(f"{_ODF_TEXT}style-name"), "0")
        if not place.startswith("0"):
            yield span, not place.startswith(("-", "sub"))
