"""Rewriting as plain text what Word shows, and mammoth would skip or flatten.

A document that has none of this is left as it is, so that its text, and its recordings, stay.
"""

import re
from copy import deepcopy
from itertools import takewhile
from typing import Any

from relaycli.files.documents.conversion import super_or_subscript, write_package
from relaycli.files.documents.word.elements import (
    NAMESPACE,
    Styles,
    W,
    is_on,
    replace,
    text_element,
    text_run,
    value_of,
)

_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_WORD_2010 = "{http://schemas.microsoft.com/office/word/2010/wordml}"
_VML = "{urn:schemas-microsoft-com:vml}"
_BOXES = ("☐", "☑", "☒", "✓", "✔", "✗", "✘")
_SYMBOLS_BY_FONT = {
    "Symbol": dict(zip("abgdelmpstwDSW³£¹»´", "αβγδελμπστωΔΣΩ≥≤≠≈×", strict=True)),  # noqa: RUF001
    "Wingdings": dict(zip("þý¨oqüû", "☑☒☐☐☐✓✗", strict=True)),
    "Wingdings 2": dict(zip("RST£PO", "☑☒☒☐✓✗", strict=True)),
}
_TEXT_BOX_CONTAINERS = {
    f"{W}pict",
    *(_VML + name for name in ("group", "rect", "roundrect", "shape", "textbox")),
}


def choose_alternatives(root: Any) -> None:
    """Keep one of the forms in which an object is stored: a chart itself, or else the plainest."""
    for alternatives in list(root.iter("{*}AlternateContent")):
        is_chart = alternatives.find("{*}Choice//{*}chart") is not None
        chosen = alternatives[:1] if is_chart else alternatives[-1:]
        replace(alternatives, [element for form in chosen for element in form])


def spell_out(root: Any, styles: Styles) -> None:
    """Rewrite a part in place."""
    for wrapper in list(root.iter(f"{W}fldSimple", f"{W}dir", f"{W}bdo", f"{W}moveTo")):
        replace(wrapper, list(wrapper))
    for ruby in list(root.iter(f"{W}ruby")):
        base, reading = (_text_in(ruby.find(W + name)) for name in ("rubyBase", "rt"))
        replace(ruby, [text_element(root, f"{base}({reading})")])
    for element in root.iter(f"{W}cr", f"{W}ptab"):
        element.tag = f"{W}br" if element.tag == f"{W}cr" else f"{W}tab"
    _spell_checkboxes(root)
    _spell_form_fields(root)
    _spell_equations(root)
    for run in root.iter(f"{W}r"):
        _spell_run(run, styles)
    _pad_rows(root)


def lift_text_boxes(root: Any) -> None:
    """Move each text box to where mammoth looks for one."""
    for box in list(root.iter(f"{W}txbxContent")):
        run = next(box.iterancestors(f"{W}r"), None)
        if run is None:
            continue
        containers = takewhile(lambda each: each.tag != f"{W}r", box.iterancestors())
        if any(each.tag not in _TEXT_BOX_CONTAINERS for each in containers):
            picture = root.makeelement(f"{W}pict")
            run.append(picture)
            picture.append(box)


def _text_in(element: Any) -> str:
    return "" if element is None else "".join(t.text or "" for t in element.iter("{*}t"))


def _spell_checkboxes(root: Any) -> None:
    for box in list(root.iter(f"{_WORD_2010}checkbox")):
        content = box.getparent().getparent().find(f"{W}sdtContent")
        checked = box.find(f"{_WORD_2010}checked")
        is_checked = checked is not None and checked.get(f"{_WORD_2010}val", "1") in ("1", "true")
        box.getparent().remove(box)
        if content is None or _text_in(content).strip().startswith(_BOXES):
            continue
        mark = text_run(root, "☒" if is_checked else "☐")
        run = next(content.iter(f"{W}r"), None)
        if run is None:
            next(content.iter(f"{W}p"), content).append(mark)
        else:
            replace(run, [mark])


def _spell_form_fields(root: Any) -> None:
    for field in list(root.iter(f"{W}ffData")):
        run = field.getparent().getparent()
        box = field.find(f"{W}checkBox")
        if box is not None:
            is_checked = is_on(box, "default" if value_of(box, "checked") is None else "checked")
            run.addprevious(text_run(root, "☒" if is_checked else "☐"))
        elif (choices := field.find(f"{W}ddList")) is not None:
            entries = [entry.get(f"{W}val") for entry in choices.iter(f"{W}listEntry")]
            chosen = int(value_of(choices, "result") or value_of(choices, "default") or 0)
            run.addprevious(text_run(root, "".join(entries[chosen : chosen + 1])))


def _spell_equations(root: Any) -> None:
    for display in list(root.iter(f"{_MATH}oMathPara")):
        lines = [[each, text_run(root, " ")] for each in display.iterfind(f"{_MATH}oMath")]
        replace(display, [element for line in lines for element in line][:-1])
    for equation in list(root.iter(f"{_MATH}oMath")):
        if text := _as_latex(equation):
            replace(equation, [text_run(root, text)])


def _as_latex(equation: Any) -> str:
    """Convert an equation with anydoc, by wrapping it in a document of its own."""
    import anydoc
    from lxml import etree

    inner = etree.tostring(deepcopy(equation), with_tail=False).decode()
    document = f'<w:document xmlns:w="{NAMESPACE}"><w:body><w:p>{inner}</w:p></w:body></w:document>'
    package = write_package({"word/document.xml": document.encode()})
    return anydoc.to_markdown_bytes(package, "docx").strip() or _text_in(equation)


def _spell_run(run: Any, styles: Styles) -> None:
    paragraph_style = value_of(run.getparent(), "pPr/pStyle")
    properties = run.find(f"{W}rPr")
    if properties is None:
        if styles.value_of(paragraph_style, "rPr/strike") is None:
            return
        run.insert(0, properties := run.makeelement(f"{W}rPr"))
    style = value_of(properties, "rStyle")
    place = value_of(properties, "vertAlign") or styles.value_of(style, "rPr/vertAlign")
    # Raised by hand, in half points. Other text is often nudged so with no meaning.
    if re.fullmatch(r"[6-9]|\d\d", value_of(properties, "position") or "") and not place:
        place = "superscript" if _text_in(run).lstrip("-").isdecimal() else None
    fonts = properties.find(f"{W}rFonts")
    symbols = {} if fonts is None else _SYMBOLS_BY_FONT.get(fonts.get(f"{W}ascii"), {})
    for text in run.iterfind(f"{W}t"):
        # Word keeps a symbol font's characters from U+F000 on.
        text.text = "".join(symbols.get(chr(ord(c) % 0xF000), c) for c in text.text or "")
        if place in ("superscript", "subscript"):
            spelled = super_or_subscript(text.text, is_raised=place == "superscript")
            if spelled != text.text and (align := properties.find(f"{W}vertAlign")) is not None:
                properties.remove(align)
            text.text = spelled
    by_style = (styles.value_of(each, "rPr/strike") for each in (style, paragraph_style))
    is_struck = "1" in by_style and value_of(properties, "strike") is None
    if is_struck or is_on(properties, "dstrike"):
        properties.insert(0, run.makeelement(f"{W}strike"))


def _pad_rows(root: Any) -> None:
    """Add empty cells before a row that starts further right, so that its columns line up."""
    for row in root.iter(f"{W}tr"):
        first = row.find(f"{W}tc")
        if first is not None:
            for _ in range(min(int(value_of(row, "trPr/gridBefore") or 0), 63)):
                first.addprevious(root.makeelement(f"{W}tc"))
