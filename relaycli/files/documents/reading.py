"""A file that a user gives as input: its text, or a part to attach."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar, TypeVarTuple

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.file_part import REFERENCE, FilePart
from relaycli.core.inputs import decoded, opened, read_bytes, text_codec
from relaycli.core.media import PDF, media_type_of
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.core.plumbing.tasks import ignore
from relaycli.files.documents.illustrated import IllustratedText

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

DOCUMENT_SUFFIXES = (
    *(".pdf", ".docx", ".doc", ".odt", ".rtf", ".pptx", ".ppt", ".odp", ".epub", ".eml"),
    *(".xlsx", ".xls", ".ods", ".png", ".jpg", ".jpeg", ".webp", ".gif", ".tif", ".tiff", ".heic"),
)

_MAIL_HEAD_BYTES = 65_536
_SET_BY_MAIL_PROGRAMS = rb"(?im)^(mime-version|received|message-id|return-path):"
_MAX_FORWARDS = 30
_ONLY_NAMED = "attachments that relay cannot read, such as archives and audio, are only named"
_WEB_PAGE = r"(?is)\s*+(<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype html|html|head|body)\b"
_WEB_SUFFIXES = (".html", ".htm", ".xhtml")


class _Content(NamedTuple):
    """A converted document."""

    text: str
    losses: list[str]
    pictures: list[tuple[bytes, int]]
    """Each with the number of characters that would count for as much of the document."""
    pdfs: tuple[FilePart, ...] = ()


class InputReader(NamedTuple):
    """Reads a file, telling its kind by content. Raises a `UsageError` that names the file.

    The text of a document that has pictures is an `IllustratedText`.
    """

    encoding: str | None = None
    as_text: bool = False
    """Whether a PDF or a web page gives its text, and another document gives no pictures."""
    on_loss: Callable[[object, str], object] = ignore
    """Gets the name of a file and what of it is left out."""

    def read_file(self, path: Path) -> str | FilePart:
        with opened(path) as file:
            content = self.read_stream(file, path)
        return content if isinstance(content, str) else content.replace(name=path.name)

    def read_stream(self, stream: BinaryIO, name: object) -> str | FilePart:
        data = read_bytes(stream, name)
        if media_type := media_type_of(data):
            from relaycli.files.documents.fitting import checked

            part = checked(FilePart.from_bytes(data), name)
            if self.as_text and media_type == PDF:
                return self._usable(_pdf_text(data, name), name)
            return part
        if not data.strip() and str(name).lower().endswith(DOCUMENT_SUFFIXES):
            raise UsageError(f"{name} is empty")
        content = self._document(data, name) or self._text(data, name, converts_pages=self.as_text)
        return content if isinstance(content, str) else self._usable(content, name)

    def _document(self, data: bytes, name: object) -> _Content | None:
        """Convert an office file or a message. Return `None` for anything else."""
        if _is_office_file(data):
            from relaycli.files.documents.office import office_text

            return _Content(*_in_subprocess(name, office_text, data, not self.as_text))
        if _is_mail(data, name) and not self._unreadable_kind(data):
            return self._mail(data, name)
        return None

    def _text(self, data: bytes, name: object, *, converts_pages: bool) -> str | _Content:
        if kind := self._unreadable_kind(data):
            raise UsageError(f"{name} is {kind}")
        text = decoded(data, name, self.encoding)
        if converts_pages and (
            str(name).lower().endswith(_WEB_SUFFIXES) or re.match(_WEB_PAGE, text)
        ):
            from relaycli.files.documents.markup import web_page_text

            return _Content(*_in_subprocess(name, web_page_text, text))
        return text

    def _unreadable_kind(self, data: bytes) -> str | None:
        if b"\0" not in data:
            return None
        from relaycli.files.documents.kinds import unreadable_kind

        return unreadable_kind(data, text_codec(self.encoding))

    def _mail(self, data: bytes, name: object, depth: int = 0) -> _Content:
        from relaycli.files.documents.mail import mail_text, messages_in

        if depth > _MAX_FORWARDS:
            raise UsageError(f"{name} has over {_MAX_FORWARDS} messages, one inside the other")
        if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            data = decoded(data, name, self.encoding).encode()
        contents = []
        for message in messages_in(data):
            body, attachments = _in_subprocess(
                name, mail_text, message, text_codec(self.encoding), not self.as_text
            )
            contents.append(_Content(*body))
            for own_name, kind, content in attachments:
                own = self._attachment(content, kind, f"{name}: {own_name}", depth)
                text = under_name(f"Attachment: {own_name}", own.text or "(not included)")
                contents.append(own._replace(text=text))
        return _Content(
            "\n\n".join(each.text for each in contents if each.text),
            [loss for each in contents for loss in each.losses],
            [picture for each in contents for picture in each.pictures],
            tuple(pdf for each in contents for pdf in each.pdfs),
        )

    def _attachment(self, data: bytes, kind: str, name: str, depth: int) -> _Content:
        """Read an attachment. One that has nothing to give has no text."""
        from relaycli.files.documents.mail import picture_text

        if not data or kind.endswith("-signature"):
            return _Content("", [], [])
        media_type = media_type_of(data)
        if kind == "message/rfc822" or (_is_mail(data, name) and not media_type):
            return self._mail(data, name, depth + 1)
        try:
            if media_type == PDF:
                return self._attached_pdf(data, name)
            if media_type or kind.startswith("image/"):
                return _Content(*_in_subprocess(name, picture_text, data, not self.as_text))
            if document := self._document(data, name):
                return document
        except UsageError as error:
            if not self.as_text:
                cure = " sends the rest of the message."
                raise UsageError(
                    advised(error.message.rstrip("."), ". ", Advice.AS_TEXT, cure)
                ) from None
            return _Content("", [_ONLY_NAMED], [])
        try:
            content = self._text(data, name, converts_pages=True)
        except UsageError:
            return _Content("", [_ONLY_NAMED], [])
        return _Content(content, [], []) if isinstance(content, str) else content

    def _attached_pdf(self, data: bytes, name: str) -> _Content:
        """Give a PDF's text, or the PDF itself if it shows more than that."""
        from relaycli.files.documents.fitting import checked
        from relaycli.files.documents.pdf.document import read_pages

        part = checked(FilePart.from_bytes(data, name), name)
        if self.as_text:
            return _pdf_text(data, name)
        pages = _in_subprocess(name, read_pages, data)
        if any(non_text not in ("nothing", "small pictures") for _, non_text in pages):
            return _Content(part.reference, [], [], (part.replace(in_document="needed"),))
        if not any(text for text, _ in pages):
            return _Content("", [], [])
        return _pdf_text(data, name)._replace(losses=[])

    def _usable(self, content: _Content, name: object) -> str:
        text, losses, pictures, pdfs = content
        if not text:
            has_pictures = any("pictures" in loss for loss in losses)
            raise UsageError(f"{name} has no text{', only pictures' if has_pictures else ''}")
        if len(text) > MAX_INPUT_BYTES:
            raise UsageError(f"The text of {name} is past the limit of {in_mib(MAX_INPUT_BYTES)}")
        for loss in dict.fromkeys(losses):
            self.on_loss(name, loss)
        if not (pictures or pdfs):
            return text
        weights = dict(pictures)
        are_most = sum(weights.values()) > len(REFERENCE.sub("", text))
        role = "needed" if are_most else "optional"
        parts = (FilePart.from_bytes(data, Path(str(name)).name) for data in weights)
        return IllustratedText.of(
            text, [*(part.replace(in_document=role) for part in parts), *pdfs]
        )


