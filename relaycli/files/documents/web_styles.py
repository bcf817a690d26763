"""Taking out of a web page or a message what its styles keep from the reader."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

Style = dict[str, str]

_PROPERTIES = re.compile(
    r"display|visibility|opacity|overflow(-[xy])?|(max-)?(height|width)|font(-size)?|color"
    r"|background(-color|-image)?|position|left|top|text-indent|clip|transform"
    r"|vertical-align"
)
_LENGTH = re.compile(r"(-?\d*\.?\d+)\s*([a-z%]*)")
_LAST_NAME = re.compile(r"([.#]?[\w-]+)$")
_COLOUR_NAMES = {"white": "#ffffff", "black": "#000000"}
_SCRIPT_TAGS = {"super": "sup", "sub": "sub"}
_FAR_AWAY = -999
_INLINE = ("span", "font", "small", "i", "em", "b", "strong")
_WITHOUT_TEXT = ("img", "input")


class _Look(NamedTuple):
    """What an element passes on to the text inside it."""

    is_visible: bool = True
    is_tiny: bool = False
    colour: str = ""
    background: str = "#ffffff"
    """Empty if it is not known."""

    @property
    def shows_text(self) -> bool:
        blends_in = self.colour and self.colour in ("transparent", self.background)
        return self.is_visible and not self.is_tiny and not blends_in


def declarations(text: str) -> Style:
    """Read what can hide or raise something. An important one has `!` before its name."""
    style = {}
    for declaration in re.sub(r"(?s)/\*.*?\*/", "", text.lower()).split(";"):
        name, _, value = declaration.partition(":")
        value, bang, _ = value.partition("!")
        if _PROPERTIES.fullmatch(name.strip()):
            style[bang + name.strip()] = value.strip()
    return style


def remove_hidden(soup: Any, linked_sheets: Sequence[str] = ()) -> bool:
    """Remove what does not show on a desktop screen. Return whether there was any.

    Text that a style raises or lowers becomes a `sup` or a `sub`.
    """
    sheets = [
        each.get_text()
        for each in soup("style")
        if re.fullmatch("all|screen", each.get("media", "all"))
    ]
    styles = _styles_by_element(soup, [*linked_sheets, *sheets])
    has_unknown_styles = soup.find("link", rel="stylesheet") is not None
    waiting = [(soup, _Look(background="") if has_unknown_styles else _Look())]
    hidden = []
    while waiting:
        parent, look = waiting.pop()
        for node in parent.contents:
            if node.name is None:
                if not look.shows_text and node.strip():
                    hidden.append(node)
                continue
            style = styles.get(id(node), {}) | declarations(node.get("style", ""))
            style |= {name[1:]: value for name, value in style.items() if name[0] == "!"}
            own = _look_of(node, style, look)
            # A page may hide all of itself until a script has run.
            if node.name in ("html", "body"):
                own = own._replace(is_visible=True)
            elif _is_removed(node, style) or (node.name in _WITHOUT_TEXT and not own.is_visible):
                hidden.append(node)
                continue
            if node.name in _INLINE:
                node.name = _SCRIPT_TAGS.get(style.get("vertical-align", ""), node.name)
            waiting.append((node, own))
    for node in hidden:
        node.extract()
    return bool(hidden)


def _is_removed(element: Any, style: Style) -> bool:
    is_closed = element.name == "dialog" and not element.has_attr("open")
    default = "none" if element.has_attr("hidden") or is_closed else ""
    if style.get("display", default) == "none" or _number(style.get("opacity")) == 0:
        return True
    is_clipped = any(
        style.get(f"overflow{axis}") in ("hidden", "clip") for axis in ("", "-x", "-y")
    )
    extents = (style.get(name) for name in ("height", "max-height", "width", "max-width"))
    if is_clipped and any(map(_is_next_to_nothing, extents)):
        return True
    offsets = ["text-indent"]
    if style.get("position") in ("absolute", "fixed", "relative"):
        offsets += ["left", "top"]
    if any((_number(style.get(name)) or 0) <= _FAR_AWAY for name in offsets):
        return True
    return style.get("transform") == "scale(0)"


def _look_of(element: Any, style: Style, inherited: _Look) -> _Look:
    is_visible, is_tiny, colour, background = inherited
    if style.get("visibility", "inherit") != "inherit":
        is_visible = style["visibility"] not in ("hidden", "collapse")
    size = style.get("font-size", "inherit")
    if _is_next_to_nothing(size):
        is_tiny = True
    # In a page with no doctype, a table starts again from the usual size.
    elif (
        "font" in style
        or element.name in ("table", "font")
        or not re.search(r"inherit|%|\dem", size)
    ):
        is_tiny = False
    default = "link" if element.name == "a" else colour
    colour = _colour(style.get("color") or element.get("color") or element.get("text") or default)
    given = style.get("background-color") or style.get("background") or element.get("bgcolor")
    if given and given not in ("transparent", "none"):
        background = _colour(given)
    is_layered = style.get("position") in ("absolute", "fixed")
    has_image = "background-image" in style or "url(" in style.get("background", "")
    if is_layered or has_image or element.has_attr("background"):
        background = ""
    return _Look(is_visible, is_tiny, colour, background)


def _number(text: str | None) -> float | None:
    found = _LENGTH.match(text or "")
    return float(found[1]) if found else None


def _is_next_to_nothing(length: str | None) -> bool:
    found = _LENGTH.fullmatch(length or "")
    if not found:
        return False
    return float(found[1]) <= (1 if found[2] in ("px", "pt") else 0)


def _colour(text: str) -> str:
    text = text.strip().lower()
    if re.fullmatch(r"#[\da-f]{3}", text):
        return "#" + "".join(2 * digit for digit in text[1:])
    if found := re.fullmatch(r"rgb\((\d{1,3}),\s*(\d{1,3}),\s*(\d{1,3})\)", text):
        return "#" + "".join(f"{int(level):02x}" for level in found.groups())
    return _COLOUR_NAMES.get(text, text)


def _styles_by_element(soup: Any, sheets: list[str]) -> dict[int, Style]:
    from soupsieve import SelectorSyntaxError

    rules = sorted((rule for sheet in sheets for rule in _rules(sheet)), key=_specificity)
    # Matching each rule against all elements would take minutes for a large page.
    named = defaultdict(list)
    for element in soup(True) if rules else ():
        classes = (f".{name}" for name in element.get("class", ()))
        for name in ("", element.name, f"#{element.get('id')}", *classes):
            named[name].append(element)
    styles: dict[int, Style] = defaultdict(dict)
    for selector, style in rules:
        last = _LAST_NAME.search(re.sub(r"\[[^\]]*\]|:[\w-]+(\([^)]*\))?", "", selector))
        candidates = named[last[1] if last else ""]
        with suppress(SelectorSyntaxError, NotImplementedError):
            for element in filter(soup.css.compile(selector).match, candidates):
                styles[id(element)].update(style)
    return styles


def _rules(sheet: str) -> Iterator[tuple[str, Style]]:
    """Yield a sheet's rules, less those for narrow screens, dark mode or print."""
    open_blocks: list[str] = []
    before = ""
    for piece in re.split(r"([{}])", re.sub(r"(?s)/\*.*?\*/|<!--|-->", "", sheet)):
        if piece == "{":
            open_blocks.append(before.rpartition(";")[2].strip())
        elif piece == "}" and open_blocks:
            selectors, style = open_blocks.pop(), declarations(before)
            if style and not selectors.startswith("@") and all(map(_is_for_desktop, open_blocks)):
                yield from ((each.strip(), style) for each in selectors.split(",") if each.strip())
        before = piece


def _is_for_desktop(condition: str) -> bool:
    pattern = r"@media(\s+|only|screen|all|and|\(\s*min-(device-)?width[^)]*\))*"
    return re.fullmatch(pattern, condition.lower()) is not None


def _specificity(rule: tuple[str, Style]) -> tuple[int, int, int]:
    selector = rule[0]
    return selector.count("#"), len(re.findall(r"[.\[:]", selector)), len(selector.split())
