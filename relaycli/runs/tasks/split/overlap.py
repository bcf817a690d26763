"""Counting once what two parts both give, because the text that it stands in went with both.

That text is a part's overlap with those before it, and the header of a table that it continues.
What stands there is known from quotes, or else from asking the model about that text alone.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from relaycli.core.schemas.merging import Path, leaves_in, value_at, with_value_at
from relaycli.files.documents.parts import Span
from relaycli.files.tables.column_types import value_of
from relaycli.runs.tasks.split.cutting import Cutter
from relaycli.runs.tasks.split.items import Item, drop_by_answer, drop_by_place, may_repeat

_CENT = 0.011
_ONE_AMOUNT = re.compile(r"\D*?(-?\d(?:[\d.,' ]*\d)?)\D*")


class _Seam(NamedTuple):
    """Where a part meets earlier ones. Parts are known by their index."""

    part: int
    earlier: list[int]
    overlap: Span
    """It may be empty, if only a header is shared."""


class Overlaps:
    """The parts' `values`, with what they share. `ask` gets the values for overlaps alone."""

    def __init__(
        self,
        cutter: Cutter,
        spans: Sequence[Span],
        values: Sequence[object],
        ask: Callable[[Sequence[Span]], Awaitable[list[object]]],
    ) -> None:
        self._seams = list(_seams(cutter, spans))
        self._values, self._ask = values, ask
        self._answers: dict[Span, object] = {}

    async def drop_repeats(self, paths: Sequence[Path]) -> None:
        """Change these lists in the values, so that each item is in only one."""
        for path in paths:
            lists = [value_at(value, path) or [] for value in self._values]
            items = [list(map(Item, each)) for each in lists]
            has_places = all(item.place for each in items for item in each)
            seams = self._seams
            if not has_places:
                seams = [seam for seam in seams if may_repeat(*_sides(seam, items))]
                await self._ask_about(seams)
            for seam in seams:
                if has_places:
                    drop_by_place(*_sides(seam, items))
                else:
                    shared = value_at(self._answers[seam.overlap], path) or []
                    drop_by_answer(*_sides(seam, items), list(map(Item, shared)))
            for kept, each in zip(lists, items, strict=True):
                kept[:] = [item.value for item in each if not item.is_repeat]

    async def net_values(self, settled: object) -> list[object]:
        """Return the values, with each number that `settled` adds up counting no overlap twice."""
        values = list(self._values)
        numbers = list(map(_numbers_in, values))
        for path, total in _numbers_in(settled).items():
            terms = [each[path] for each in numbers if each.get(path)]
            if not _is_sum(total, terms):
                continue
            seams = [
                seam
                for seam in self._seams
                if path in numbers[seam.part] and any(path in numbers[at] for at in seam.earlier)
            ]
            await self._ask_about(seams)
            for seam in seams:
                twice = _numbers_in(self._answers[seam.overlap]).get(path)
                if twice:
                    net = _difference(numbers[seam.part][path], twice)
                    if isinstance(value_at(values[seam.part], path), str):
                        net = str(net)
                    values[seam.part] = with_value_at(values[seam.part], path, net)
        return values

    async def _ask_about(self, seams: Sequence[_Seam]) -> None:
        spans = [seam.overlap for seam in seams if seam.overlap not in self._answers]
        if spans:
            self._answers.update(zip(spans, await self._ask(spans), strict=True))


def _seams(cutter: Cutter, spans: Sequence[Span]) -> Iterator[_Seam]:
    starts = [span.start for span in spans]
    ends = [cutter.extent(span).end for span in spans]
    reaching: list[int] = []
    for part, span in enumerate(spans):
        reaching = [at for at in reaching if ends[at] > span.start]
        covered = max((ends[at] for at in reaching), default=span.start)
        earlier, header = set(reaching), cutter.header(span)
        if header:
            earlier.add(bisect_right(starts, header.end - 1) - 1)
        if earlier:
            yield _Seam(part, sorted(earlier), Span(span.start, min(covered, ends[part])))
        reaching.append(part)


def _sides(seam: _Seam, items: Sequence[list[Item]]) -> tuple[list[Item], list[Item]]:
    """Return the items before a seam that are still kept, and those after it."""
    earlier = [item for at in seam.earlier for item in items[at] if not item.is_repeat]
    return earlier, items[seam.part]


def _numbers_in(value: object) -> dict[Path, float]:
    """Return the numbers that stand in no list. A text with one amount, as "50 EUR", is one."""
    numbers = {}
    for path, leaf in leaves_in(value):
        amount = _ONE_AMOUNT.fullmatch(leaf) if isinstance(leaf, str) else None
        number = value_of(amount[1]) if amount else leaf
        if isinstance(number, int | float) and not isinstance(number, bool):
            numbers[path] = number
    return numbers


def _is_sum(total: float, terms: list[float]) -> bool:
    """Whether a number is the sum of several, give or take a rounded cent."""
    if len(terms) < 2:
        return False
    return math.isclose(total, sum(terms), abs_tol=min(_CENT, *(abs(term) / 2 for term in terms)))


def _difference(number: float, other: float) -> Any:
    """Subtract as on paper, so that 0.3 less 0.1 is 0.2."""
    exact = Decimal(str(number)) - Decimal(str(other))
    return int(exact) if exact == int(exact) else float(exact)
