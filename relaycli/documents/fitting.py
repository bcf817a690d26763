"""Putting a request's files into a form that its back end takes."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.media import FileKind, FileLimits
from relaycli.core.types import ModelInvocationRequest, TextPart
from relaycli.documents import images
from relaycli.documents.isolation import in_subprocess
from relaycli.documents.pdf import document as pdf
from relaycli.documents.pdf.page import NonText
from relaycli.plumbing.text import counted, file_size

_MAX_PAGE_IMAGES = 100
# Anthropic takes no larger image once there are more than a few, and models read none finer.
_FEW_IMAGES, _REDUCED_SIDE = 20, 2000
_MIN_IMAGE_SIZE = 50_000
_LOSSES: dict[NonText, str] = {
    "small pictures": "the PDF's pictures are left out",
    "pictures": "the PDF's pictures are left out",
    "marks": "what is drawn or highlighted on the PDF is left out",
    "everything": "pages that have no text are left out",
}
_SEES_NO_IMAGES = "this model takes no images. If it does, give its profile `accepts: [image]`."


class _Fitted(NamedTuple):
    parts: list[TextPart | FilePart]
    changes: list[str]
    """Warnings. They name no file, so that a batch can count the rows that have each."""


def checked(part: FilePart, name: object) -> FilePart:
    """Return a part with its pages counted. Raise `UsageError` if the file is unreadable."""
    check = pdf.check if part.kind == "pdf" else images.check
    return part.replace(pages=in_subprocess(name, check, part.read()))


def with_page_label(index: int, text: str, pages: int) -> str:
    """Put a page's number above its text, unless it is the only page."""
    return f"[Page {index + 1}]\n{text}" if pages > 1 else text


def fitted_request(
    request: ModelInvocationRequest, accepts: Collection[FileKind], limits: FileLimits
) -> tuple[ModelInvocationRequest, list[str]]:
    """Return the request to send, and a warning for each change. Raises `UsageError`."""
    files = request.files
    # The files share the request, and only images and scans can be made to fit their share.
    limits = limits._replace(image_size=min(limits.image_size, limits.request_size // len(files)))
    if sum(part.pages or 1 for part in files) > _FEW_IMAGES:
        limits = limits._replace(image_side=min(limits.image_side, _REDUCED_SIDE))
    fitted: dict[FilePart, _Fitted] = {}
    pages_left = limits.pdf_pages  # That limit is for the whole request too.
    for part, times in Counter(files).items():
        own = limits._replace(pdf_pages=pages_left // times) if part.kind == "pdf" else limits
        fitted[part] = _fitted(part, frozenset(accepts), own)
        pages_left -= times * sum(
            each.pages
            for each in fitted[part].parts
            if isinstance(each, FilePart) and each.kind == "pdf"
        )
    request = request.replace(
        messages=[each.with_files(lambda part: fitted[part].parts) for each in request.messages]
    )
    if (size := sum(part.size for part in request.files)) > limits.request_size:
        raise UsageError(
            f"The files come to {file_size(size)}, and this back end takes "
            f"{file_size(limits.request_size)} in a request. Send fewer at a time."
        )
    changes = dict.fromkeys(change for each in fitted.values() for change in each.changes)
    return request, [f"FILE_CONVERTED: {change}" for change in changes]


@lru_cache(maxsize=2)  # Each step of a conversation sends its files again.
def _fitted(part: FilePart, accepts: frozenset[FileKind], limits: FileLimits) -> _Fitted:
    name = part.name or f"the {part.label}"
    data = part.read()
    part = part.replace(size=len(data)) if part.pages else checked(part, name)
    if part.kind == "pdf":
        return _fitted_pdf(part, data, name, accepts, limits)
    if "image" not in accepts:
        raise UsageError(f"Cannot send {name}: {_SEES_NO_IMAGES}")
    if part.pages > _MAX_PAGE_IMAGES:
        raise UsageError(f"Cannot send {name}: it has over {_MAX_PAGE_IMAGES} pages, so split it.")
    size = max(min(limits.image_size, limits.request_size // part.pages), _MIN_IMAGE_SIZE)
    fitted = _Fitted([], [])
    for page in range(part.pages):
        image, losses = in_subprocess(
            name, images.fitted, data, page, limits.image_side, size, limits.takes_gif
        )
        fitted.parts.append(FilePart.from_bytes(image, part.name) if image else part)
        fitted.changes.extend(losses)
    return fitted


def _fitted_pdf(
    part: FilePart, data: bytes, name: str, accepts: frozenset[FileKind], limits: FileLimits
) -> _Fitted:
    if "pdf" not in accepts:
        why = "no PDF"
    elif part.pages > limits.pdf_pages or len(data) > limits.request_size:
        why = "no PDF as large"
    elif not limits.takes_encrypted_pdf and in_subprocess(name, pdf.is_encrypted, data):
        why = "no encrypted PDF"
    else:
        return _Fitted([part], [])
    pages = in_subprocess(name, pdf.read_pages, data)
    drawn = _pages_to_draw(pages, name, why, accepts)
    side = min(limits.image_side, _REDUCED_SIDE)
    size = max(min(limits.image_size, limits.request_size // (len(drawn) or 1)), _MIN_IMAGE_SIZE)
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
    return _Fitted(parts, [f"this back end takes {why}, so it got {forms}", *losses])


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
    return {*scans, *others[: _MAX_PAGE_IMAGES - len(scans)]} if "image" in accepts else set()


def _require_sendable(
    scans: int, name: str, why: str, accepts: frozenset[FileKind], *, has_text: bool
) -> None:
    if not (scans or has_text):
        raise UsageError(f"Cannot send {name}: its pages are blank")
    start = f"Cannot send {name}: it has {counted(scans, 'page')} with no text, and"
    if scans and "image" not in accepts:
        rest = advised(" ", Advice.AS_TEXT, " sends the other pages.") if has_text else ""
        raise UsageError(advised(f"{start} {_SEES_NO_IMAGES}", rest))
    if scans > _MAX_PAGE_IMAGES:
        raise UsageError(
            f"{start} this back end takes {why}. relay sends {_MAX_PAGE_IMAGES} pages as images "
            "at most, so split it."
        )
