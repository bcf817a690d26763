"""Reading and making the elements of a Word document."""

from typing import Any

NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
W = f"{{{NAMESPACE}}}"
OFF = (None, "0", "false", "off")


def value_of(element: Any, path: str) -> str | None:
    """Return the `w:val` of the first element on a path such as `pPr/pStyle`. A bare one is "1"."""
    found = None if element is None else element.find("/".join(W + s for s in path.split("/")))
    return None if found is None else str(found.get(f"{W}val", "1"))


def is_on(element: Any, path: str) -> bool:
    """Whether a switch is there and not turned off."""
    return value_of(element, path) not in OFF


def text_element(like: Any, text: str) -> Any:
    """Make a `w:t` for the tree of `like`."""
    element = like.makeelement(f"{W}t")
    element.text = text
    return element


def text_run(like: Any, text: str) -> Any:
    """Make a run of plain text for the tree of `like`."""
    run = like.makeelement(f"{W}r")
    run.append(text_element(like, text))
    return run


def replace(element: Any, others: list[Any]) -> None:
    """Put other elements in an element's place."""
    for other in others:
        element.addprevious(other)
    element.getparent().remove(element)


class Styles:
    """A document's styles, each of which may be based on another."""

    def __init__(self, root: Any) -> None:
        found = () if root is None else root.iter(f"{W}style")
        self._styles = {style.get(f"{W}styleId"): style for style in found}
        defaults = (
            name
            for name, style in self._styles.items()
            if style.get(f"{W}type") == "paragraph" and style.get(f"{W}default") not in OFF
        )
        self.default: str | None = next(defaults, None)
        """The style of a paragraph that names none."""
        self._values: dict[tuple[str | None, str], str | None] = {}

    def value_of(self, name: str | None, path: str) -> str | None:
        """Like `value_of`, in a style or those that it is based on."""
        if (name, path) not in self._values:
            self._values[name, path] = self._inherited(name, path)
        return self._values[name, path]

    def _inherited(self, name: str | None, path: str) -> str | None:
        seen = set()
        while name in self._styles and name not in seen:
            seen.add(name)
            value = value_of(self._styles[name], path)
            if value is not None:
                return value
            name = value_of(self._styles[name], "basedOn")
        return None
