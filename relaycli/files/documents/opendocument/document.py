"""A whole OpenDocument file, with its pictures, charts, comments, forms, headers and footers."""

import re
from collections.abc import Iterator
from typing import Any

from relaycli.files.documents.anydoc_text import markdown_of
from relaycli.files.documents.conversion import (
    UnreadableError,
    attribute,
    is_page_number,
    is_true,
    local_name,
    remove,
    replace_with_text,
    require_text,
    super_or_subscript,
)
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.opendocument.charts import chart_text
from relaycli.files.documents.opendocument.hiding import remove_hidden, remove_unseen_on_slides
from relaycli.files.documents.opendocument.styles import (
    DRAW,
    PARAGRAPHS,
    TABLE,
    TEXT,
    Styles,
    lines_of,
)
from relaycli.files.documents.package import Package
from relaycli.files.documents.pictures import Crop, natural_size, size_from
from relaycli.files.documents.shown_numbers import with_whole_value

_PRESENTATION = "{urn:oasis:names:tc:opendocument:xmlns:presentation:1.0}"
_PAGE_FIELDS = ("page-number", "page-count", "sheet-name", "date", "time", "title", "file-name")


def opendocument_text(package: Package, insertions: Insertions) -> str:
    """Convert a text, a presentation or a spreadsheet."""
    if b"encryption-data" in package.parts.get("META-INF/manifest.xml", b""):
        raise UnreadableError("it is encrypted. Save a copy with no password.")
    return _Document(package, insertions).text()


