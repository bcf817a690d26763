"""The fields of an answer that must be quotes from its input, and the places that relay adds."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.plumbing.text import one_line
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.files.documents.parts import Document, Span
from relaycli.files.documents.quotes import QuoteFinder

PAGE, LINE = "_page", "_line"
_SHOWN_LENGTH = 200


class Quote(str):
    """A quote that has been found. It keeps its place while the parts' values are merged."""

    place: Span
    is_certain: bool
    """False if the same words also stand in a place that no quote has taken."""


class _Field(NamedTuple):
    """A quote, or a list of them, in a value. `where` is for messages."""

    holder: JsonObject
    name: str
    where: str

    @property
    def quotes(self) -> list[Any]:
        given = self.holder.get(self.name)
        return given if isinstance(given, list) else [given]

    def set(self, name: str, values: list[Any]) -> None:
        self.holder[name] = values if isinstance(self.holder.get(self.name), list) else values[0]


class QuoteFields:
    """The fields that must be quotes, by dotted paths that pass through arrays.

    Raises `UsageError` if a path leads to no string in the schema.
    """

    def __init__(self, paths: Sequence[str], schema: JsonSchema | None) -> None:
        if paths and schema is None:
            raise UsageError(f"'{paths[0]}' is to be a quote, so the recipe needs a schema")
        self._paths = [re.sub(r"^\$\.|\[\*?\]|\.\*", "", path).split(".") for path in paths]
        self._schema = schema
        self.schema_with([])  # It checks the paths.

    def __bool__(self) -> bool:
        return bool(self._paths)

    def schema_with(self, suffixes: Sequence[str]) -> JsonSchema | None:
        """Return the answer's schema, with these siblings beside each quote."""
        if not self._paths or self._schema is None:
            return self._schema
        shape = Shape(self._schema)
        schema = shape.root
        for path in self._paths:
            schema = _with_siblings(shape, schema, path, suffixes)
        return {**self._schema, **schema}

    def checker(self, document: Document, spans: Sequence[Span]) -> Callable[[Any], list[str]]:
        """Return a function that lists a value's quotes that stand in none of these spans."""
        places_of = _finder(document, spans)
        has_scans = any(page.is_scan for page in document.pages_in(spans[-1]))
        scans = ", and its scanned pages have no text to check against" if has_scans else ""
        return lambda value: [
            f"{field.where}: {json_text(one_line(quote, _SHOWN_LENGTH))} does not stand in the"
            f" text word for word{scans}"
            for field in self._fields(value)
            for quote in field.quotes
            if isinstance(quote, str) and not places_of(quote)
        ]

    def locate(self, value: object, document: Document, spans: Sequence[Span]) -> None:
        """Make a `Quote` of each that is in these spans. Equal ones take their places in turn."""
        places_of = _finder(document, spans)
        for path in self._paths:
            fields = [each for each in _fields_at(value, path, "$") if each.name in each.holder]
            texts = [quote for field in fields for quote in field.quotes if type(quote) is str]
            located = _in_turn(texts, places_of)
            for field in fields:
                quotes = [next(located) if type(q) is str else q for q in field.quotes]
                field.set(field.name, quotes)

    def add_places(self, value: object, document: Document) -> list[str]:
        """Give each quote its page or line. Return the fields of those that have none."""
        self.locate(value, document, [document.whole])
        places, lost = _PlaceNumbers(document), []
        for field in self._fields(value):
            for suffix in places.suffixes:
                field.set(field.name + suffix, [places.of(q, suffix) for q in field.quotes])
            lost += [field.where for quote in field.quotes if type(quote) is str]
        return lost

    def _fields(self, value: object) -> Iterator[_Field]:
        for path in self._paths:
            yield from _fields_at(value, path, "$")


def _finder(document: Document, spans: Sequence[Span]) -> Callable[[str], tuple[Span, ...]]:
    """Return a function that says where a quote stands."""
    finders = [QuoteFinder(document, span) for span in spans]

    @cache
    def places_of(quote: str) -> tuple[Span, ...]:
        return tuple(place for finder in finders for place in finder.places(quote))

    return places_of


def _in_turn(texts: list[str], places_of: Callable[[str], tuple[Span, ...]]) -> Iterator[str]:
    """Yield each text, as a `Quote` if it is found. Its first place stands for all of them."""
    firsts = [next(iter(places_of(text)), None) for text in texts]
    totals, taken = Counter(firsts), Counter[Span | None]()
    for text, first in zip(texts, firsts, strict=True):
        if first is None:
            yield text
            continue
        places, quote = places_of(text), Quote(text)
        quote.place = places[taken[first] % len(places)]
        quote.is_certain = len(places) in (1, totals[first])
        taken[first] += 1
        yield quote


class _PlaceNumbers:
    """Gives a quote its page number or, in text that has no pages, its line number."""

    def __init__(self, document: Document) -> None:
        self._document = document
        kinds = {PAGE if page.number else LINE for page in document.pages}
        self.suffixes = sorted(kinds, reverse=True)

    def of(self, quote: object, suffix: str) -> int | None:
        if not isinstance(quote, Quote):
            return None
        document, offset = self._document, quote.place.start
        index = document.index_at(offset)
        page = document.pages[index].number
        if suffix == PAGE:
            return page
        if page:
            return None
        before = bisect_right(self._line_starts, document.starts[index])
        return bisect_right(self._line_starts, offset) - before + 1

    @cached_property
    def _line_starts(self) -> list[int]:
        return [found.end() for found in re.finditer(r"\r\n?|\n", self._document.text)]


def _fields_at(value: object, path: Sequence[str], where: str) -> Iterator[_Field]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _fields_at(item, path, f"{where}[{index}]")
    elif isinstance(value, dict) and len(path) == 1:
        yield _Field(value, path[0], f"{where}.{path[0]}")
    elif isinstance(value, dict):
        yield from _fields_at(value.get(path[0]), path[1:], f"{where}.{path[0]}")


def _with_siblings(
    shape: Shape, node: object, path: Sequence[str], suffixes: Sequence[str]
) -> JsonSchema:
    own, name = shape.resolved(node), path[0]
    if "items" in own:
        return own | {"items": _with_siblings(shape, own["items"], path, suffixes)}
    members = own.get("properties", {})
    if name not in members:
        raise UsageError(f"The schema has no field '{name}' to quote. {suggest(name, members)}")
    if path[1:]:
        inner = _with_siblings(shape, members[name], path[1:], suffixes)
        return own | {"properties": members | {name: inner}}
    quote = shape.resolved(members[name])
    text = shape.resolved(quote.get("items", quote))
    if text.get("type", "string") != "string":
        inside = f" Name a field in it, as in {name}.{min(text.get('properties') or ['quote'])}."
        raise UsageError(f"'{name}' is to be a quote, and is no text.{inside}")
    number = {"type": ["integer", "null"]}
    place = {"type": "array", "items": number} if "items" in quote else number
    fields = list(members.items())
    after = list(members).index(name) + 1
    fields[after:after] = [(name + suffix, place) for suffix in suffixes]
    return own | {"properties": dict(fields)}
