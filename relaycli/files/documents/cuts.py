"""Choosing where to cut a text in two. The rules here are part of recorded digests.

Of the best kind of place that there is, the one is taken whose following text has the highest
checksum. So an edit moves only the cuts around it.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from relaycli.core.file_part import REFERENCE

# Latin, Armenian, Arabic, Devanagari, Ethiopic and Myanmar; then Chinese, which has no spaces.
_FULL_STOP = r"[.!?\u0589\u061f\u06d4\u0964\u0965\u1362\u104b]"
SENTENCE_END = re.compile(rf"""(?<={_FULL_STOP})["'\u201d\u2019)]*\s+|(?<=[\u3002\uff01\uff1f])""")
LINE_END = re.compile(r"\n")
WORD_END = re.compile(r"\s+")
_HEADING = re.compile(r"\n(?=#{1,6} |--- .* ---\n)")
# The best places first: before a heading, a paragraph, a sentence or a line.
_BREAKS = [_HEADING, re.compile(r"\n[ \t\r]*\n"), SENTENCE_END, LINE_END]
# Only these may fall inside a table's row: before a word, or anywhere.
_LAST_RESORTS = [WORD_END, re.compile(r"(?s)(?<=.)")]
_CHECKED_LENGTH = 32
# A block ends with a letter or a digit, so no match of the patterns above runs on into the next.
_BLOCK = re.compile(r"(?s).{0,1000}\W*+\w?")


class _Best(NamedTuple):
    """The highest checksum in a stretch of text, and the places that have it, in order."""

    checksum: int
    cuts: list[int]


_NO_CUT = _Best(-1, [])


class CutFinder:
    """Cuts one text again and again. It keeps the best cuts of each block, and so reads it once.

    `may_break_at` says whether a place is outside the rows of a table.
    """

    def __init__(self, text: str, may_break_at: Callable[[int], bool]) -> None:
        self._text, self._may_break_at = text, may_break_at
        self._block_ends = [block.end() for block in _BLOCK.finditer(text)]
        self._known: dict[tuple[str, int, int], _Best] = {}
        self._in_labels: set[int] = set()
        for label in REFERENCE.finditer(text):
            self._in_labels.update(range(label.start() + 1, label.end()))

    def best_cut(self, start: int, end: int, middle: int) -> int | None:
        """Return the best cut from `start` to `end`. Of equal ones, take the nearest `middle`."""
        first, last = bisect_right(self._block_ends, start), bisect_left(self._block_ends, end)
        blocks = list(pairwise([start, *self._block_ends[first:last], end]))
        for pattern in [*_BREAKS, *_LAST_RESORTS]:
            # A heading is known by its whole line, which may be longer than a block.
            stretches = [(start, end)] if pattern is _HEADING else blocks
            found = [self._best_in(pattern, *stretch) for stretch in stretches]
            highest = max(best.checksum for best in found)
            nearest = []
            for checksum, cuts in found:
                if checksum == highest:
                    after = bisect_left(cuts, middle)
                    nearest += cuts[max(after - 1, 0) : after + 1]
            if nearest:
                return min(nearest, key=lambda cut: abs(cut - middle))
        return None

    def _best_in(self, pattern: re.Pattern[str], start: int, end: int) -> _Best:
        key = (pattern.pattern, start, end)
        if key not in self._known:
            self._known[key] = self._search(pattern, start, end)
        return self._known[key]

    def _search(self, pattern: re.Pattern[str], start: int, end: int) -> _Best:
        text, best = self._text, _NO_CUT
        is_last_resort = pattern in _LAST_RESORTS
        for match in pattern.finditer(text, start, end):
            cut = match.end()
            checksum = zlib.crc32(text[cut : cut + _CHECKED_LENGTH].encode("utf-8", "replace"))
            if checksum < best.checksum or cut in self._in_labels:
                continue
            if not (is_last_resort or self._may_break_at(cut)):
                continue
            if checksum > best.checksum:
                best = _Best(checksum, [])
            best.cuts.append(cut)
        return best
