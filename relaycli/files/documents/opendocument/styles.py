"""The styles of an OpenDocument file, and the text of its paragraphs."""

from typing import Any

from relaycli.files.documents.conversion import attribute, local_name

TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
DRAW = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"
PARAGRAPHS = (f"{TEXT}p", f"{TEXT}h")

_FAMILIES = {
    "p": "paragraph",
    "h": "paragraph",
    "span": "text",
    "a": "text",
    "page": "drawing-page",
    "frame": "graphic",
    "axis": "chart",
    "series": "chart",
    "plot-area": "chart",
}


class Styles:
    """Styles by family and name. Those of a later part replace those of an earlier."""

    def __init__(self, *roots: Any) -> None:
        self._styles = {
            (attribute(style, "family"), attribute(style, "name")): style
            for root in roots
            if root is not None
            for style in root.iter("{*}style")
        }
        self._values: dict[tuple[str, ...], str] = {}

    def value_of(self, element: Any, group: str, name: str) -> str:
        """Return a property of an element's style, such as `display` in the group `text`.

        With no group, it is an attribute of the style itself.
        """
        tag = local_name(element)
        key = _FAMILIES.get(tag, tag), attribute(element, "style-name"), group, name
        if key not in self._values:
            self._values[key] = self._inherited(*key)
        return self._values[key]

    def _inherited(self, family: str, style_name: str, group: str, name: str) -> str:
        seen = set()
        while (family, style_name) in self._styles and style_name not in seen:
            seen.add(style_name)
            style = self._styles[family, style_name]
            value = attribute(style.find(f"{{*}}{group}-properties") if group else style, name)
            if value:
                return value
            style_name = attribute(style, "parent-style-name")
        return ""


def lines_of(element: Any) -> list[str]:
    """Return the text of each paragraph in an element that has any."""
    lines = (" ".join(_text_of(each).split()) for each in element.iter(*PARAGRAPHS))
    return list(filter(None, lines))


def _text_of(element: Any) -> str:
    if local_name(element) in ("s", "tab", "line-break"):
        return " "
    inner = (
        ("" if child.tag in PARAGRAPHS else _text_of(child)) + (child.tail or "")
        for child in element
    )
    return (element.text or "") + "".join(inner)


def repeats(element: Any, what: str) -> int:
    """Read a count such as `number-columns-repeated`."""
    return int(element.get(f"{TABLE}number-{what}", 1))
