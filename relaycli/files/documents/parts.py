"""Splitting a long input into parts.

Cuts are content-defined, so an edit changes only the parts around it. The rules here are part of
recorded digests.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from relaycli.core.file_part import REFERENCE, FilePart
from relaycli.core.tokens import file_tokens, likely_tokens
from relaycli.files.documents.cuts import LINE_END, SENTENCE_END, WORD_END, CutFinder
from relaycli.files.documents.text_tables import TextTable, tables_in

PAGE_LABEL = re.compile(r"^\[Page (\d+)\]\n", re.MULTILINE)

_MAX_OVERLAP, _MIN_OVERLAP = 1200, 240
_MIN_PAGES_FOR_SCAN_OVERLAP = 8


class Page(NamedTuple):
    """A page of a PDF or of its text, an image, or a text that has no pages."""

    text: str
    number: int | None = None
    file: FilePart | None = None
    goes_as_file: bool = False
    """Whether a part that has this page is sent as a file, and not as text."""
    is_scan: bool = False
    shows_more: bool = False
    """Whether it has pictures or drawings, which a part cut from its text would lose."""


class Span(NamedTuple):
    """A stretch of a document's text."""

    start: int
    end: int


class Size(NamedTuple):
    """The most that a part may hold."""

    amount: int
    is_pages: bool = False


def pages_of_text(text: str) -> list[Page]:
    """Cut a text at the labels that a PDF's pages get when it is converted."""
    labels = list(PAGE_LABEL.finditer(text))
    starts = [label.start() for label in labels]
    numbers = [None, *(int(label[1]) for label in labels)]
    spans = zip([0, *starts], [*starts, len(text)], numbers, strict=True)
    return [Page(text[start:end], number) for start, end, number in spans if end > start]


