"""Counting the values of an answer's enums and booleans."""

from collections import Counter
from collections.abc import Iterator

from relaycli.core.plumbing.text import counted, one_line
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.files.tables.cells import cell_text
from relaycli.runs.output.layout import member_of
from relaycli.runs.trace import Tally

_MAX_DEPTH = 6
_MAX_VALUES_SHOWN = 12
_NO_VALUE = "(none)"


class ValueCounts:
    """How often each value was given, by property. In a list, each item counts."""

    def __init__(self, schema: JsonSchema | None) -> None:
        self._shape = shape = Shape(schema or {})
        self._paths: dict[str, tuple[str, ...]] = {}
        self._spellings: dict[str, dict[str, str]] = {}
        self.by_property: dict[str, Counter[str]] = {}
        for name, member in shape.properties.items():
            self._find_choices(member, (name,))
        if not shape.properties:
            self._find_choices(shape.root, ())

    def add(self, answer: object) -> None:
        for name, path in self._paths.items():
            for value in _values_at(answer, path):
                self.by_property[name][self._spelled(name, value)] += 1

    def tallies(self) -> Iterator[Tally]:
        """Yield a line for each property, with its commonest values first."""
        for name, counts in self.by_property.items():
            given = (+counts).most_common()
            shown, rest = given[:_MAX_VALUES_SHOWN], given[_MAX_VALUES_SHOWN:]
            said = [f"{one_line(value, 40)} {count:,}" for value, count in shown]
            if rest:
                said.append(f"{counted(len(rest), 'other')} {sum(n for _, n in rest):,}")
            if said:
                yield Tally(f"{name}: {', '.join(said)}")

    def _spelled(self, name: str, value: object) -> str:
        """Spell a value as the schema does. A person or a spreadsheet may have changed its case."""
        text = cell_text(value).strip()
        if text in self.by_property[name]:
            return text
        return self._spellings[name].get(text.casefold(), text or _NO_VALUE)

    def _find_choices(self, node: object, path: tuple[str, ...], depth: int = 0) -> None:
        own = self._shape.resolved(node)
        choices = [True, False] if own.get("type") == "boolean" else own.get("enum")
        if choices:
            name = ".".join(path) or "output"
            texts = [cell_text(choice) for choice in choices if choice is not None]
            self._paths[name] = path
            self._spellings[name] = {text.casefold(): text for text in texts}
            self.by_property[name] = Counter(dict.fromkeys(texts, 0))
        elif depth < _MAX_DEPTH:
            if "items" in own:
                self._find_choices(own["items"], path, depth + 1)
            for name, member in own.get("properties", {}).items():
                self._find_choices(member, (*path, name), depth + 1)


def _values_at(value: object, path: tuple[str, ...]) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict):
        yield from _values_at(member_of(value, path[0]), path[1:])
