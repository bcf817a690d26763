"""Pairing the items that two parts give for one passage. Of each pair, one is marked a repeat."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from relaycli.core.plumbing.jsontext import json_text
from relaycli.files.documents.parts import Span
from relaycli.runs.tasks.split.quotes import Quote

# Scripts without spaces count by the letter.
_WORD = re.compile(r"\d+|[\u0e00-\u10ff\u1780-\u17ff\u2e80-\ud7ff]|[^\W\d_]+")
_MIN_SHARE_OF_WORDS = 0.75


class Item:
    """An item of a part's list."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.is_repeat = False

    @cached_property
    def place(self) -> Span | None:
        """The span of its first quote, if there is no doubt of it. Lists of quotes do not count."""
        members = self.value.values() if isinstance(self.value, dict) else [self.value]
        quotes = (each for each in members if isinstance(each, Quote))
        return next((quote.place for quote in quotes if quote.is_certain), None)

    @cached_property
    def words(self) -> set[str]:
        return {word for leaf in _leaves(self.value) for word in _WORD.findall(leaf.casefold())}

    @cached_property
    def numbers(self) -> set[str]:
        return set(filter(str.isdecimal, self.words))

    def resembles(self, other: "Item") -> bool:
        """Whether both could be about one passage, of which one part may have seen only half."""
        if self.value == other.value:
            return True
        if not (self.numbers <= other.numbers or other.numbers <= self.numbers):
            return False
        fewest = min(len(self.words), len(other.words))
        return len(self.words & other.words) >= max(fewest * _MIN_SHARE_OF_WORDS, 1)


def may_repeat(earlier: Sequence[Item], later: Sequence[Item]) -> bool:
    """Whether it is worth asking about the overlap."""
    return any(one.resembles(other) for one in reversed(earlier) for other in later)


def drop_by_answer(earlier: list[Item], later: list[Item], shared: list[Item]) -> None:
    """Take away the `shared` items, which the overlap gives alone, if both sides have them.

    An item that crosses one of the overlap's ends is whole on one side. The other side has seen
    just what the overlap shows of it, so that is the copy to go.
    """
    unpaired_earlier, unpaired_later = earlier[::-1], list(later)
    # Equal ones first, so that no half of an item takes the partner of a whole one.
    for item in sorted(shared, key=lambda each: not _is_on_both_sides(each, earlier, later)):
        first, second = _closest(item, unpaired_earlier), _closest(item, unpaired_later)
        if first is None or second is None:
            continue
        unpaired_earlier.remove(first)
        unpaired_later.remove(second)
        is_second_fuller = second.value != item.value and len(second.words) > len(first.words)
        (first if is_second_fuller else second).is_repeat = True


def drop_by_place(earlier: list[Item], later: list[Item]) -> None:
    """Of two items that quote the same words, keep the one that saw more of them."""
    ours = [(item, item.place) for item in earlier if item.place]
    last_end = max((place.end for _, place in ours), default=0)
    theirs = [(item, item.place) for item in later if item.place and item.place.start < last_end]
    candidates = []
    for i, (first, one) in enumerate(ours):
        for j, (second, other) in enumerate(theirs):
            shared = min(one.end, other.end) - max(one.start, other.start)
            if shared > 0:
                candidates.append((first.value != second.value, -shared, i, j))
    paired: set[Item] = set()
    for *_, i, j in sorted(candidates):
        (first, one), (second, other) = ours[i], theirs[j]
        if paired.isdisjoint([first, second]):
            paired |= {first, second}
            is_second_fuller = other.end - other.start > one.end - one.start
            (first if is_second_fuller else second).is_repeat = True


def _is_on_both_sides(item: Item, *sides: list[Item]) -> bool:
    return all(any(each.value == item.value for each in side) for side in sides)


def _closest(item: Item, candidates: list[Item]) -> Item | None:
    """Return the first that equals an item, or else the first of those most like it."""
    alike = filter(item.resembles, candidates)
    return min(
        alike,
        key=lambda each: (each.value != item.value, len(item.words - each.words)),
        default=None,
    )


def _leaves(value: object) -> Iterator[str]:
    """Yield a value's texts and numbers, but for the 0 or the "" that stands for a missing one."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    elif value:
        yield value if isinstance(value, str) else json_text(value)
