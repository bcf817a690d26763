"""A page's words with their places, and which are raised, lowered or struck out."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from relaycli.files.documents.conversion import super_or_subscript
from relaycli.files.documents.pdf.geometry import Box, Grid, centre, sides, turned
from relaycli.files.documents.pdf.pieces import Piece

_INNER_DIGIT = re.compile(r".\d.")
_TALLEST_WORD = 40


def read_words(textpage: Any, chars: list[str], turns: int) -> tuple[list[Piece], bool]:
    """Return the words in the file's order, and whether PDFium's own text would mislead.

    It does if it has a superscript or a subscript, or runs figures on different lines together.
    """
    words: list[Piece] = []
    base: Piece | None = None  # The last character that stood on the line.
    stem, scripts, side = "", [""], 0
    is_misplaced = False
    for piece, space in _letters(textpage, chars, turns):
        gap = piece.left - words[-1].right if words else 0
        shift = _shift(piece, base) if base and abs(gap) < base.height / 5 else 0
        if shift:
            if shift != side:
                stem = words[-1].text
                scripts.append("")
            scripts[-1] += piece.text
            is_misplaced |= "\n" in space
            spelled = super_or_subscript(scripts[-1], is_raised=shift > 0)
            words[-1] = words[-1]._replace(text=stem + spelled, right=piece.right)
        elif base and "\n" not in space and _are_stacked_digits(base, piece):
            words.append(piece)
            base, is_misplaced = piece, True
        elif words and not space and gap < piece.height:
            words[-1], base = words[-1].joined(piece), piece
        else:
            words.append(piece)
            base = piece
        side = shift
    is_shifted = any(super_or_subscript(each, is_raised=True) != each for each in scripts)
    return words, is_shifted or is_misplaced


def _are_stacked_digits(one: Piece, other: Piece) -> bool:
    if not (one.text[-1:].isdigit() and other.text[:1].isdigit()):
        return False
    is_upright = other.right - other.left < other.height * len(other.text) * 0.8
    return is_upright and not one.is_level_with(other)


def _letters(textpage: Any, chars: list[str], turns: int) -> Iterator[tuple[Piece, str]]:
    """Yield each character, and the space before it. Plain words come whole, for speed."""
    from pypdfium2 import raw

    handle, rect = textpage.raw, raw.FS_RECTF()

    def piece(at: int, text: str) -> Piece:
        raw.FPDFText_GetLooseCharBox(handle, at, rect)
        return Piece(text, *turned((rect.left, rect.bottom, rect.right, rect.top), turns))

    for word in re.finditer(r"(\s*+)(\S+|$)", "".join([char[:1] or "_" for char in chars])):
        start, end = word.span(2)
        if start == end:
            return
        text = "".join(chars[start:end])
        first, last = piece(start, text), piece(end - 1, "")
        is_level = (first.bottom, first.top) == (last.bottom, last.top)
        is_compact = 0 <= last.left - first.left < len(text) * last.height
        if is_level and is_compact and not _INNER_DIGIT.search(text):
            yield first._replace(right=last.right), word[1]
        else:
            yield piece(start, chars[start]), word[1]
            yield from ((piece(at, chars[at]), "") for at in range(start + 1, end) if chars[at])


def _shift(piece: Piece, base: Piece) -> int:
    """Return 1 for a superscript of `base`, -1 for a subscript, and otherwise 0."""
    rise = (piece.top + piece.bottom - base.top - base.bottom) / 2
    if piece.height >= base.height * 0.9 or not base.height / 8 < abs(rise) < base.height * 0.8:
        return 0
    if not piece.text.strip("0123456789+-\u2212"):
        return 1 if rise > 0 else -1
    # Smaller letters also follow a drop capital, and stand on the line as small capitals.
    if not re.sub("[-+\u2212]", "", piece.text).isalnum() or piece.height < base.height / 2:
        return 0
    if rise > 0:
        return 1
    return -1 if piece.bottom < base.bottom else 0


def struck_out(words: list[Piece], rules: Sequence[Box], page: Box) -> tuple[list[Piece], bool]:
    """Put `~~` around struck-out words. Also tell whether a line crosses text in another way."""
    rules = [rule for rule in rules if sides(rule)[1] < 3 and sides(rule)[0] > 4]
    if not rules:
        return words, False
    grid = Grid(page, ((word.box, at) for at, word in enumerate(words)))
    struck, is_crossed = set(), False
    for rule in rules:
        hit = [at for at in grid.at(rule) if _crosses(rule, words[at])]
        if not hit:
            continue
        left, right = min(words[at].left for at in hit), max(words[at].right for at in hit)
        margin = words[hit[0]].height
        # A closing comma or full stop is often not struck out with its word.
        if left - margin < rule[0] < left + margin / 3 and -margin < right - rule[2] < margin / 2:
            struck.update(hit)
        else:
            is_crossed = True
    marked = list(words)
    for at in struck:
        word = words[at]
        before = "" if at - 1 in struck and words[at - 1].is_level_with(word) else "~~"
        after = "" if at + 1 in struck and words[at + 1].is_level_with(word) else "~~"
        marked[at] = word._replace(text=before + word.text + after)
    return marked, is_crossed


def _crosses(rule: Box, word: Piece) -> bool:
    if not 0 < word.height < _TALLEST_WORD or not re.search(r"\w", word.text):
        return False
    shared = min(rule[2], word.right) - max(rule[0], word.left)
    return shared > 3 and 0.3 < (centre(rule)[1] - word.bottom) / word.height < 0.65
