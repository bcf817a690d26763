"""A file that a user gives as input: its text, or a part to attach."""

import re
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar

from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.inputs import decoded, opened, read_bytes, text_codec
from relaycli.core.media import PDF, media_type_of
from relaycli.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.plumbing.tasks import ignore

if TYPE_CHECKING:
    from relaycli.documents.conversion import Converted

_Given = TypeVar("_Given")
_Result = TypeVar("_Result")

DOCUMENT_SUFFIXES = (
    *(".pdf", ".docx", ".doc", ".odt", ".rtf", ".pptx", ".ppt", ".odp", ".epub", ".eml"),
    *(".xlsx", ".xls", ".ods", ".png", ".jpg", ".jpeg", ".webp", ".gif", ".tif", ".tiff", ".heic"),
)

_MAIL_HEAD_BYTES = 65_536
_WEB_PAGE = r"(?is)\s*+(<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype html|html|head|body)\b"
_WEB_SUFFIXES = (".html", ".htm", ".xhtml")


class InputReader(NamedTuple):
    """Reads a file, telling its kind by content. Raises a `UsageError` that names the file."""

    encoding: str | None = None
    as_text: bool = False
    """Whether a PDF or a web page gives its text."""
    on_loss: Callable[[object, str], object] = ignore
    """Gets the name of a file and what of it is left out."""

    def read_file(self, path: Path) -> str | FilePart:
        with opened(path) as file:
            content = self.read_stream(file, path)
        return content if isinstance(content, str) else content.replace(name=path.name)

    def read_stream(self, stream: BinaryIO, name: object) -> str | FilePart:
        data = read_bytes(stream, name)
        if media_type := media_type_of(data):
            from relaycli.documents.fitting import checked

            part = checked(FilePart.from_bytes(data), name)
            return self._pdf_text(data, name) if self.as_text and media_type == PDF else part
        lower_name = str(name).lower()
        if not data.strip() and lower_name.endswith(DOCUMENT_SUFFIXES):
            raise UsageError(f"{name} is empty")
        if convert := _converter_for(data):
            return self._usable(_in_subprocess(name, convert, data), name)
        if b"\0" in data:
            from relaycli.documents.kinds import unreadable_kind

            if kind := unreadable_kind(data, text_codec(self.encoding)):
                raise UsageError(f"{name} is {kind}")
        if _is_mail(data, name) and (message := self._mail_text(data, name)):
            return message
        text = decoded(data, name, self.encoding)
        if self.as_text and (lower_name.endswith(_WEB_SUFFIXES) or re.match(_WEB_PAGE, text)):
            from relaycli.documents.markup import html_text

            return self._usable(_in_subprocess(name, html_text, text), name)
        return text

    def _pdf_text(self, data: bytes, name: object) -> str:
        from relaycli.documents.pdf.sending import pdf_text

        return self._usable(pdf_text(data, name), name)

    def _mail_text(self, data: bytes, name: object) -> str | None:
        from relaycli.documents.mail import mail_text

        if not (message := _in_subprocess(name, mail_text, data)):
            return None
        (text, losses), attachments = message
        inner = InputReader(self.encoding, True, lambda own, loss: losses.append(f"{own}: {loss}"))
        for own_name, content in attachments:
            content_text: object = None
            with suppress(UsageError):
                content_text = inner.read_stream(BytesIO(content), own_name)
            if not isinstance(content_text, str):
                content_text = "(not included)"
                losses.append("attachments that have no text are only named")
            text += "\n\n" + under_name(f"Attachment: {own_name}", content_text)
        return self._usable((text, losses), name)

    def _usable(self, converted: "Converted", name: object) -> str:
        text, losses = converted
        if not text:
            has_pictures = any("pictures" in loss for loss in losses)
            cause = "has only pictures. Save it as PDF." if has_pictures else "has no text"
            raise UsageError(f"{name} {cause}")
        if len(text) > MAX_INPUT_BYTES:
            raise UsageError(f"The text of {name} is past the limit of {in_mib(MAX_INPUT_BYTES)}")
        for loss in dict.fromkeys(losses):
            self.on_loss(name, loss)
        return text


def under_name(name: str, text: str) -> str:
    """Head a file's text with its name, for a prompt that has other text too."""
    return f"--- {name} ---\n{text}"


def _converter_for(data: bytes) -> Callable[[bytes], "Converted"] | None:
    is_rtf = data.startswith(b"{\\rtf")
    if not (is_rtf or b"\0" in data):
        return None
    from relaycli.documents.kinds import is_docx, is_other_office_file
    from relaycli.documents.office import office_text
    from relaycli.documents.word.document import docx_text

    if is_docx(data):
        return docx_text
    return office_text if is_rtf or is_other_office_file(data) else None


def _is_mail(data: bytes, name: object) -> bool:
    head = re.split(rb"\r?\n\r?\n", data[:_MAIL_HEAD_BYTES], maxsplit=1)[0]
    has_headers = all(re.search(rb"(?im)^%b:" % each, head) for each in (b"from", b"mime-version"))
    # git's patches have such headers too, and are wanted as they stand.
    return str(name).lower().endswith(".eml") or (has_headers and not head.startswith(b"From "))


def _in_subprocess(name: object, function: Callable[[_Given], _Result], given: _Given) -> _Result:
    from relaycli.documents.isolation import in_subprocess  # Plain text never needs the worker.

    return in_subprocess(name, function, given)
