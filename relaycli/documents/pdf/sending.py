"""Choosing what is sent for a PDF: the file, its text, or images of its pages."""

from collections.abc import Iterable
from itertools import compress

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.media import FileKind, FileLimits
from relaycli.core.types import TextPart
from relaycli.documents.fitted import (
    MAX_PAGE_IMAGES,
    MIN_IMAGE_SIZE,
    REDUCED_SIDE,
    SEES_NO_IMAGES,
    Fitted,
)
from relaycli.documents.isolation import in_subprocess
from relaycli.documents.pdf import document as pdf
from relaycli.documents.pdf.page import NonText
from relaycli.plumbing.text import counted

_LOSSES: dict[NonText, str] = {
    "small pictures": "the PDF's pictures are left out",
    "pictures": "the PDF's pictures are left out",
    "marks": "what is drawn or highlighted on the PDF is left out",
    "everything": "pages that have no text are left out",
}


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
    losses = text_losses(page for at, page in enumerate(pages) if at not in drawn)
    return Fitted(parts, [f"this back end takes {why}, so it got {forms}", *losses])


def text_losses(pages: Iterable[tuple[str, NonText]]) -> list[str]:
    """Name what is lost if these pages go as their text."""
    return list(dict.fromkeys(_LOSSES[non_text] for _, non_text in pages if non_text != "nothing"))


def _pages_to_draw(
    pages: list[tuple[str, NonText]], name: str, why: str, accepts: frozenset[FileKind]
) -> set[int]:
    """Choose the pages that go as images: all scans, and others that show more if there is room."""
    scans = [at for at, (_, non_text) in enumerate(pages) if non_text == "everything"]
    has_text = any(text and non_text != "everything" for text, non_text in pages)
    _require_sendable(len(scans), name, why, accepts, has_text=has_text)
    others = [at for at, (_, non_text) in enumerate(pages) if non_text in ("marks", "pictures")]
    return {*scans, *others[: MAX_PAGE_IMAGES - len(scans)]} if "image" in accepts else set()


def _require_sendable(
    scans: int, name: str, why: str, accepts: frozenset[FileKind], *, has_text: bool
) -> None:
    if not (scans or has_text):
        raise UsageError(f"Cannot send {name}: its pages are blank")
    start = f"Cannot send {name}: it has {counted(scans, 'page')} with no text, and"
    if scans and "image" not in accepts:
        rest = advised(" ", Advice.AS_TEXT, " sends the other pages.") if has_text else ""
        raise UsageError(advised(f"{start} {SEES_NO_IMAGES}", rest))
    if scans > MAX_PAGE_IMAGES:
        raise UsageError(
            f"{start} this back end takes {why}. relay sends {MAX_PAGE_IMAGES} pages as images "
            "at most, so split it."
        )


def pdf_text(data: bytes, name: object) -> tuple[str, list[str]]:
    """Return a PDF's text, and what that leaves out. Raises `UsageError`."""
    pages = in_subprocess(name, pdf.read_pages, data)
    kept = [(at, text) for at, (text, non_text) in enumerate(pages) if non_text != "everything"]
    if not any(text for _, text in kept):
        raise UsageError(f"{name} has no text, as a scan has none. Send the PDF itself.")
    text = "\n\n".join(with_page_label(at, text, len(pages)) for at, text in kept if text)
    return text, text_losses(pages)
