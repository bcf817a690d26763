"""Choosing what is sent for a PDF: the file, its text, or images of its pages."""

from collections.abc import Iterable
from itertools import compress

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import FilesTooLargeError, UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.media import FileKind, FileLimits
from relaycli.core.plumbing.text import counted
from relaycli.core.types import TextPart
from relaycli.files.documents.fitted import (
    MAX_PAGE_IMAGES,
    MIN_IMAGE_SIZE,
    REDUCED_SIDE,
    SEES_NO_IMAGES,
    Fitted,
)
from relaycli.files.documents.isolation import in_subprocess
from relaycli.files.documents.pdf import document as pdf
from relaycli.files.documents.pdf.page import NonText

_LOSSES: dict[NonText, str] = {
    "pictures": "the PDF's pictures are left out",
    "marks": "what is drawn or highlighted on the PDF is left out",
    "chart": "what is drawn or highlighted on the PDF is left out",
}
_NO_TEXT_CAUSE = "a scan, a picture, or in a font that does not say what its letters are"
_MAX_PAGES_NAMED = 5


def with_page_label(index: int, text: str, pages: int) -> str:
    """Put a page's number above its text, unless it is the only page."""
    return f"[Page {index + 1}]\n{text}" if pages > 1 else text


def fitted_pdf(
    part: FilePart, data: bytes, name: str, accepts: frozenset[FileKind], limits: FileLimits
) -> Fitted:
    """Send a PDF whole if the back end takes it, and else as its text and images of its pages."""
    if "pdf" not in accepts:
        why = "no PDF"
    elif part.pages > limits.pdf_pages or len(data) > limits.request_size:
        why = "no PDF as large"
    elif not limits.takes_encrypted_pdf and in_subprocess(name, pdf.is_encrypted, data):
        why = "no encrypted PDF"
    else:
        return Fitted([part], [])
    pages = in_subprocess(name, pdf.read_pages, data)
    drawn = _pages_to_draw(pages, name, why, accepts)
    side = min(limits.image_side, REDUCED_SIDE)
    size = max(min(limits.image_size, limits.request_size // (len(drawn) or 1)), MIN_IMAGE_SIZE)
    parts: list[TextPart | FilePart] = []
    for at, (text, non_text) in enumerate(pages):
        if text and non_text != "everything":
            parts.append(TextPart(text=with_page_label(at, text, len(pages))))
        if at in drawn:
            image = in_subprocess(name, pdf.page_image, data, at, side, size)
            parts.append(FilePart.from_bytes(image, part.name).replace(pages=1))
    has_text = any(isinstance(each, TextPart) for each in parts)
    only_scans = all(pages[at][1] == "everything" for at in drawn)
    kind = "scanned pages" if only_scans else "pages that show more"
    forms = " and ".join(compress(["its text", f"images of its {kind}"], [has_text, drawn]))
    losses = _text_losses(page for at, page in enumerate(pages) if at not in drawn)
    return Fitted(parts, [f"this back end takes {why}, so it got {forms}", *losses])


def _text_losses(pages: Iterable[tuple[str, NonText]]) -> list[str]:
    """Name what is lost if these pages go as their text."""
    return list(dict.fromkeys(_LOSSES[non_text] for _, non_text in pages if non_text in _LOSSES))


def _pages_to_draw(
    pages: list[tuple[str, NonText]], name: str, why: str, accepts: frozenset[FileKind]
) -> set[int]:
    """Choose the pages that go as images. Raise `UsageError` if too much would be lost."""
    scans = _pages_with(pages, "everything")
    if not (scans or any(text for text, _ in pages)):
        raise UsageError(f"Cannot send {name}: its pages are blank")
    if "image" not in accepts:
        _require_text(pages, name)
        return set()
    drawn = _pages_with(pages, "everything", *_LOSSES)
    if len(drawn) > MAX_PAGE_IMAGES:
        rest = "" if scans else advised(" ", Advice.AS_TEXT, " sends its text alone.")
        cause = (
            f"Cannot send {name}: it has {len(drawn)} pages that show more than text, and this "
            f"back end takes {why}. relay sends {MAX_PAGE_IMAGES} pages as images at most, so "
            "split it."
        )
        raise FilesTooLargeError(advised(cause, rest))
    return set(drawn)


def _require_text(pages: list[tuple[str, NonText]], name: str) -> None:
    scans, charts = _pages_with(pages, "everything"), _pages_with(pages, "chart")
    if scans:
        raise UsageError(
            f"Cannot send {name}: it has {counted(len(scans), 'page')} with no text, and "
            f"{SEES_NO_IMAGES} Otherwise run OCR on {_named(scans)}: {_NO_TEXT_CAUSE}."
        )
    if charts:
        cause = f"Cannot send {name}: a chart or a drawing is most of {_named(charts)}, and "
        raise UsageError(
            advised(f"{cause}{SEES_NO_IMAGES} ", Advice.AS_TEXT, " sends its text alone.")
        )


def _pages_with(pages: list[tuple[str, NonText]], *kinds: NonText) -> list[int]:
    return [at for at, (_, non_text) in enumerate(pages) if non_text in kinds]


def _named(indexes: list[int]) -> str:
    numbers = ", ".join(str(index + 1) for index in indexes[:_MAX_PAGES_NAMED])
    if len(indexes) > _MAX_PAGES_NAMED:
        return f"pages {numbers} and {len(indexes) - _MAX_PAGES_NAMED} more"
    return f"pages {numbers}" if len(indexes) > 1 else f"page {numbers}"


def pdf_text(data: bytes, name: object) -> tuple[str, list[str]]:
    """Return a PDF's text, and what that leaves out. Raises `UsageError`."""
    pages = in_subprocess(name, pdf.read_pages, data)
    scans = _pages_with(pages, "everything")
    if scans:
        raise UsageError(
            f"{name} has no text that can be read on {_named(scans)}: {_NO_TEXT_CAUSE}. "
            "Send the PDF itself to a model that takes images, or run OCR on it."
        )
    texts = [with_page_label(at, text, len(pages)) for at, (text, _) in enumerate(pages) if text]
    if not texts:
        raise UsageError(f"{name} has no text: its pages are blank")
    return "\n\n".join(texts), _text_losses(pages)
