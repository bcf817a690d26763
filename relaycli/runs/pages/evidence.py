"""What a reader needs beside an answer to check it: the input, and the passages that it quotes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.files.documents.excerpts import document_of
from relaycli.files.documents.parts import PAGE_LABEL, Document, Span
from relaycli.files.documents.quotes import QuoteFinder
from relaycli.files.tables.attachments import with_document
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.spooled import Rows
from relaycli.runs.tasks.split.quotes import LINE, PAGE
from relaycli.store.masks.secret_shapes import shareable

_CONTEXT_LENGTH = 120


class Passage(NamedTuple):
    """A quote in the words around it. If the input lacks it, `is_found` is false."""

    field: str
    place: str
    before: str
    quote: str
    after: str
    is_found: bool = True


class _Cited(NamedTuple):
    field: str
    quote: str
    page: object
    line: object


class Evidence:
    """One row's input, by column."""

    def __init__(self, cells: Mapping[str, object]) -> None:
        # Masked now, since a passage's ends could cut a secret in two.
        self.cells = {name: shareable(as_text(cell)) for name, cell in cells.items()}

    @classmethod
    def of_row(cls, rows: Rows, number: int, columns: Columns) -> "Evidence":
        """Show what the model read of a row, with the name of its file."""
        cells = with_document(rows.cells_of(number), rows.content_of(number))
        names = ["file", *columns.attached, *filter(columns.is_used, cells)]
        if columns.attached:
            names.append("input")
        return cls({name: cells[name] for name in names if cells.get(name) not in (None, "")})

    def passages(self, answer: object) -> list[Passage]:
        """Find an answer's quotes, which are the fields that have a page or a line beside them."""
        cited = list(_cited_in(answer))
        if not cited:
            return []
        text = self.cells.get("input") or max(self.cells.values(), key=len, default="")
        document = document_of(text or " ", [], takes_pdf=False)
        finder, seen = QuoteFinder(document, document.whole), Counter[_Cited]()
        places_of = {quote: finder.places(shareable(quote)) for quote in {c.quote for c in cited}}
        on_page = defaultdict[tuple[str, object], list[Span]](list)
        for quote, places in places_of.items():
            for place in places:
                on_page[quote, _page_at(document, place)].append(place)
        passages = []
        for each in cited:
            places = on_page[each.quote, each.page] or places_of[each.quote]
            same_words = each._replace(line=None)
            passages.append(_passage(each, document, places, seen[same_words]))
            seen[same_words] += 1
        return passages


def _page_at(document: Document, place: Span) -> int | None:
    return document.pages[document.index_at(place.start)].number


def _passage(cited: _Cited, document: Document, places: list[Span], index: int) -> Passage:
    where = ""
    if cited.page or cited.line:
        where = f"page {cited.page}" if cited.page else f"line {cited.line}"
    if not places:
        return Passage(cited.field, where, "", cited.quote, "", is_found=False)
    text, (start, end) = document.text, places[index % len(places)]
    before = PAGE_LABEL.sub("", text[max(start - _CONTEXT_LENGTH, 0) : start])
    after = PAGE_LABEL.sub("", text[end : end + _CONTEXT_LENGTH])
    if before.count("\n") > 1:  # One more line on each side is enough.
        before = "\n".join(before.split("\n")[-2:]).lstrip()
    elif start > _CONTEXT_LENGTH:
        before = "…" + re.sub(r"^\S{0,30}\s+", "", before)
    if after.count("\n") > 1:
        after = "\n".join(after.split("\n")[:2])
    elif end + _CONTEXT_LENGTH < len(text):
        after = re.sub(r"\s+\S{0,30}$", "", after) + "…"
    quote = PAGE_LABEL.sub("", text[start:end])
    return Passage(cited.field, where, before, quote, after.rstrip())


def _cited_in(value: object) -> Iterator[_Cited]:
    if isinstance(value, list):
        for item in value:
            yield from _cited_in(item)
    elif isinstance(value, dict):
        for name, member in value.items():
            if name + PAGE in value or name + LINE in value:
                yield from _cited_by(value, name)
            else:
                yield from _cited_in(member)


def _cited_by(holder: JsonObject, name: str) -> Iterator[_Cited]:
    quotes, pages, lines = (_as_list(holder.get(name + suffix)) for suffix in ("", PAGE, LINE))
    for at, quote in enumerate(quotes):
        if isinstance(quote, str) and quote:
            page, line = (numbers[at] if at < len(numbers) else None for numbers in (pages, lines))
            yield _Cited(name, quote, page, line)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
