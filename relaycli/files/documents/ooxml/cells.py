"""A workbook's sheets and cells (.xlsx): their values and formats, and which of them show."""

import re
from functools import cached_property
from typing import Any, NamedTuple

from relaycli.files.documents.charts import Point
from relaycli.files.documents.conversion import attribute, is_true
from relaycli.files.documents.package import Package, link_id
from relaycli.files.documents.shown_numbers import NumberFormat

Place = tuple[int, int]
"""A row and a column, each counted from 1."""

_ADDRESS = re.compile(r"\$?([A-Z]{1,3})\$?(\d+)")
_RANGE = re.compile(r"(?:'((?:[^']|'')+)'|([^!,()']+))!([$A-Z\d:]+)")
_COLOUR = re.compile(r"\[[A-Za-z]{3}")
_MAX_COLUMNS = 16_384
_MAX_CHARTED_CELLS = 2_000_000


def places_in(reference: str) -> list[Place]:
    """Read the addresses in a reference such as `$B$2:$C$9`."""
    places = []
    for letters, row in _ADDRESS.findall(reference):
        column = 0
        for letter in letters:
            column = column * 26 + ord(letter) - ord("A") + 1
        places.append((int(row), column))
    return places


def rich_text(element: Any) -> str:
    """Return the text of a string or a comment, without its phonetic guide."""
    texts = (each for each in element.iter("{*}t") if not each.getparent().tag.endswith("}rPh"))
    return "".join(each.text or "" for each in texts)


class Style(NamedTuple):
    """What a cell's style does to its text."""

    number_format: NumberFormat = 0
    is_struck: bool = False
    is_white_on_white: bool = False


class Sheet:
    """One sheet, with its cells by place."""

    def __init__(self, entry: Any, part: str, root: Any) -> None:
        self.name: str = entry.get("name", "")
        self.is_visible: bool = entry.get("state", "visible") == "visible"
        self.part, self.root = part, root
        self.cells: dict[Place, Any] = {}
        self.rows: dict[int, Any] = {}
        self.hidden_rows: set[int] = set()
        self.hidden_columns: set[int] = set()
        for each in root.iterfind("{*}cols/{*}col"):
            if _hide_if_flat(each, "width"):
                last = min(int(each.get("max", 0)), _MAX_COLUMNS)
                self.hidden_columns.update(range(int(each.get("min", 1)), last + 1))
        number = 0
        for row in root.iterfind("{*}sheetData/{*}row"):
            number, column = int(row.get("r", number + 1)), 0
            self.rows[number] = row
            if _hide_if_flat(row, "ht"):
                self.hidden_rows.add(number)
            for cell in row.iterfind("{*}c"):
                places = places_in(cell.get("r", ""))
                column = places[0][1] if places else column + 1
                self.cells[number, column] = cell

    def shows(self, place: Place) -> bool:
        """Whether a cell's row and column are both shown."""
        return place[0] not in self.hidden_rows and place[1] not in self.hidden_columns


def _hide_if_flat(line: Any, extent: str) -> bool:
    """Return whether a row or a column is hidden. One with no extent is marked so, for anydoc."""
    if line.get(extent) and float(line.get(extent)) == 0:
        line.set("hidden", "1")
    return is_true(line, "hidden")


