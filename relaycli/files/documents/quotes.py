"""Finding a quote in a document, whatever its line breaks, hyphenation and quotation marks."""

import re
import unicodedata
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from relaycli.files.documents.parts import PAGE_LABEL, Document, Span
from relaycli.files.documents.substrings import Substrings

_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys('"`\u00ab\u00bb\u2018\u2019\u201a\u201c\u201d\u201e\u2039\u203a', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("*|\u200b", " ")  # The first two are what a conversion to Markdown adds.
)
_HYPHENATION = r"(?<=[^\W\d])-\s*(?=[^\W\d])|\u00ad\s*"
# Other scripts may break a line anywhere.
_LETTER = r"[^\W_\u0e00-\u10ff\u1780-\u17ff\u2e80-\uffff]"
# Without its space, "1, 250" or "- 50" would be another amount.
_NO_NUMBER_APART = r"(?!(?:(?<=\d[.,'])|(?<=-)(?<!\d-)) \d)"
_NEEDLESS_SPACE = re.compile(rf"{_NO_NUMBER_APART}(?:(?<!{_LETTER}) | (?!{_LETTER}))")
_RUN = re.compile(r"[^\s\u00ad-]+")
# Finding a match's offset walks through its run, so text with no spaces is taken in short ones.
# A letter stays with its accents.
_SHORT_RUN = re.compile(r"[^\s\u00ad-]{1,24}[^\w\s\u00ad-]*")
# What may stand before and after a match, if that is only a part of a word or of a number.
_WORD_BEFORE = re.compile(rf"({_LETTER}|[^\W\d]-|\u00ad)\Z")
_HYPHENATED_BEFORE = re.compile(r"([^\W\d]-|\u00ad)[ \t]*\r?\n\s*\Z")
_WORD_AFTER = re.compile(rf"{_LETTER}|-[^\W\d]|\u00ad|'t\b")
_HYPHENATED_AFTER = re.compile(r"-\s+(\w)")
_DECIMAL_MARK = r"[.,'\u066b\u066c\uff0e]"
_GROUP_MARK = r"[\u00a0\u2009\u202f\uff0c]"  # These also stand between two numbers.
_NUMERAL = "[\\d\u3007零一二两三四五六七八九十百千万萬亿億兆]"
_INSIDE_NUMBER = re.compile(
    rf"(?<=\d)(\d|{_DECIMAL_MARK}\d|{_GROUP_MARK}\d{{3}}(?!\d))"
    rf"|(?<=\d{_DECIMAL_MARK})\d|(?<=\d{_GROUP_MARK})\d{{3}}(?!\d)"
    rf"|(?<=\.)(?<![.)']\.)(?<!{_LETTER}\.)\d"  # After the point of ".5"
    r"|(?<=-)(?<![\w-]-)(?:[$\u00a3\u00a5\u20a0-\u20cf] ?|\.)?\d"  # After a minus sign
    rf"|(?<={_NUMERAL}){_NUMERAL}"
)
_LOOSE_ENDS = " \t\r\n'.,;:…"
_LOOK_BACK = 40
_EDGE_LINES = 2


class QuoteFinder:
    """Looks in one span of a document. A quote is whole words, in any letter case."""

    def __init__(self, document: Document, span: Span) -> None:
        self._document = document
        self._span = span

    def places(self, quote: str) -> list[Span]:
        """Return where a quote stands, in order."""
        wanted = _trimmed(quote.translate(_PLAIN_PUNCTUATION))
        if re.search(r"\w", wanted):
            found = list(self._plain.find(wanted)) or list(self._without_margins.find(wanted))
        else:
            found = self._places_of_marks(quote)
        return [Span(self._span.start + start, self._span.start + end) for start, end in found]

    def _places_of_marks(self, quote: str) -> list[tuple[int, int]]:
        """Find a quote that has no word, such as a ruled line, just as it is."""
        if not quote.strip():
            return []
        marks = r"\s+".join(map(re.escape, quote.split()))
        text = self._document.text[self._span.start : self._span.end]
        return [found.span() for found in re.finditer(rf"(?<!\S){marks}(?!\S)", text)]

    @cached_property
    def _plain(self) -> "_Index":
        text = self._document.text[self._span.start : self._span.end]
        return _Index(PAGE_LABEL.sub(lambda label: " " * len(label[0]), text))

    @cached_property
    def _without_margins(self) -> "_Index":
        """The index without running headers and footers, for quotes that cross a page break."""
        document, letters = self._document, list(self._plain.text)
        first, last = (document.index_at(at) for at in (self._span.start, self._span.end - 1))
        around = range(max(first - 2, 0), min(last + 3, len(document.pages)))
        edges = [line for at in around for line in _edge_lines(document, at)]
        counts = Counter(kind for kind, _ in edges)
        for kind, line in edges:
            if counts[kind] >= max(len(around) / 3, 2):
                start, end = (min(max(at - self._span.start, 0), len(letters)) for at in line)
                letters[start:end] = " " * (end - start)
        return _Index("".join(letters))