class _Document:
    def __init__(self, package: Package, insertions: Insertions) -> None:
        self._package, self._insertions = package, insertions
        self._content, self._shared = package.tree("content.xml"), package.tree("styles.xml")
        self._styles = Styles(self._shared, self._content)
        self._body = self._content.find("{*}body/*")
        self._is_spreadsheet = local_name(self._body) == "spreadsheet"
        self._after: dict[str, list[str]] = {}
        """What is drawn on each sheet."""

    def text(self) -> str:
        body = self._body
        layers = () if self._shared is None else self._shared.iter(f"{DRAW}layer")
        hidden = {
            attribute(each, "name") for each in layers if attribute(each, "display") == "none"
        }
        remove_hidden(body, self._styles, hidden)
        if self._shared is not None:
            remove_unseen_on_slides(body, self._shared)
        self._spell_out_scripts()
        self._spell_out_cells()
        for comment in list(body.iter("{*}annotation")):
            words = " ".join(lines_of(comment))
            mark = self._insertions.comment(comment.findtext("{*}creator", ""), words)
            self._put(comment, mark and f" {mark} ")
        self._spell_out_controls()
        self._mark_drawings(body)
        headers, footers = self._margins("header"), self._margins("footer")
        footers += self._slide_footers()
        shown = self._shown_text()
        blocks = [*headers, markdown_of(self._package.to_bytes())]
        for name, marks in reversed(self._after.items()):
            if len(body.findall(f"{TABLE}table")) > 1:
                blocks.append(f"## Also on {name}")
            blocks += marks
        text = "\n\n".join([*blocks, *footers])
        require_text(shown, text)
        return text

    def _slide_footers(self) -> list[str]:
        """Return the footers that slides share. Those on one slide become plain frames."""
        for frame in list(self._body.iterfind(f"{DRAW}page/{DRAW}frame")):
            kind = frame.get(f"{_PRESENTATION}class")
            if kind == "page-number":
                remove(frame)
            elif kind in ("footer", "header", "date-time"):
                del frame.attrib[f"{_PRESENTATION}class"]
        used = {attribute(page, "use-footer-name") for page in self._body.iterfind(f"{DRAW}page")}
        shared = self._body.iterfind(f"{_PRESENTATION}footer-decl")
        return [each.text for each in shared if each.text and attribute(each, "name") in used]

    def _shown_text(self) -> list[str]:
        holders = self._body.iter(*PARAGRAPHS, f"{TEXT}span", f"{TEXT}a")
        return [text or "" for each in holders for text in (each.text, *(c.tail for c in each))]

    def _put(self, element: Any, text: str) -> None:
        """Replace an element with text, wherever it stands."""
        parent = element.getparent()
        if parent.tag in (*PARAGRAPHS, f"{TEXT}span", f"{TEXT}a") or not text:
            replace_with_text(element, text)
            return
        if parent.tag == f"{TABLE}table-cell":
            remove(element)
            parent.append(_holder(parent, text, f"{TEXT}p"))
            return
        if parent.tag in (f"{DRAW}page", f"{DRAW}g"):
            element.addprevious(
                _holder(parent, text, f"{DRAW}frame", f"{DRAW}text-box", f"{TEXT}p")
            )
        else:
            element.addprevious(_holder(parent, text, f"{TEXT}p"))
        remove(element)

    def _spell_out_scripts(self) -> None:
        for span in self._body.iter(f"{TEXT}span"):
            place = self._styles.value_of(span, "text", "text-position") or "0"
            if not place.startswith("0"):
                is_raised = not place.startswith(("-", "sub"))
                span.text = super_or_subscript(span.text or "", is_raised=is_raised)

    def _spell_out_cells(self) -> None:
        for cell in self._body.iter(f"{TABLE}table-cell"):
            paragraph, value = cell.find(f"{TEXT}p"), attribute(cell, "value")
            if paragraph is None or len(paragraph) or not paragraph.text:
                continue
            if value:
                paragraph.text = with_whole_value(value, paragraph.text)
            # The sign may show only as a colour.
            if value.startswith("-") and re.fullmatch(
                r"[^-\u2212(<a-zA-Z]*[1-9][^-a-zA-Z]*", paragraph.text
            ):
                paragraph.text = "-" + paragraph.text
            if self._styles.value_of(cell, "text", "text-line-through-style") not in ("", "none"):
                paragraph.text = self._insertions.inline(f"~~{paragraph.text}~~")

    def _spell_out_controls(self) -> None:
        controls = {attribute(each, "id"): each for each in self._body.iterfind(".//{*}form//*")}
        for place in list(self._body.iter(f"{DRAW}control")):
            control = controls.get(attribute(place, "control"))
            if control is not None:
                mark = self._insertions.inline(_control_text(control))
                if place.getparent().tag == f"{TABLE}shapes":
                    self._place(place, mark)
                else:
                    self._put(place, mark)
        for forms in list(self._body.iter("{*}forms")):
            remove(forms)
        for field in list(self._body.iter("{*}fieldmark")):
            replace_with_text(field, self._insertions.inline(_field_text(field)))

    def _mark_drawings(self, root: Any) -> None:
        # Those in another's text go first, so that their marks are part of that text.
        for shape in reversed(list(filter(_is_outermost, root.iter(f"{DRAW}*")))):
            marks = list(map(self._frame_mark, _frames_of(shape)))
            if self._is_spreadsheet:  # anydoc reads no shapes there.
                place = shape
                marks.append(self._insertions.block("\n".join(lines_of(shape))))
            else:
                place = shape.makeelement(f"{DRAW}control")
                place.tail, shape.tail = shape.tail, None
                shape.addnext(place)
            self._place(place, " ".join(filter(None, marks)))

    def _place(self, shape: Any, text: str) -> None:
        """Replace a shape with text. What floats over a sheet goes after the sheets."""
        sheet = next(shape.iterancestors(f"{TABLE}table"), None)
        is_inner = next(shape.iterancestors(f"{DRAW}*"), None) is not None
        if self._is_spreadsheet and sheet is not None and text and not is_inner:
            self._after.setdefault(attribute(sheet, "name"), []).insert(0, text)
            text = ""
        self._put(shape, text)

    def _frame_mark(self, frame: Any) -> str:
        for embedded in frame.iterfind(f"{DRAW}object"):
            part = self._package.name_of(attribute(embedded, "href") + "/content.xml")
            root = self._package.tree(part)
            if root is not None and root.find(".//{*}chart/{*}chart") is not None:
                return self._insertions.block(chart_text(root))
            if root is not None and local_name(root) == "math":  # anydoc reads it.
                return ""
        images = frame.findall(f"{DRAW}image")
        if not images or frame.find(f"{TABLE}table") is not None:  # That image is a preview.
            return ""
        # A drawing is followed by a bitmap of it.
        image = images[-1]
        data = self._package.read(self._package.name_of(attribute(image, "href")))
        size = size_from(attribute(frame, "width"), attribute(frame, "height"))
        return self._insertions.picture(
            data, size, _crop_of(data, self._styles.value_of(frame, "graphic", "clip"))
        )

    def _margins(self, kind: str) -> list[str]:
        """Return the lines of the headers or footers of the pages in use."""
        if self._shared is None:
            return []
        users = self._body.iter(*PARAGRAPHS, f"{TABLE}table")
        used = {self._styles.value_of(each, "", "master-page-name") for each in users}
        pages = {attribute(each, "name"): each for each in self._shared.iter("{*}master-page")}
        if not self._is_spreadsheet:
            used.add("Standard")
        used |= {attribute(pages.get(name), "next-style-name") for name in used}
        margins = (
            margin
            for name, page in pages.items()
            for margin in page
            if name in used
            and local_name(margin).startswith(kind)
            and attribute(margin, "display") != "false"
        )
        lines = dict.fromkeys(line for margin in margins for line in self._margin_lines(margin))
        return [line for line in lines if not is_page_number(line)]

    def _margin_lines(self, margin: Any) -> Iterator[str]:
        remove_hidden(margin, Styles(self._shared), set())
        for field in list(margin.iter(*(TEXT + name for name in _PAGE_FIELDS))):
            if self._is_spreadsheet or local_name(field).startswith("page"):
                remove(field)
        self._mark_drawings(margin)
        for unseen in list(margin.iter("{*}desc", "{*}title")):
            remove(unseen)
        yield from lines_of(margin)


