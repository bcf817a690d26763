"""Images and PDFs in the three formats: parts out, and parts in."""

import base64

from relaycli.core.file_part import FilePart
from relaycli.core.media import media_type_of
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.wire.members import WireError, member

# A file's own name is no part of its request, so the answer must not depend on it.
_PDF_NAME = "document.pdf"
FILE_PART_TYPES = ("image_url", "file", "input_image", "input_file", "image", "document")


def data_url(part: FilePart) -> str:
    """Return a file as a `data:` URL."""
    return f"data:{part.media_type};base64,{part.base64()}"


def chat_part(part: FilePart) -> JsonObject:
    """Encode a file for chat completions."""
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": {"filename": _PDF_NAME, "file_data": data_url(part)}}


def responses_part(part: FilePart) -> JsonObject:
    """Encode a file for the Responses API."""
    if part.kind == "image":
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": _PDF_NAME, "file_data": data_url(part)}


def messages_block(part: FilePart) -> JsonObject:
    """Encode a file for the Messages API."""
    source = {"type": "base64", "media_type": part.media_type, "data": part.base64()}
    return {"type": "image" if part.kind == "image" else "document", "source": source}


def read_file_part(part: JsonObject) -> FilePart | str:
    """Read a part of one of `FILE_PART_TYPES`. A plain document gives its text."""
    name = member(part, "filename", str) or member(part, "title", str)
    match part:
        case {"source": {"type": "text", "data": str(text)}}:
            return text
        case {"file": {"file_data": str(data)} as file}:
            return inline_file(data, member(file, "filename", str))
        case {"source": {"type": "base64", "data": str(data)}} | {"file_data": str(data)}:
            return inline_file(data, name)
        case {"image_url": {"url": str(url)} | str(url)} if url.startswith("data:"):
            return inline_file(url, name)
    raise WireError("relay fetches no URL and keeps no files. Send the file itself, in base64.")


def inline_file(encoded: str, name: str = "") -> FilePart:
    """Read base64, or a `data:` URL. Its content says what it is, whatever its label."""
    try:
        data = base64.urlsafe_b64decode(encoded.rpartition(",")[2] + "==")
    except ValueError:
        raise WireError("a file is not valid base64") from None
    if not media_type_of(data):
        raise WireError("a file must be a PNG, JPEG, WebP, GIF or PDF")
    return FilePart.from_bytes(data, name)
