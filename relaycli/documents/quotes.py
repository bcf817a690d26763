"""Finding a quote in a document, whatever its line breaks, hyphenation and quotation marks."""

import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from relaycli.documents.parts import PAGE_LABEL, Document, Span

_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys('"`\u00ab\u00bb\u2018\u2019\u201a\u201c\u201d\u201e\u2039\u203a', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("*|\u200b", " ")  # The first two are what a conversion to Markdown adds.
)
_HYPHENATION = r"(?<=[^\W\d])-\s*(?=[^\W\d])|\u00ad\s*"
# Other scripts may break a line anywhere.
_LETTER = r"[^\W_\u0e00-\u10ff\u1780-\u17ff\u2e80-\uffff]"
_NEEDLESS_SPACE = re.compile(rf"(?<!{_LETTER}) | (?!{_LETTER})")
_RUN = re.compile(r"[^\s\u00ad-]+")
_WORD_CONTINUES_BEFORE = re.compile(rf"({_LETTER}|[^\W\d]-\s*|\u00ad\s*)$")
_WORD_CONTINUES_AFTER = re.compile(rf"{_LETTER}|-\s*[^\W\d]|\u00ad|'t\b")
_EDGE_LINES = 2


class QuoteFinder:
    """Looks in one span of a document. A quote is whole words, in any letter case."""

    def __init__(self, document: Document, span: Span) -> None:
        self._document = document
        self._span = span

    def places(self, quote: str) -> list[Span]:
        """Return where a quote stands, in order."""
        wanted = quote.translate(_PLAIN_PUNCTUATION).strip(" \t\r\n'.,;:…")
        if not re.search(r"\w", wanted):
            return []
        found = list(self._plain.find(wanted)) or self._without_margins.find(wanted)
        return [Span(self._span.start + start, self._span.start + end) for start, end in found]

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
        for run in _RUN.finditer(self.text):
            self._starts.append(run.start())
            runs.append(run[0].casefold())
        self._packed = "".join(runs)
        self._packed_starts = array("Q", accumulate(map(len, runs), initial=0))

    def find(self, quote: str) -> Iterator[tuple[int, int]]:
        packed, at = "".join(_RUN.findall(quote)).casefold(), -1
        while (at := self._packed.find(packed, at + 1)) >= 0:
            start, end = self._offset(at), self._offset(at + len(packed) - 1) + 1
            start -= quote.startswith("-")
            if _normalized(self.text[start:end]) == _normalized(quote) and self._is_whole(
                start, end
            ):
                yield start, end

    def _offset(self, packed: int) -> int:
        run = bisect_right(self._packed_starts, packed) - 1
        offset, left = self._starts[run], packed - self._packed_starts[run]
        while (left := left - len(self.text[offset].casefold())) >= 0:  # A ligature is two letters.
            offset += 1
        return offset

    def _is_whole(self, start: int, end: int) -> bool:
        """Whether a match is whole words and numbers, unlike "100" in "100,000"."""
        text, before = self.text, self.text[max(start - 8, 0) : start]
        if (
            re.match(_LETTER, text[start])
            and _WORD_CONTINUES_BEFORE.search(before)
            and before[-1] != " "
        ):
            return False
        if text[start].isdigit() and re.search(r"(\d[.,']|(?<!\w)-)$", before):
            return False
        if text[end - 1].isdigit() and re.match(r"[.,']\d", text[end : end + 2]):
            return False
        return not (re.match(_LETTER, text[end - 1]) and _WORD_CONTINUES_AFTER.match(text, end))


def _normalized(text: str) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(re.sub(_HYPHENATION, "", text).split())).casefold()
