"""Reading an input as a `Document`, and extracting the text and files for one part of it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from relaycli.core.file_part import FilePart
from relaycli.files.documents import images
from relaycli.files.documents.isolation import in_subprocess
from relaycli.files.documents.parts import Document, Page, Span, pages_of_text
from relaycli.files.documents.pdf import document as pdf

_BLOCK_PAGES = 200


def document_of(text: str, files: Sequence[FilePart], *, takes_pdf: bool) -> Document:
    """Read an input, whose files come first. Raises `UsageError`."""
    pages = [page for file in files for page in _pages_of(file, takes_pdf=takes_pdf)]
    return Document([*pages, *pages_of_text(text)])


def excerpt(
    document: Document, own: Span, end: int, header: Span | None = None
) -> tuple[str, list[FilePart]]:
    """Return the text and the files that stand for a span, and for its overlap up to `end`.

    `header` is that of a table in which the span begins.
    """
    lead = document.text[header.start : header.end] if header else ""
    if own.start >= end:
        return lead.strip(), []
    extended = Span(own.start, end)
    if document.is_whole_pages(extended) and document.pages[document.index_at(end - 1)].is_scan:
        own = extended
    pages = document.pages_in(own)
    if not (document.is_whole_pages(own) and any(page.goes_as_file for page in pages)):
        return (lead + document.text[own.start : end]).strip(), []
    texts, files = [lead], []
    for file, group in groupby(pages, lambda page: page.file):
        if file is None:
            texts += [page.text for page in group]
        else:
            files.append(_select_pages(file, [(page.number or 1) - 1 for page in group]))
    return "".join([*texts, document.text[own.end : end]]).strip(), files


def _pages_of(file: FilePart, *, takes_pdf: bool) -> Iterator[Page]:
    if file.kind == "image":
        for number in range(1, (file.pages or 1) + 1):
            yield Page(f"[Page {number}]\n\n", number, file, goes_as_file=True, is_scan=True)
        return
    for at, (text, non_text) in enumerate(
        in_subprocess(file.label, pdf.read_pages, file.read()), 1
    ):
        is_scan, goes_as_file = non_text == "everything", takes_pdf or non_text != "nothing"
        shows_more = non_text not in ("nothing", "small pictures")
        labelled = f"[Page {at}]\n{'' if is_scan else text}\n\n"
        yield Page(labelled, at, file, goes_as_file, is_scan, shows_more)


def _select_pages(file: FilePart, indexes: list[int]) -> FilePart:
    if 0 < file.pages <= len(indexes):
        return file
    # Taking pages reads the whole file, so a long one is first taken apart into blocks.
    first = indexes[0] - indexes[0] % _BLOCK_PAGES
    if file.kind == "pdf" and file.pages > _BLOCK_PAGES and indexes[-1] < first + _BLOCK_PAGES:
        block = _block_of(file, first).replace(name=file.name)
        return _extract_pages(block, [index - first for index in indexes])
    return _extract_pages(file, indexes)


@lru_cache(maxsize=4)
def _block_of(file: FilePart, first: int) -> FilePart:
    return _extract_pages(file, list(range(first, min(first + _BLOCK_PAGES, file.pages))))


def _extract_pages(file: FilePart, indexes: list[int]) -> FilePart:
    take = pdf.only_pages if file.kind == "pdf" else images.only_pages
    data = in_subprocess(file.label, take, file.read(), indexes)
    return FilePart.from_bytes(data, file.name).replace(pages=len(indexes))
