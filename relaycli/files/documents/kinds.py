"""Telling binary files apart by their content, so that none is taken for text."""

import io
import re
import zipfile
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE
from contextlib import suppress

_AS_IMAGE = "Save it as PNG or JPEG."
_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OFFICE_STREAMS = ("WordDocument", "PowerPoint Document", "Workbook", "Book\0")
_OFFICE_MEMBER = r"(?i)(xl|ppt)[/\\]|workbook\.xml$|content\.xml$|META-INF/container\.xml$"
_SIGNATURES = {
    rb"....ftypavi": f"an AVIF image. {_AS_IMAGE}",
    rb"BM....\0\0\0\0": f"a BMP image. {_AS_IMAGE}",
    rb"\0...ftyp|RIFF....(WAVE|AVI )|ID3[\2-\4]|OggS\0|fLaC\0": "audio or video",
    rb"PAR1\x15": "a table. Give it by itself as the rows, or save it as CSV.",
    rb"\x1f\x8b\x08|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ": "an archive. Unpack it.",
    _OFFICE_CONTAINER: "an Outlook message or an old Office file. Save it as .eml or PDF.",
}


def is_docx(data: bytes) -> bool:
    """Whether this is a Word document, whatever its name."""
    return any(name.startswith("word/document") for name in _members(data))


def is_other_office_file(data: bytes) -> bool:
    """Whether this is a presentation, a workbook, OpenDocument, EPUB or old Word."""
    if data.startswith(_OFFICE_CONTAINER):
        is_message = "__substg1.0_".encode("utf-16-le") in data
        return not is_message and any(s.encode("utf-16-le") in data for s in _OFFICE_STREAMS)
    return any(re.match(_OFFICE_MEMBER, name) for name in _members(data))


def unreadable_kind(data: bytes, codec: str) -> str | None:
    """Say what a file with a NUL in it is, and what to do with it, unless it may be text."""
    if data.startswith(b"PK\3\4"):
        damaged = "a .docx or another zip file that is damaged or cut short"
        return "an archive. Unpack it." if _members(data) else damaged
    if data.startswith(_OFFICE_CONTAINER) and "EncryptedPackage".encode("utf-16-le") in data:
        return "an encrypted Office file. Save a copy with no password."
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return kind
    if b"\0" in "a".encode(codec) or data.startswith((BOM_UTF16_LE, BOM_UTF16_BE, BOM_UTF32_BE)):
        return None  # UTF-16 or UTF-32.
    with suppress(UnicodeError):
        data.decode()
        return None
    return "a binary file of an unknown kind. relay reads text, images, PDF and office files."


def _members(data: bytes) -> list[str]:
    if data.startswith(b"PK\3\4"):
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
            return zipfile.ZipFile(io.BytesIO(data)).namelist()
    return []
