"""E-mail messages (.eml). This runs in the documents' subprocess."""

import re
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import EmailMessage
from urllib.parse import unquote

from relaycli.files.documents.conversion import Converted, UnreadableError
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.markup import html_text, parse_html
from relaycli.files.documents.pictures import Size

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
# What mail programs mean by these labels, where Python means less or knows none.
_CHARSET_ALIASES = {
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "windows-874": "cp874",
    "gb2312": "gb18030",
    "us-ascii": "",
}
_FORWARDED = ("message/rfc822", "message/global", "message/news")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_MAILBOX_SEPARATOR = re.compile(rb"(?m)^From \S+ [^\n]*\d{4}[^\n]*\n(?=[\w-]+:)")

Attachment = tuple[str, str, bytes]
"""A name, a media type and the content."""


def messages_in(data: bytes) -> list[bytes]:
    """Split a mailbox into its messages."""
    if not data.startswith(b"From "):
        return [data]
    return list(filter(None, _MAILBOX_SEPARATOR.split(data)))


def mail_text(
    data: bytes, encoding: str, with_pictures: bool
) -> tuple[Converted, list[Attachment]]:
    """Return a message's main headers and body, and its attachments.

    `encoding` is tried on text that is not UTF-8 and names no charset that is known.
    """
    message = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
    return _Reader(encoding, Insertions(with_pictures=with_pictures)).read(message)


def picture_text(data: bytes, with_pictures: bool) -> Converted:
    """Convert an attached image, which gives no text if it is decorative."""
    insertions = Insertions(with_pictures=with_pictures)
    return insertions.finish(insertions.picture(data))


class _Reader:
    def __init__(self, encoding: str, insertions: Insertions) -> None:
        self._encoding, self._insertions = encoding, insertions
        self._by_address: dict[str, EmailMessage] = {}
        self._placed: set[int] = set()

    def read(self, message: EmailMessage) -> tuple[Converted, list[Attachment]]:
        if message.get_content_type() in _ENCRYPTED:
            raise UnreadableError("it is encrypted or wrapped in S/MIME. Save its text, or a PDF.")
        parts = self._shown_parts(message)
        for part in message.walk():
            if name := part.get("Content-ID"):
                self._by_address["cid:" + str(name).strip().strip("<>")] = part
            if location := part.get("Content-Location"):
                self._by_address[str(location)] = part
        texts = [self._head(message), *map(self._body_text, filter(_is_body, parts))]
        pages = [self._text_of(part) for part in parts if part.get_content_subtype() == "html"]
        attachments = []
        for part in parts:
            if not _is_body(part) and id(part) not in self._placed:
                attachments.append(self._attachment(part, pages))
        return self._insertions.finish("\n\n".join(filter(None, texts))), attachments

    def _head(self, message: EmailMessage) -> str:
        raw = {name.lower(): value for name, value in reversed(list(message.raw_items()))}
        lines = []
        for name in _HEADERS:
            given = raw.get(name.lower(), "").encode(errors="surrogateescape")
            charset = "" if _is_utf8(given) else message.get_content_charset("")
            value = re.sub(r"[\r\n]", "", self._decoded(given, charset))
            with suppress(Exception):  # Python's parser raises many things for a malformed one.
                value = str(policy.default.header_factory(name, value))
            if value:
                lines.append(f"{name}: {value}")
        return "\n".join(lines)

    def _shown_parts(self, part: EmailMessage) -> list[EmailMessage]:
        if part.get_content_maintype() != "multipart" or not part.is_multipart():
            return [part]
        inner = [each for each in part.iter_parts() if isinstance(each, EmailMessage)]
        if part.get_content_subtype() == "alternative":
            # The last is the richest, which a mail program shows. An invitation goes beside it.
            texts = [each for each in inner if each.get_content_subtype() != "calendar"]
            with_text = [
                each for each in texts if any(map(self._has_words, self._shown_parts(each)))
            ]
            chosen = (with_text or texts)[-1:]
            # A richer one that has no words may still hold pictures.
            richer = [
                leaf
                for each in texts[-1:]
                if each not in chosen
                for leaf in self._shown_parts(each)
            ]
            pictures = [each for each in richer if each.get_content_maintype() == "image"]
            inner = [*chosen, *pictures, *(each for each in inner if each not in texts)]
        return [leaf for each in inner for leaf in self._shown_parts(each)]

    def _has_words(self, part: EmailMessage) -> bool:
        if part.get_content_maintype() != "text":
            return False
        text = self._text_of(part)
        if part.get_content_subtype() == "html":
            text = html_text(parse_html(text), Insertions(with_pictures=False), lambda *_: "")
        return bool(text.strip())

    def _body_text(self, part: EmailMessage) -> str:
        if part.get_content_maintype() == "message":
            return self._report(part)
        if part.get_content_subtype() != "html":
            return self._text_of(part).replace("\r\n", "\n").strip()
        soup = parse_html(self._text_of(part))
        for title in soup("title"):  # A mail program has nowhere to show it.
            title.decompose()
        return html_text(soup, self._insertions, self._picture_at)

    def _report(self, part: EmailMessage) -> str:
        """Write a delivery status, a read receipt or the like, whose content is header fields."""
        blocks = []
        for block in list(part.walk())[1:]:
            fields = "\n".join(f"{name}: {value}" for name, value in block.raw_items())
            blocks += [
                self._decoded(fields.encode(errors="surrogateescape"), ""),
                self._text_of(block),
            ]
        return "\n\n".join(filter(None, map(str.strip, blocks))).replace("\r\n", "\n")

    def _picture_at(self, address: str, size: Size | None) -> str | None:
        part = self._by_address.get(address, self._by_address.get(unquote(address)))
        if part is None:
            return None
        mark = self._insertions.picture(_content_of(part), size)
        if mark:
            self._placed.add(id(part))
        return mark

    def _attachment(self, part: EmailMessage, pages: list[str]) -> Attachment:
        kind = part.get_content_type()
        if kind in _FORWARDED:
            unfolded = policy.default.clone(refold_source="none")
            content = b"".join(each.as_bytes(policy=unfolded) for each in list(part.walk())[1:2])
            return part.get_filename() or "message.eml", "message/rfc822", content
        content = _content_of(part)
        is_binary = b"\0" in content and not part.get_content_charset()
        if part.get_content_maintype() == "text" and not is_binary:
            content = self._text_of(part).encode()
        # The body has this picture, and it is hidden or decorative there.
        name = str(part.get("Content-ID", "")).strip().strip("<>")
        if (
            name
            and part.get_content_maintype() == "image"
            and any(f"cid:{name}" in page for page in pages)
        ):
            content = b""
        return part.get_filename() or kind, kind, content

    def _text_of(self, part: EmailMessage) -> str:
        return self._decoded(_content_of(part), part.get_content_charset(""))

    def _decoded(self, content: bytes, charset: str) -> str:
        with suppress(LookupError, ValueError):
            if codec := _CHARSET_ALIASES.get(charset, charset):
                return content.decode(codec, "replace")
        for codec in ("utf-8", self._encoding):
            with suppress(UnicodeError):
                return content.decode(codec)
        return content.decode("cp1252", "replace")  # What mail programs fall back on.


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _is_body(part: EmailMessage) -> bool:
    if part.get_content_maintype() == "message":
        return part.get_content_type() not in _FORWARDED
    # A multipart whose boundary is missing holds plain text.
    return part.get_content_maintype() in ("text", "multipart") and not part.is_attachment()


def _content_of(part: EmailMessage) -> bytes:
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""
