"""Where a text is cut. Recordings depend on it, so it is held to a plain statement of the rule."""

import random
import re
import zlib

import pytest

from relaycli.core.file_part import REFERENCE
from relaycli.files.documents.cuts import CutFinder

BREAKS = [
    r"\n(?=#{1,6} |--- .* ---\n)",
    r"\n[ \t\r]*\n",
    r"""(?<=[.!?])["')]*\s+|(?<=。)""",
    r"\n",
]
LAST_RESORTS = [r"\s+", r"(?s)(?<=.)"]
PIECES = ["a", "word", "字", "7", " ", "  \t", "\n", "\n\n\n", "\r\n", ". ", '!") ', ".", "。", "-"]
PIECES += ["\n## ", f"\n--- {'long ' * 250}---\n", "[Picture 0123abcd]", " " * 1200, "\ud800"]


def may_break_at(offset):
    return offset // 700 % 3 != 0


def plain_cut(text, start, end, middle):
    def rank(cut):
        return zlib.crc32(text[cut : cut + 32].encode(errors="replace")), -abs(cut - middle)

    labels = [range(label.start() + 1, label.end()) for label in REFERENCE.finditer(text)]
    in_labels = set().union(*labels)
    for pattern in [*BREAKS, *LAST_RESORTS]:
        cuts = [found.end() for found in re.compile(pattern).finditer(text, start, end)]
        cuts = [cut for cut in cuts if cut not in in_labels]
        if pattern in BREAKS:
            cuts = list(filter(may_break_at, cuts))
        if cuts:
            return max(cuts, key=rank)
    return None


@pytest.mark.parametrize("seed", range(60))
def test_cuts_follow_the_rule_wherever_blocks_end(seed):
    dice = random.Random(seed)
    pieces = dice.sample(PIECES, dice.randint(1, 6))
    text = "".join(dice.choices(pieces, k=3000))[:6000]
    finder = CutFinder(text, may_break_at)
    for _ in range(10):
        start, middle, end = sorted(dice.choices(range(len(text)), k=3))
        assert finder.best_cut(start, end, middle) == plain_cut(text, start, end, middle)


def test_a_stretch_is_read_once_however_often_it_is_cut():
    asked = []
    text = " ".join(f"Sentence {number}." for number in range(20_000))
    finder = CutFinder(text, lambda offset: asked.append(offset) or True)
    finder.best_cut(0, len(text), 1)
    once = len(asked)
    for start in range(1, 20):
        finder.best_cut(start * 5000, len(text), 1)
    assert len(asked) < once * 1.5