def _is_outermost(element: Any) -> bool:
    """Whether this is a shape that is not part of another."""
    parent = element.getparent()
    is_inner = parent.tag.startswith(DRAW) and local_name(parent) not in ("page", "text-box")
    return not is_inner and local_name(element) not in ("page", "page-thumbnail")


def _frames_of(shape: Any) -> Iterator[Any]:
    if shape.tag == f"{DRAW}frame":
        yield shape
    for member in shape.iterchildren(f"{DRAW}frame", f"{DRAW}g", f"{DRAW}a"):
        yield from _frames_of(member)


def _holder(like: Any, text: str, *tags: str) -> Any:
    element = like.makeelement(tags[0])
    if tags[1:]:
        element.append(_holder(like, text, *tags[1:]))
    else:
        element.text = text
    return element


def _control_text(control: Any) -> str:
    kind, label = local_name(control), attribute(control, "label")
    if kind in ("checkbox", "radio"):
        is_ticked = attribute(control, "current-state") == "checked" or is_true(
            control, "current-selected"
        )
        return f"{'☒' if is_ticked else '☐'} {label}".rstrip()
    if kind == "listbox":
        return ", ".join(
            attribute(each, "label") for each in control if is_true(each, "current-selected")
        )
    if kind in ("password", "hidden") or attribute(control, "echo-char"):
        return ""
    return attribute(control, "current-value") or label


def _field_text(field: Any) -> str:
    """Write a checkbox or a drop-down that came from Word."""
    given = [(attribute(each, "name"), attribute(each, "value")) for each in field]
    if attribute(field, "type").endswith("CHECKBOX"):
        return "☒" if ("Checkbox_Checked", "true") in given else "☐"
    entries = [value for name, value in given if name == "Dropdown_ListEntry"]
    chosen = int(dict(given).get("Dropdown_Selected", 0))
    return "".join(entries[chosen : chosen + 1])


def _crop_of(data: bytes | None, clip: str) -> Crop:
    """Read a clip, whose lengths are measured on the picture at its own resolution."""
    lengths = re.findall(r"-?[\d.]+[a-z]*", clip)
    sizes = [size_from(each, each) or (0, 0) for each in lengths]
    if not (data and len(sizes) == 4 and any(map(max, sizes))):
        return ()
    whole = natural_size(data)
    if whole is None:
        return ()
    top, right, bottom, left = (size[0] for size in sizes)
    return left / whole[0], top / whole[1], right / whole[0], bottom / whole[1]
