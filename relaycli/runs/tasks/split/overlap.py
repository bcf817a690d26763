"""Dropping the items that two neighbouring parts both give only because they overlap."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from relaycli.core.digest import canonical_json
from relaycli.files.documents.parts import Document, Span
from relaycli.runs.tasks.split.quotes import Quote


class Overlap(NamedTuple):
    """The end of the `earlier` part, from `start` on, which the next part has too."""

    document: Document
    earlier: Span
    start: int

    def drop_repeats(self, first: object, second: object) -> None:
        """Change the arrays in the two parts' values, so that each item is in only one."""
        if isinstance(first, dict) and isinstance(second, dict):
            for name in first.keys() & second.keys():
                self.drop_repeats(first[name], second[name])
        elif isinstance(first, list) and isinstance(second, list) and self.earlier.end > self.start:
            self._drop_by_place(first, second)
            self._drop_equal(first, second)

    def _drop_by_place(self, first: list[Any], second: list[Any]) -> None:
        """Of two items that quote the same words, keep the one that saw more of them."""
        for own, other in self._pairs(first, second):
            is_fuller = _length(_place_of(other)) > _length(_place_of(own))
            loser, items = (own, first) if is_fuller else (other, second)
            del items[next(at for at, item in enumerate(items) if item is loser)]

    def _pairs(self, first: list[Any], second: list[Any]) -> list[tuple[Any, Any]]:
        ours = [item for item in first if (at := _place_of(item)) and at.end > self.start]
        theirs = [
            item for item in second if (at := _place_of(item)) and at.start < self.earlier.end
        ]
        candidates = sorted(
            (own != other, -shared, i, j)
            for i, own in enumerate(ours)
            for j, other in enumerate(theirs)
            if (shared := _shared(_place_of(own), _place_of(other))) > 0
        )
        pairs: dict[int, int] = {}
        for *_, i, j in candidates:
            if i not in pairs and j not in pairs.values():
                pairs[i] = j
        return [(ours[i], theirs[j]) for i, j in pairs.items()]

    def _drop_equal(self, first: list[Any], second: list[Any]) -> None:
        """Drop items of `second` that `first` has too, if their text is in the overlap."""
        text, (begin, end) = self.document.text, self.earlier
        whole, shared = _normalized(text[begin:end]), _normalized(text[self.start : end])
        given = Counter(_normalized(canonical_json(item)) for item in first if not _place_of(item))
        dropped: Counter[str] = Counter()
        kept = []
        for item in second:
            most = given[key := _normalized(canonical_json(item))]
            words = (_normalized(str(leaf)) for leaf in _leaves(item) if most)
            if said := max((each for each in words if each in whole), key=len, default=""):
                most = min(most, shared.count(said))
            elif most:  # In the model's own words, or from a scan. Only the share can tell.
                most = max(round(most * (end - self.start) / (end - begin)), 1)
            if dropped[key] < most and not _place_of(item):
                dropped[key] += 1
            else:
                kept.append(item)
        second[:] = kept


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield value


def _place_of(item: object) -> Span | None:
    """Return the span of an item's first quote. Lists of quotes do not count."""
    members = item.values() if isinstance(item, dict) else [item]
    return next((each.place for each in members if isinstance(each, Quote)), None)


def _length(place: Span | None) -> int:
    return place.end - place.start if place else 0


def _shared(one: Span | None, other: Span | None) -> int:
    return min(one.end, other.end) - max(one.start, other.start) if one and other else 0


def _normalized(text: str) -> str:
    return " ".join(text.split()).casefold()