def under_name(name: str, text: str) -> str:
    """Head a file's text with its name, for a prompt that has other text too."""
    return f"--- {name} ---\n{text}"


def _pdf_text(data: bytes, name: object) -> _Content:
    from relaycli.files.documents.pdf.sending import pdf_text

    text, losses = pdf_text(data, name)
    return _Content(text, losses, [])


def _is_office_file(data: bytes) -> bool:
    if data.startswith(b"{\\rtf"):
        return True
    if b"\0" not in data:
        return False
    from relaycli.files.documents.kinds import is_docx, is_other_office_file

    return is_docx(data) or is_other_office_file(data)


def _is_mail(data: bytes, name: object) -> bool:
    if str(name).lower().endswith(".eml"):
        return True
    # git's patches have a message's headers, and are wanted as they stand.
    if re.match(rb"From [\da-f]{40}", data) or (
        data.startswith(b"From ") and re.search(rb"\ndiff -{2}git ", data)
    ):
        return False
    head = re.split(rb"\r?\n\r?\n", data[:_MAIL_HEAD_BYTES], maxsplit=1)[0]
    starts_with_header = re.match(rb"(\xef\xbb\xbf)?(From .*\n)?[\w-]+:", head)
    has_sender = re.search(rb"(?im)^(\xef\xbb\xbf)?from:", head)
    return bool(starts_with_header and has_sender and re.search(_SET_BY_MAIL_PROGRAMS, head))


def _in_subprocess(
    name: object, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> _Result:
    from relaycli.files.documents.isolation import (
        in_subprocess,  # Plain text never needs the worker.
    )

    return in_subprocess(name, function, *arguments)