class Workbook:
    """All sheets, with the strings and styles that they share."""

    def __init__(self, package: Package, main: str) -> None:
        self.package, self.main = package, main
        self.root = package.tree(main)
        self.is_1904 = is_true(self.root.find("{*}workbookPr"), "date1904")
        self.sheets: list[Sheet] = []
        for entry in self.root.iterfind("{*}sheets/{*}sheet"):
            part = package.target(main, link_id(entry))
            if package.tree(part) is not None:
                self.sheets.append(Sheet(entry, part, package.tree(part)))

    def shared(self, kind: str) -> Any:
        """Return the root of the `styles` or the `sharedStrings`, or `None`."""
        return self.package.tree(self.package.linked(self.main, kind, f"{kind}.xml"))

    def style_of(self, cell: Any) -> Style:
        return self._styles.get(cell.get("s") or "0", Style())

    def point_of(self, cell: Any) -> Point:
        """Return a cell's value, with its format if it is a number."""
        kind, value = cell.get("t", "n"), cell.findtext("{*}v") or ""
        if kind == "s" and value:
            return Point(rich_text(self._strings[int(value)]))
        if kind == "inlineStr":
            return Point(rich_text(cell))
        if kind == "b":
            return Point("TRUE" if value in ("1", "true") else "FALSE")
        return Point(value, self.style_of(cell).number_format if kind == "n" and value else "")

    def has_runs(self, cell: Any) -> bool:
        """Whether part of a cell's text has a font of its own."""
        value = cell.findtext("{*}v")
        text = self._strings[int(value)] if cell.get("t") == "s" and value else cell
        return text.find(".//{*}rPr") is not None

    def charted_cells(self, reference: str, only_visible: bool) -> list[dict[int, Point]] | None:
        """Return the cells of a chart's reference, or `None` if they are not in this file."""
        for name in self.root.iterfind("{*}definedNames/{*}definedName"):
            if name.get("name") == reference.rpartition("!")[2]:
                reference = name.text or ""
        if re.search(r"\w\(", _RANGE.sub("", reference)):  # A function, such as OFFSET.
            return None
        sheets = {sheet.name: sheet for sheet in self.sheets}
        levels: dict[int, dict[int, Point]] = {}
        count = 0
        for quoted, bare, addresses in _RANGE.findall(reference):
            sheet, corners = sheets.get(bare or quoted.replace("''", "'")), places_in(addresses)
            if sheet is None or not corners:
                return None
            for places in _points_between(corners[0], corners[-1]):
                shown = [place for place in places if sheet.shows(place) or not only_visible]
                for depth, place in enumerate(places):
                    level = levels.setdefault(depth, {})
                    if place in shown and place in sheet.cells:
                        level[count] = self.point_of(sheet.cells[place])
                count += 1
        return list(levels.values()) or None

    @cached_property
    def _strings(self) -> list[Any]:
        root = self.shared("sharedStrings")
        return [] if root is None else list(root.iterfind("{*}si"))

    @cached_property
    def _styles(self) -> dict[str, Style]:
        root = self.shared("styles")
        if root is None:
            return {}
        codes = {
            each.get("numFmtId"): each.get("formatCode") for each in root.iterfind("{*}numFmts/*")
        }
        strikes = (font.find("{*}strike") for font in root.iterfind("{*}fonts/{*}font"))
        struck = {
            str(at)
            for at, strike in enumerate(strikes)
            if strike is not None and attribute(strike, "val") not in ("0", "false")
        }
        fonts = enumerate(root.iterfind("{*}fonts/{*}font"))
        white = {str(at) for at, font in fonts if self._is_white(font.find("{*}color"))}
        fills = enumerate(root.iterfind("{*}fills/{*}fill"))
        blank = {str(at) for at, fill in fills if self._is_blank(fill.find("{*}patternFill"))}
        styles = {}
        for at, each in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
            number = each.get("numFmtId", "0")
            code, font = codes.get(number, ""), each.get("fontId")
            # A format such as [Red]0 has a colour of its own.
            is_white = (
                font in white
                and each.get("fillId", "0") in blank
                and not _COLOUR.search(code or "")
            )
            styles[str(at)] = Style(code or int(number), font in struck, is_white)
        return styles

    def _is_blank(self, pattern: Any) -> bool:
        kind = attribute(pattern, "patternType", "none")
        if kind == "solid":
            return self._is_white(pattern.find("{*}fgColor"))
        return pattern is not None and kind == "none"

    def _is_white(self, colour: Any) -> bool:
        if float(attribute(colour, "tint", "0")):
            return False
        value = attribute(colour, "rgb")
        theme = self.shared("theme")
        if attribute(colour, "theme") == "0" and theme is not None:
            light = theme.find(".//{*}lt1/*")
            value = attribute(light, "lastClr", attribute(light, "val"))
        return value.upper().endswith("FFFFFF") or attribute(colour, "indexed") in ("1", "9")


def _points_between(first: Place, last: Place) -> list[list[Place]]:
    """List a range's places for each point. The points run along its longer side."""
    rows, columns = range(first[0], last[0] + 1), range(first[1], last[1] + 1)
    if len(rows) * len(columns) > _MAX_CHARTED_CELLS:
        return []
    if len(rows) >= len(columns):
        return [[(row, column) for column in columns] for row in rows]
    return [[(row, column) for row in rows] for column in columns]
