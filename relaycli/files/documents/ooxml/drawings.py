"""The pictures, charts and SmartArt that Word, PowerPoint and Excel hold in the same way."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from relaycli.files.documents.conversion import attribute, is_true, remove, super_or_subscript
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.ooxml.charts import CellsOf, chart_text, paragraphs_text
from relaycli.files.documents.package import Package, link_id
from relaycli.files.documents.pictures import Crop, Size, size_from

_UNITS_PER_PIXEL = 9525
_WHOLE = 100_000


class Drawings:
    """Gives marks for what is drawn in one part."""

    def __init__(
        self, package: Package, part: str, insertions: Insertions, cells_of: CellsOf | None = None
    ) -> None:
        self._package, self._part = package, part
        self._insertions, self._cells_of = insertions, cells_of

    def marks_in(self, element: Any) -> str:
        """Return the marks for all that is drawn in an element."""
        found = element.iter("{*}blip", "{*}imagedata", "{*}chart", "{*}relIds")
        return " ".join(filter(None, map(self.mark_for, found)))

    def mark_for(self, element: Any) -> str:
        """Return the mark for a picture, or for a reference to a chart or to SmartArt."""
        if element.tag.endswith("}blip"):
            return self._picture(attribute(element, "embed"), _size_of(element), _crop_of(element))
        if element.tag.endswith("}imagedata"):
            return self._old_picture(element)
        is_chart = element.tag.endswith("}chart")
        link = link_id(element) if is_chart else attribute(element, "dm")
        root = self._package.tree(self._package.target(self._part, link))
        if root is None:
            return ""
        return self._insertions.block(
            chart_text(root, self._cells_of) if is_chart else _outline(root)
        )

    def _picture(self, link: str, size: Size | None, crop: Crop) -> str:
        data = self._package.read(self._package.target(self._part, link))
        return self._insertions.picture(data, size, crop)

    def _old_picture(self, image: Any) -> str:
        link = link_id(image)
        if not link:
            return ""
        shape = image.getparent()
        pairs = (each.partition(":") for each in shape.get("style", "").split(";"))
        style = {name.strip(): value for name, _, value in pairs}
        size = None
        if not shape.getparent().tag.endswith("}group"):  # A group has units of its own.
            size = size_from(style.get("width", ""), style.get("height", ""))
        shares = (image.get(f"crop{side}", "0") for side in ("left", "top", "right", "bottom"))
        crop = tuple(
            float(each[:-1]) / 65536 if each.endswith("f") else float(each) for each in shares
        )
        return self._picture(link, size, crop)


def remove_hidden_shapes(root: Any) -> None:
    """Take out the shapes, pictures and groups that are hidden."""
    for properties in list(root.iter("{*}cNvPr", "{*}docPr")):
        if is_true(properties, "hidden"):
            holder = properties.getparent()
            remove(holder.getparent() if "}nv" in holder.tag else holder)


def spell_out_scripts(root: Any) -> None:
    """Rewrite the superscripts and subscripts of a slide or of cells, which anydoc flattens."""
    for run in root.iter("{*}r"):
        properties, text = run.find("{*}rPr"), run.find("{*}t")
        if properties is None or text is None:
            continue
        align = properties.find("{*}vertAlign")
        place = properties.get("baseline", "0") if align is None else align.get("val", "baseline")
        if place.rstrip("%") not in ("0", "baseline"):
            is_raised = not place.startswith(("-", "sub"))
            text.text = super_or_subscript(text.text or "", is_raised=is_raised)


def _size_of(picture: Any) -> Size | None:
    shape = picture.getparent().getparent()
    extent = shape.find("{*}spPr/{*}xfrm/{*}ext")
    # A group scales its members.
    if extent is None or next(shape.iterancestors("{*}grpSp", "{*}wgp"), None) is not None:
        return None
    width, height = (float(extent.get(name, 0)) / _UNITS_PER_PIXEL for name in ("cx", "cy"))
    return (width, height) if width and height else None


def _crop_of(picture: Any) -> Crop:
    edges = (attribute(picture.getparent().find("{*}srcRect"), side, "0") for side in "ltrb")
    return tuple(float(each[:-1]) / 100 if "%" in each else float(each) / _WHOLE for each in edges)


def _outline(root: Any) -> str:
    """Write SmartArt as a list, with each item under the one that it belongs to."""
    texts = {point.get("modelId"): paragraphs_text(point) for point in root.iter("{*}pt")}
    links = [each for each in root.iter("{*}cxn") if each.get("type", "parOf") == "parOf"]
    children = defaultdict(list)
    for link in sorted(links, key=lambda each: int(each.get("srcOrd", 0))):
        children[link.get("srcId")].append(link.get("destId"))

    def lines(name: str, depth: int) -> Iterator[str]:
        if text := texts.pop(name, ""):
            yield f"{'  ' * depth}- {text}"
            depth += 1
        for child in children.pop(name, ()):
            yield from lines(child, depth)

    inner = {link.get("destId") for link in links}
    outermost_first = sorted(texts, key=lambda name: name in inner)
    return "\n".join(line for name in outermost_first for line in lines(name, 0))
