"""Computing the numbers of clauses and headings, for which a file stores only the rules."""

import re
from collections import defaultdict
from typing import Any

from relaycli.files.documents.word.elements import Styles, W, is_on, value_of

_LEVELS = 9
_BOXES = {"☐": "☐", "☑": "☑", "☒": "☒", "\uf0fe": "☑"}
_ROMAN = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc")),
    *((50, "l"), (40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)


class Numbering:
    """Counts paragraphs as they come. Lists that have one definition share their counters."""

    def __init__(self, root: Any, styles: Styles) -> None:
        def by_id(tag: str) -> dict[str, Any]:
            found = () if root is None else root.iterfind(f"{W}{tag}")
            return {each.get(f"{W}{tag}Id"): each for each in found}

        self._lists, self._definitions = by_id("num"), by_id("abstractNum")
        self._styles = styles
        self._counters: defaultdict[Any, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[Any, int]] = set()

    def label(self, paragraph: Any) -> str:
        """Count a paragraph, and return its number or checkbox. A plain bullet gives nothing."""
        style = value_of(paragraph, "pPr/pStyle")

        def setting(name: str) -> str | None:
            path = f"pPr/numPr/{name}"
            return value_of(paragraph, path) or self._styles.value_of(style, path)

        instance = self._lists.get(setting("numId") or "")
        definition = self._definition_of(instance)
        if definition is None:
            return ""
        levels = [_level(instance, definition, depth) for depth in range(_LEVELS)]
        linked = (
            at for at, each in enumerate(levels) if style and value_of(each, "pStyle") == style
        )
        depth = min(int(setting("ilvl") or next(linked, 0)), _LEVELS - 1)
        counters = self._count(instance, definition, levels, depth)
        pattern = value_of(levels[depth], "lvlText") or ""
        if value_of(levels[depth], "numFmt") == "bullet":
            return _BOXES.get(pattern, "")

        def number(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            form = None if is_on(levels[depth], "isLgl") else value_of(levels[at], "numFmt")
            return _formatted(counters.get(at, _start_of(levels[at])), form)

        return re.sub("%([1-9])", number, pattern).strip()

    def _definition_of(self, instance: Any) -> Any:
        definition = self._definitions.get(value_of(instance, "abstractNumId") or "")
        if style := value_of(definition, "numStyleLink"):
            linked = self._lists.get(self._styles.value_of(style, "pPr/numPr/numId") or "")
            return self._definitions.get(value_of(linked, "abstractNumId") or "", definition)
        return definition

    def _count(
        self, instance: Any, definition: Any, levels: list[Any], depth: int
    ) -> dict[int, int]:
        counters = self._counters[definition]
        restart = value_of(_override(instance, depth), "startOverride")
        if restart and (instance, depth) not in self._begun:
            counters[depth] = int(restart)
        else:
            counters[depth] = counters.get(depth, _start_of(levels[depth]) - 1) + 1
        self._begun.add((instance, depth))
        for above in range(depth):
            counters.setdefault(above, _start_of(levels[above]))
        for below in range(depth + 1, _LEVELS):
            if value_of(levels[below], "lvlRestart") != "0":
                counters.pop(below, None)
        return counters


def _override(instance: Any, depth: int) -> Any:
    return instance.find(f"{W}lvlOverride[@{W}ilvl='{depth}']")


def _level(instance: Any, definition: Any, depth: int) -> Any:
    override = _override(instance, depth)
    level = None if override is None else override.find(f"{W}lvl")
    return definition.find(f"{W}lvl[@{W}ilvl='{depth}']") if level is None else level


def _start_of(level: Any) -> int:
    return int(value_of(level, "start") or 1)


def _formatted(number: int, form: str | None) -> str:
    match form:
        case "none" | "bullet":
            return ""
        case "decimalZero":
            return f"{number:02}"
        case "upperLetter" | "upperRoman":
            return _formatted(number, form.replace("upper", "lower")).upper()
        case "lowerLetter" if 0 < number < 1000:
            rounds, letter = divmod(number - 1, 26)
            return chr(ord("a") + letter) * (rounds + 1)
        case "lowerRoman" if 0 < number < 4000:
            numeral = ""
            for worth, letters in _ROMAN:
                times, number = divmod(number, worth)
                numeral += letters * times
            return numeral
    return str(number)
