"""The kinds of file that a model is sent, how each is known, and what back ends take of them."""

import re
from typing import Literal, NamedTuple

from relaycli.core.plumbing.limits import MIB

MediaType = Literal[
    "image/png",
    "image/jpeg",
    "image/webp",
    "image/gif",
    "image/tiff",
    "image/heic",
    "application/pdf",
]
FileKind = Literal["image", "pdf"]

PDF: MediaType = "application/pdf"
MEDIA_NAMES: dict[MediaType, str] = {
    "image/png": "PNG",
    "image/jpeg": "JPEG",
    "image/webp": "WebP",
    "image/gif": "GIF",
    "image/tiff": "TIFF",
    "image/heic": "HEIC",
    PDF: "PDF",
}

# Each asks for more than a text would have that merely starts with the format's name.
_SIGNATURES: dict[MediaType, bytes] = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
    "image/gif": rb"GIF8[79]a.*\x00",
    "image/tiff": rb"II[*+]\0|MM\0[*+]",
    "image/heic": rb"\0...ftyp(hei|hev|m[is]f1(?!.{0,24}avif))",
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-\d\.\d *[\r\n%]",
}
_HEAD_BYTES = 1024


class FileLimits(NamedTuple):
    """What a back end can take. Sizes are in bytes, before base64 adds its third."""

    image_side: int = 8000
    image_size: int = 15 * MIB
    pdf_pages: int = 1000
    request_size: int = 35 * MIB
    takes_gif: bool = True
    takes_encrypted_pdf: bool = True
    """One that opens with no password, but has its permissions locked."""


def media_type_of(data: bytes) -> MediaType | None:
    """Tell an image or a PDF by its content."""
    head = data[:_HEAD_BYTES]
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return media_type
    # Readers allow junk before a PDF, and servers that make invoices do print some.
    is_pdf = b"%PDF-" in head and re.search(rb"startxref\s+\d+\s+%%EOF\s*$", data[-_HEAD_BYTES:])
    return PDF if is_pdf else None
