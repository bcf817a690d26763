"""Opening a PDF, and taking its pages as text or as images."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from relaycli.core.plumbing.limits import MAX_EXPANDED_BYTES, MAX_INPUT_BYTES, MIB, in_mib
from relaycli.files.documents.images import encoded
from relaycli.files.documents.pdf.annotations import flatten
from relaycli.files.documents.pdf.page import NonText, read_page

_POINTS_PER_INCH = 72
_MAX_DOTS_PER_INCH = 200
_DEFLATED_STREAM = re.compile(rb"stream\r?\n(?=[\x08\x18\x28\x38\x48\x58\x68\x78])")
_OBJECT_STREAM = re.compile(rb"(?s)/ObjStm.{0,500}?stream\r?\n")
_LAYERS_KEY = b"/OCProperties"
_COMPARED_SIDE = 600
_SLICE_BYTES = 4096
_DATE_OR_ID = re.compile(rb"(?<=/CreationDate\(D:)[^)]*|(?<=/ID)\[<[0-9A-F]+><[0-9A-F]+>\]")


def check(data: bytes) -> int:
    """Return the number of pages. Raise `ValueError` for a PDF that cannot be read."""
    _check_expanded_size(data)
    with _opened(data) as document:
        return len(document)


def is_encrypted(data: bytes) -> bool:
    """Whether a PDF that opens with no password is encrypted all the same."""
    from pypdfium2 import raw

    with _opened(data) as document:
        return bool(raw.FPDF_GetSecurityHandlerRevision(document) != -1)


def read_pages(data: bytes) -> list[tuple[str, NonText]]:
    """Return each page's text, and what it shows beyond that."""
    pages, length, has_layers = [], 0, _may_have_layers(data)
    with _opened(data) as document:
        for index in range(len(document)):
            with closing(document[index]) as page:
                pages.append(read_page(page, has_layers=has_layers))
            length += len(pages[-1][0])
            if length > MAX_INPUT_BYTES:
                raise ValueError(f"its text is past the limit of {in_mib(MAX_INPUT_BYTES)}")
    return pages


def page_image(data: bytes, index: int, side: int, size: int) -> bytes:
    """Draw a page as an image within the limits."""
    with _opened(data) as document:
        page = document[index]
        scale = min(_MAX_DOTS_PER_INCH / _POINTS_PER_INCH, side / max(page.get_size()))
        return encoded(page.render(scale).to_pil().convert("RGB"), side, size, is_photo=True)[0]


def only_pages(data: bytes, indexes: list[int]) -> bytes:
    """Make a PDF of some pages. The same pages give the same bytes, so that recordings fit."""
    from pypdfium2 import PdfDocument, raw

    with _opened(data) as document, closing(PdfDocument.new()) as part:
        if document.formenv:  # A copied page loses its form.
            for index in indexes:
                with closing(document[index]) as page:
                    flatten(page)
        part.import_pages(document, indexes)
        output = io.BytesIO()
        if _may_have_layers(data) and not _look_alike(document, indexes, part):
            # A copied page shows its hidden layers, so the other pages are deleted instead.
            for index in sorted(set(range(len(document))) - set(indexes), reverse=True):
                document.del_page(index)
            document.save(output, flags=raw.FPDF_REMOVE_SECURITY)
        else:
            part.save(output)
    return _DATE_OR_ID.sub(lambda found: re.sub(rb"[0-9A-F]", b"0", found[0]), output.getvalue())


def _look_alike(document: Any, indexes: list[int], part: Any) -> bool:
    def pixels(source: Any, index: int) -> bytes:
        with closing(source[index]) as page:
            scale = _COMPARED_SIDE / max(page.get_size())
            return bytes(page.render(scale, may_draw_forms=False).buffer)

    return all(pixels(document, index) == pixels(part, at) for at, index in enumerate(indexes))


def _may_have_layers(data: bytes) -> bool:
    """Whether a PDF may have optional content, which PDFium has no call to tell."""
    if _LAYERS_KEY in data:
        return True
    for stream in _OBJECT_STREAM.finditer(data):
        packed = memoryview(data)[stream.end() : data.find(b"endstream", stream.end())]
        try:
            if _LAYERS_KEY in zlib.decompressobj().decompress(packed, 64 * MIB):
                return True
        except zlib.error:  # It is encrypted, or packed in another way.
            return True
    return False


def _check_expanded_size(data: bytes) -> None:
    expanded = 0
    for stream in _DEFLATED_STREAM.finditer(data):
        inflater, at = zlib.decompressobj(), stream.end()
        with suppress(zlib.error):
            while not inflater.eof and at < len(data) and expanded <= MAX_EXPANDED_BYTES:
                expanded += len(inflater.decompress(data[at : at + _SLICE_BYTES], 8 * MIB))
                at += _SLICE_BYTES
    if expanded > MAX_EXPANDED_BYTES:
        raise ValueError(f"it expands past the limit of {in_mib(MAX_EXPANDED_BYTES)}")


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    from pypdfium2 import PdfDocument, PdfiumError, raw

    try:
        with closing(PdfDocument(data)) as document:
            document.init_forms()
            yield document
    except PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("the PDF is encrypted. Save a copy with no password.") from None
        raise ValueError("the PDF is damaged or cut short") from None
