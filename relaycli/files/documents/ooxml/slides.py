"""PowerPoint presentations (.pptx)."""

from collections.abc import Iterator
from typing import Any

from relaycli.files.documents.anydoc_text import markdown_of
from relaycli.files.documents.conversion import is_true, remove, require_text
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.ooxml.charts import paragraphs_text
from relaycli.files.documents.ooxml.drawings import (
    Drawings,
    remove_hidden_shapes,
    spell_out_scripts,
)
from relaycli.files.documents.ooxml.unseen import remove_unseen
from relaycli.files.documents.package import Package, link_id

_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_SHAPES = ("{*}sp", "{*}pic", "{*}graphicFrame")


def slides_text(package: Package, main: str, insertions: Insertions) -> str:
    """Convert the slides that are shown, with their notes and comments."""
    shown: list[str] = []
    authors = {
        author.get("id"): author.get("name", "")
        for part in package.related(main, "commentAuthors", "authors")
        for author in package.tree(part)
    }
    for entry in package.tree(main).findall("{*}sldIdLst/{*}sldId"):
        part = package.target(main, link_id(entry))
        slide = package.tree(part)
        if slide is None:
            continue
        if slide.get("show") in ("0", "false"):
            remove(entry)
            continue
        for root in (slide, *map(package.tree, package.related(part, "notesSlide"))):
            remove_hidden_shapes(root)
            spell_out_scripts(root)
        _choose_alternatives(slide)
        remove_unseen(package, part, package.tree(main).find("{*}sldSz"))
        _empty_covered_cells(slide)
        _show_footers(slide)
        # A field, such as a slide's number, says nothing of its own.
        shown += (text.text or "" for text in slide.iterfind(f".//{_DRAWING}r/{_DRAWING}t"))
        _mark_drawings(slide, Drawings(package, part, insertions))
        for name in package.related(part, "comments"):
            for author, text in _comments(package.tree(name)):
                _append(slide, insertions.comment(authors.get(author, ""), text))
    text = markdown_of(package.to_bytes())
    require_text(shown, text)
    return text


def _choose_alternatives(slide: Any) -> None:
    """Keep one form of each object: a chart or an equation itself, and else the plainest."""
    for alternatives in list(slide.iter("{*}AlternateContent")):
        if len(alternatives):
            is_readable = next(alternatives[0].iter("{*}chart", "{*}oMath"), None) is not None
            for each in list(alternatives[0 if is_readable else -1]):
                alternatives.addprevious(each)
        remove(alternatives)


def _empty_covered_cells(slide: Any) -> None:
    for cell in slide.iter("{*}tc"):
        if is_true(cell, "hMerge") or is_true(cell, "vMerge"):
            for run in list(cell.iter("{*}r")):
                remove(run)


def _show_footers(slide: Any) -> None:
    """Turn footers and dates that were typed into plain shapes, since anydoc skips them."""
    for shape in list(slide.iter("{*}sp")):
        placeholder = shape.find("{*}nvSpPr/{*}nvPr/{*}ph")
        kind = "" if placeholder is None else placeholder.get("type")
        if kind == "sldNum":
            remove(shape)
        elif kind in ("ftr", "dt", "hdr") and shape.find(".//{*}r") is not None:
            remove(placeholder)


def _mark_drawings(slide: Any, drawings: Drawings) -> None:
    for shape in list(slide.iter(*_SHAPES)):
        if next(shape.iterancestors(*_SHAPES), None) is not None:
            continue
        marks = drawings.marks_in(shape)
        if marks:
            shape.addnext(_text_shape(slide, marks))
        if next(shape.iter("{*}chart", "{*}relIds"), None) is not None:
            remove(shape)
    for background in slide.findall("{*}cSld/{*}bg"):
        _append(slide, drawings.marks_in(background))


def _comments(root: Any) -> Iterator[tuple[str, str]]:
    for comment in root.iterfind("{*}cm"):
        for each in (comment, *comment.iter("{*}reply")):
            body = each.find("{*}txBody")
            text = each.findtext("{*}text", "") if body is None else paragraphs_text(body)
            yield each.get("authorId"), text


def _append(slide: Any, text: str) -> None:
    if text:
        slide.find("{*}cSld/{*}spTree").append(_text_shape(slide, text))


def _text_shape(slide: Any, text: str) -> Any:
    from lxml import etree

    own = slide.tag.removesuffix("sld")
    inner = shape = slide.makeelement(f"{own}sp")
    for tag in (f"{own}txBody", f"{_DRAWING}p", f"{_DRAWING}r", f"{_DRAWING}t"):
        inner = etree.SubElement(inner, tag)
    inner.text = text
    return shape