class Document:
    """The pages of one input, joined. No page's text is empty."""

    def __init__(self, pages: Sequence[Page], pictures: Sequence[FilePart] = ()) -> None:
        self.pages = pages
        self._picture_tokens = {each.reference: file_tokens([each]) for each in pictures}
        self.text = "".join(page.text for page in pages)
        self.whole = Span(0, len(self.text))
        self.starts = [0, *accumulate(len(page.text) for page in pages)]
        self._tokens = [0, *accumulate(map(self._page_tokens, pages))]

    def index_at(self, offset: int) -> int:
        """Return the index of the page on which a character stands."""
        return min(bisect_right(self.starts, offset), len(self.pages)) - 1

    def pages_in(self, span: Span) -> Sequence[Page]:
        """Return the pages that a span touches."""
        return self.pages[self.index_at(span.start) : self.index_at(span.end - 1) + 1]

    def describe(self, span: Span) -> str:
        """Name a span by its pages, or else by its lines."""
        pages = self.pages_in(span)
        unit, first, last = "page", pages[0].number, pages[-1].number
        if not (first and last):
            unit, first = "line", self.text.count("\n", 0, span.start) + 1
            last = first + self.text[span.start : span.end].rstrip().count("\n")
        return f"{unit} {first:,}" if first == last else f"{unit}s {first:,} to {last:,}"

    def is_whole_pages(self, span: Span) -> bool:
        return all(self.starts[bisect_left(self.starts, offset)] == offset for offset in span)

    def tokens(self, span: Span) -> int:
        """Estimate the tokens of a span, in the form in which it would be sent."""
        if not self.is_whole_pages(span):
            return self._text_tokens(self.text[span.start : span.end])
        first, end = (bisect_left(self.starts, offset) for offset in span)
        return self._tokens[end] - self._tokens[first]

    def split(self, span: Span, size: Size) -> Iterator[Span]:
        """Cut a span until each piece fits, or is a page that only goes whole."""
        amount = len(self.pages_in(span)) if size.is_pages else self.tokens(span)
        # No cut makes a picture smaller.
        is_one_picture = not size.is_pages and self._is_one_picture(span, size)
        if amount <= size.amount or is_one_picture or (cut := self._best_cut(span, size)) is None:
            yield span
            return
        yield from self.split(Span(span.start, cut), size)
        yield from self.split(Span(cut, span.end), size)

    def with_overlap(self, span: Span) -> Span:
        """Extend a span by a few sentences, so that text which crosses its end is seen whole."""
        if span.end == len(self.text) or self._is_between_rows(span.end):
            return span
        at = self.index_at(span.end)
        if self.pages[at].is_scan:
            is_cheap = len(self.pages_in(span)) >= _MIN_PAGES_FOR_SCAN_OVERLAP
            return Span(span.start, self.starts[at + 1]) if is_cheap else span
        length = span.end - span.start
        room = min(max(length // 12, _MIN_OVERLAP), _MAX_OVERLAP)
        last = min(span.end + room, self.starts[at + 1])
        ends = [end for end in self._breaks(SENTENCE_END, span.end, last) if end > span.end]
        # Always finish the sentence that was cut. Add more only within a twelfth of the length.
        cheap = [end for end in ends if end <= span.end + length // 12] or ends[:1]
        lines = self._breaks(LINE_END, (span.end + last) // 2, last)
        words = [found.end() for found in WORD_END.finditer(self.text, span.end, last)]
        return Span(span.start, max(cheap or lines or words, default=last))

    def with_whole_sentences(self, span: Span) -> Span:
        """Move a span's ends, so that a sentence which crosses a page break stays in one piece."""
        end = self._past_broken_sentence(span.end)
        if any(page.goes_as_file for page in self.pages_in(span)):
            return Span(span.start, end)
        return Span(min(self._past_broken_sentence(span.start), end), end)

    def header_for(self, offset: int) -> Span | None:
        """Return the caption and the header of a table that began before an offset and goes on."""
        table = self._table_at(offset)
        if table is None or offset < table.row_starts[0]:
            return None
        return Span(table.start, table.row_starts[0])

    @cached_property
    def _tables(self) -> list[TextTable]:
        return list(tables_in(self.text))

    @cached_property
    def _cut_finder(self) -> CutFinder:
        return CutFinder(self.text, self._may_break_at)

    def _table_at(self, offset: int) -> TextTable | None:
        index = bisect_left(self._tables, offset, key=lambda table: table.start) - 1
        if index >= 0 and offset < self._tables[index].end:
            return self._tables[index]
        return None

    def _is_between_rows(self, offset: int) -> bool:
        table = self._table_at(offset)
        if table is None:
            return False
        index = bisect_left(table.row_starts, offset)
        return index > 0 and table.row_starts[index : index + 1] == [offset]

    def _may_break_at(self, offset: int) -> bool:
        return self._table_at(offset) is None or self._is_between_rows(offset)

    def _breaks(self, pattern: re.Pattern[str], start: int, end: int) -> list[int]:
        """Return where a pattern's matches end, except inside a table's header or rows."""
        ends = (found.end() for found in pattern.finditer(self.text, start, end))
        return list(filter(self._may_break_at, ends))

    def _past_broken_sentence(self, offset: int) -> int:
        at = self.index_at(offset)
        is_page_break = self.starts[at] == offset and (self.pages[at].number or 1) > 1
        if not (at and is_page_break) or self._table_at(offset):
            return offset
        before = self.pages[at - 1].text.rstrip()
        if SENTENCE_END.search(f"{before} ", len(before) - 2):
            return offset
        last = min(offset + _MIN_OVERLAP, self.starts[at + 1])
        return min(self._breaks(SENTENCE_END, offset, last), default=offset)

    def _is_one_picture(self, span: Span, size: Size) -> bool:
        """Whether a span has a single picture, and little text beside it."""
        if not self._picture_tokens:
            return False
        text = self.text[span.start : span.end]
        is_mostly_picture = likely_tokens(text) <= size.amount // 4
        return is_mostly_picture and len(REFERENCE.findall(text)) == 1

    def _best_cut(self, span: Span, size: Size) -> int | None:
        first, last = self.index_at(span.start), self.index_at(span.end - 1)
        if first < last:
            # Cut at the page index that is a multiple of the largest power of two.
            bit = (first ^ last).bit_length() - 1
            return self.starts[last >> bit << bit]
        if self.pages[first].is_scan or self.pages[first].shows_more or size.is_pages:
            return None
        length, middle = span.end - span.start, (span.start + span.end) // 2
        margin = min(size.amount // 2, length // 4) + 1  # No part is tiny.
        return self._cut_finder.best_cut(span.start + margin, span.end - margin, middle)

    def _text_tokens(self, text: str) -> int:
        """Estimate a text's tokens, with those of the pictures that it labels."""
        labels = {found[0] for found in REFERENCE.finditer(text)} if self._picture_tokens else ()
        return likely_tokens(text) + sum(self._picture_tokens.get(label, 0) for label in labels)

    def _page_tokens(self, page: Page) -> int:
        as_file = (
            file_tokens([page.file.replace(pages=1)]) if page.file and page.goes_as_file else 0
        )
        return max(as_file, self._text_tokens(page.text))
