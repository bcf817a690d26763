"""An .ods workbook's styles, with its number styles written as Excel's format codes."""

from xml.etree.ElementTree import Element

from relaycli.files.documents.conversion import attributes, local_name

LOCAL_CURRENCY = "¤"
"""Stands in a format for a currency that the file leaves to the reader's settings."""

_NUMBER_STYLES = ("number-style", "percentage-style", "currency-style", "text-style")
# Sections with these conditions need none in a code, where they are for signs.
_BY_SIGN = ([">=0"], [">0"], [">0", "<0"], [">0", "<0", "=0"])
_MAX_PLACES = 30


class Styles:
    """Takes the style elements of a file, and answers for a style by its name."""

    def __init__(self) -> None:
        self._number_styles: dict[str, Element] = {}
        self._cell_styles: dict[str, dict[str, str]] = {}
        self._formats: dict[str, str] = {}
        self.is_raised: dict[str, bool] = {}
        """For each style of a superscript or a subscript, which of the two it is."""

    def add(self, kind: str, element: Element) -> None:
        if kind in _NUMBER_STYLES:
            self._number_styles[attributes(element).get("name", "")] = element
        elif kind == "style":
            own = attributes(element)
            if own.get("family") == "table-cell":
                self._cell_styles[own.get("name", "")] = own
            for properties in element:
                position = attributes(properties).get("text-position", "0")
                if not position.startswith("0"):
                    self.is_raised[own.get("name", "")] = not position.startswith(("-", "sub"))

    def number_format(self, name: str) -> str:
        """Return a cell style's format, which it may inherit."""
        if name not in self._formats:
            self._formats[name] = ""  # So that a circle of parents ends.
            style = self._cell_styles.get(name, {})
            if "data-style-name" in style:
                self._formats[name] = self._code(style["data-style-name"])
            elif "parent-style-name" in style:
                self._formats[name] = self.number_format(style["parent-style-name"])
        return self._formats[name]

    def _code(self, name: str) -> str:
        maps = [
            attributes(child)
            for child in self._number_styles.get(name, ())
            if local_name(child) == "map"
        ]
        conditions = [each.get("condition", "").removeprefix("value()") for each in maps]
        sections = [self._section(each.get("apply-style-name", "")) for each in maps]
        if conditions not in _BY_SIGN:
            pairs = zip(conditions, sections, strict=True)
            sections = [f"[{condition.replace('!=', '<>')}]{code}" for condition, code in pairs]
        return ";".join([*sections, self._section(name)])

    def _section(self, name: str) -> str:
        style = self._number_styles.get(name)
        if style is None:
            return ""
        code = ""
        for child in style:
            kind, text = local_name(child), child.text or ""
            if kind == "text" and local_name(style) == "percentage-style":
                code += "%".join(map(_quoted, text.split("%", 1)))
            elif kind == "text":
                code += _quoted(text)
            elif kind == "currency-symbol":
                code += _quoted(text or LOCAL_CURRENCY)
            elif kind == "text-content":
                code += "@"
            elif kind in ("number", "scientific-number", "fraction"):
                code += _pattern(kind, child)
        return code


def _pattern(kind: str, element: Element) -> str:
    own = attributes(element)

    def count(name: str, default: int = 0) -> int:
        return min(int(own.get(name, default)), _MAX_PLACES)

    if kind == "fraction":
        return f"# ?/{own.get('denominator-value') or '?' * count('min-denominator-digits', 1)}"
    whole = "0" * count("min-integer-digits") or "#"
    if "decimal-places" not in own and whole in ("0", "#"):
        return "General"
    if len(element):
        whole = _mask(whole, element)
    elif own.get("grouping") == "true":
        whole = f"#,{whole.rjust(3, '#')}"
    places = count("decimal-places")
    fraction = ("0" * count("min-decimal-places", places)).ljust(places, "#")
    pattern = f"{whole}.{fraction}" if places else whole
    if kind == "scientific-number":
        return f"{pattern}E+{'0' * count('min-exponent-digits', 2)}"
    return pattern + "," * own.get("display-factor", "").count("000")


def _mask(digits: str, element: Element) -> str:
    """Put in the texts that stand between digits. Their positions count from the right."""
    texts = {int(attributes(each).get("position", 0)): each.text or "" for each in element}
    digits = digits.rjust(min(max(texts) + 1, _MAX_PLACES), "#")
    places = zip(digits, reversed(range(len(digits))), strict=True)
    return "".join(digit + _quoted(texts.get(position, "")) for digit, position in places)


def _quoted(text: str) -> str:
    return '\\"'.join(f'"{piece}"' if piece else "" for piece in text.split('"'))
