"""Putting a request's files into a form that its back end takes."""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import FilesTooLargeError, UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.media import FileKind, FileLimits
from relaycli.core.plumbing.text import file_size
from relaycli.core.types import ModelInvocationRequest, TextPart
from relaycli.files.documents import images
from relaycli.files.documents.fitted import (
    MAX_PAGE_IMAGES,
    MIN_IMAGE_SIZE,
    REDUCED_SIDE,
    SEES_NO_IMAGES,
    Fitted,
)
from relaycli.files.documents.isolation import in_subprocess
from relaycli.files.documents.pdf import document as pdf
from relaycli.files.documents.pdf.sending import fitted_pdf

# Anthropic takes no large image once there are more than a few.
_FEW_IMAGES = 20
_PICTURES_LEFT_OUT = "this model takes no images, so a document's pictures were left out"


def checked(part: FilePart, name: object) -> FilePart:
    """Return a part with its pages counted. Raise `UsageError` if the file is unreadable."""
    check = pdf.check if part.kind == "pdf" else images.check
    return part.replace(pages=in_subprocess(name, check, part.read()))


def fitted_request(
    request: ModelInvocationRequest, accepts: Collection[FileKind], limits: FileLimits
) -> tuple[ModelInvocationRequest, list[str]]:
    """Return the request to send, and a warning for each change. Raises `UsageError`."""
    request, changes = _with_pictures_labelled(request, accepts)
    files = request.files
    if not files:
        return request, [f"FILE_CONVERTED: {change}" for change in changes]
    # The files share the request, and only images and scans can be made to fit their share.
    limits = limits._replace(image_size=min(limits.image_size, limits.request_size // len(files)))
    if sum(part.pages or 1 for part in files) > _FEW_IMAGES:
        limits = limits._replace(image_side=min(limits.image_side, REDUCED_SIDE))
    fitted: dict[FilePart, Fitted] = {}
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
    size = sum(part.size for part in request.files)
    if size > limits.request_size:
        raise FilesTooLargeError(
            f"The files come to {file_size(size)}, and this back end takes "
            f"{file_size(limits.request_size)} in a request. Send fewer at a time."
        )
    changes += (change for each in fitted.values() for change in each.changes)
    return request, [f"FILE_CONVERTED: {change}" for change in dict.fromkeys(changes)]


def _with_pictures_labelled(
    request: ModelInvocationRequest, accepts: Collection[FileKind]
) -> tuple[ModelInvocationRequest, list[str]]:
    """Put its label before each file of a document, and leave out pictures that cannot be seen."""
    pictures = [part for part in request.files if part.is_picture]
    leaves_out = "image" not in accepts
    needed = [part for part in pictures if part.in_document == "needed"]
    if leaves_out and needed:
        raise _refusal(needed[0], f"it is mostly pictures, and {SEES_NO_IMAGES}")
    if len(pictures) > MAX_PAGE_IMAGES and not leaves_out:
        cause = f"it has {len(pictures)} pictures, and a request takes {MAX_PAGE_IMAGES}."
        raise _refusal(pictures[-1], f"{cause} Have it split into smaller parts.")

    def labelled(part: FilePart) -> list[TextPart | FilePart]:
        if part.is_picture and leaves_out:
            return []
        return [TextPart(text=part.reference), part] if part.in_document else [part]

    request = request.replace(messages=[each.with_files(labelled) for each in request.messages])
    return request, [_PICTURES_LEFT_OUT] if pictures and leaves_out else []


def _refusal(picture: FilePart, cause: str) -> UsageError:
    start = f"Cannot send {picture.name or 'a document'}: {cause} "
    return UsageError(advised(start, Advice.AS_TEXT, " sends its text alone."))


@lru_cache(maxsize=2)  # Each step of a conversation sends its files again.
def _fitted(part: FilePart, accepts: frozenset[FileKind], limits: FileLimits) -> Fitted:
    name = part.name or f"the {part.label}"
    data = part.read()
    part = part.replace(size=len(data)) if part.pages else checked(part, name)
    if part.kind == "pdf":
        return fitted_pdf(part, data, name, accepts, limits)
    if "image" not in accepts:
        raise UsageError(f"Cannot send {name}: {SEES_NO_IMAGES}")
    if part.pages > MAX_PAGE_IMAGES:
        raise FilesTooLargeError(
            f"Cannot send {name}: it has over {MAX_PAGE_IMAGES} pages, so split it."
        )
    size = max(min(limits.image_size, limits.request_size // part.pages), MIN_IMAGE_SIZE)
    fitted = Fitted([], [])
    for page in range(part.pages):
        image, losses = in_subprocess(
            name, images.fitted, data, page, limits.image_side, size, limits.takes_gif
        )
        fitted.parts.append(FilePart.from_bytes(image, part.name) if image else part)
        fitted.changes.extend(losses)
    return fitted