def _trimmed(quote: str) -> str:
    """Remove the punctuation around a quote, except for a decimal point."""
    wanted = quote.strip(_LOOSE_ENDS).strip()
    has_decimal_point = re.match(rf"[{_LOOSE_ENDS}\s]*(?<!\.)\.\d", quote)
    return f".{wanted}" if has_decimal_point else wanted


def _edge_lines(document: Document, index: int) -> Iterator[tuple[str, Span]]:
    """Yield a page's first and last lines, each with its text less its own page's number."""
    page, start = document.pages[index], document.starts[index]
    lines = list(re.finditer(r".*\S.*", page.text))[1:] if page.number else []
    for line in dict.fromkeys([*lines[:_EDGE_LINES], *lines[-_EDGE_LINES:]]):
        kind = re.sub(r"\d+", "0", line[0].strip())
        # A line that ends a sentence is the text itself, however like other lines it may be.
        if len(kind) < 100 and not re.search(r"[a-z]\.$", kind):
            yield kind, Span(start + line.start(), start + line.end())


class _Index:
    """Searches a text with its spaces and hyphens removed, and maps matches back to offsets."""

    def __init__(self, text: str) -> None:
        self.text = text.translate(_PLAIN_PUNCTUATION)
        self._starts, runs = array("Q"), []
        for run in _SHORT_RUN.finditer(self.text):
            self._starts.append(run.start())
            runs.append(_folded(run[0]))
        self._packed = Substrings("".join(runs))
        self._packed_starts = array("Q", accumulate(map(len, runs), initial=0))

    def find(self, quote: str) -> Iterator[tuple[int, int]]:
        packed = _folded("".join(_RUN.findall(quote)))
        wanted = _normalized(quote)
        between_runs = _RUN.split(quote)
        leading, trailing = between_runs[0].count("-"), between_runs[-1].count("-")
        for at in self._packed.starts_of(packed):
            start, end = self._offset(at), self._offset(at + len(packed) - 1) + 1
            start = self._past_dashes(start, leading, -1)
            end = self._past_dashes(end - 1, trailing, 1) + 1
            if _normalized(self.text[start:end]) == wanted and self._is_whole(start, end):
                yield start, end

    def _past_dashes(self, at: int, dashes: int, step: int) -> int:
        """Move from a match's edge over the dashes at that edge of the quote, as of a bullet."""
        while dashes and 0 <= at + step < len(self.text) and not _RUN.match(self.text[at + step]):
            at += step
            dashes -= self.text[at] == "-"
        return at

    def _offset(self, packed: int) -> int:
        run = bisect_right(self._packed_starts, packed) - 1
        offset, left = self._starts[run], packed - self._packed_starts[run]
        while (left := left - len(_folded(self.text[offset]))) >= 0:  # A ligature is two letters.
            offset += 1
        return offset

    def _is_whole(self, start: int, end: int) -> bool:
        """Whether a match is whole words and numbers, unlike "100" in "100,000"."""
        text = self.text
        if _INSIDE_NUMBER.match(text, start) or _INSIDE_NUMBER.match(text, end):
            return False
        if text[start] == "." and not text[start + 1].isdigit():
            return False
        if re.match(_LETTER, text[start]):
            before = text[max(start - _LOOK_BACK, 0) : start]
            if _WORD_BEFORE.search(before):
                return False
            if _HYPHENATED_BEFORE.search(before) and self._continues_word(start):
                return False
        if re.match(_LETTER, text[end - 1]):
            hyphenated = _HYPHENATED_AFTER.match(text, end)
            if hyphenated and self._continues_word(hyphenated.start(1)):
                return False
            return not _WORD_AFTER.match(text, end)
        return True

    def _continues_word(self, at: int) -> bool:
        """Whether the letter after a hyphen and a break continues the word. "Total" does not."""
        first_two = self.text[at : at + 2]
        return first_two[0].isalpha() and not (first_two[0].isupper() and first_two[1:].islower())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", text.casefold())


def _normalized(text: str) -> str:
    text = re.sub(_HYPHENATION, "", unicodedata.normalize("NFC", text))
    return _NEEDLESS_SPACE.sub("", " ".join(text.split())).casefold()
