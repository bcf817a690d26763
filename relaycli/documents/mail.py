"""E-mail messages (.eml). This runs in the documents' subprocess."""

from email import message_from_bytes, policy
from email.message import EmailMessage

from relaycli.documents.conversion import Converted
from relaycli.documents.markup import html_text

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
# What mail programs mean by these labels, where Python means less or knows none.
_CHARSET_ALIASES = {
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "windows-874": "cp874",
    "gb2312": "gb18030",
}

Attachment = tuple[str, bytes]


def mail_text(data: bytes) -> tuple[Converted, list[Attachment]] | None:
    """Return a message's headers and body, and its attachments by name.

    Return `None` if nothing in it is encoded, so that it can be read as it stands.
    """
    message = message_from_bytes(data, policy=policy.default)
    if not any(map(_is_encoded, message.walk())):
        return None
    head = "\n".join(f"{name}: {message[name]}" for name in _HEADERS if message[name])
    texts, losses, attachments = [head], list[str](), list[Attachment]()
    for part in _shown_parts(message):
        if part.get_content_maintype() == "message":
            attachments.append((part.get_filename() or "message.eml", _forwarded(part)))
        elif part.get_content_maintype() != "text" or part.is_attachment():
            attachments.append((part.get_filename() or part.get_content_type(), _file_of(part)))
        elif part.get_content_subtype() == "html":
            text, lost = html_text(_text_of(part))
            texts.append(text)
            losses += lost
        else:
            texts.append(_text_of(part).replace("\r\n", "\n").strip())
    return ("\n\n".join(filter(None, texts)), losses), attachments


def _shown_parts(part: EmailMessage) -> list[EmailMessage]:
    if part.get_content_maintype() != "multipart":
        return [part]
    inner = [each for each in part.iter_parts() if isinstance(each, EmailMessage)]
    if part.get_content_subtype() == "alternative":
        # The last is the richest, and is what a mail program shows. An invitation goes beside it.
        texts = [each for each in inner if each.get_content_subtype() != "calendar"]
        with_text = [each for each in texts if any(map(_has_words, _shown_parts(each)))]
        inner = [*(with_text or texts)[-1:], *(each for each in inner if each not in texts)]
    return [leaf for each in inner for leaf in _shown_parts(each)]


def _forwarded(part: EmailMessage) -> bytes:
    return b"\n".join(each.as_bytes() for each in list(part.walk())[1:2])


def _is_encoded(part: EmailMessage) -> bool:
    if any("=?" in value for name, value in part.raw_items() if name.title() in _HEADERS):
        return True
    if part.is_multipart():
        return False
    content, encoding = _content_of(part), str(part["Content-Transfer-Encoding"]).lower()
    if encoding in ("base64", "quoted-printable"):
        return content != str(part.get_payload()).encode(errors="replace")
    return not content.isascii() and part.get_content_charset("utf-8") != "utf-8"


def _content_of(part: EmailMessage) -> bytes:
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _file_of(part: EmailMessage) -> bytes:
    return _text_of(part).encode() if part.get_content_charset() else _content_of(part)


def _has_words(part: EmailMessage) -> bool:
    if part.get_content_maintype() != "text":
        return False
    text = _text_of(part)
    return bool(html_text(text)[0] if part.get_content_subtype() == "html" else text.strip())


def _text_of(part: EmailMessage) -> str:
    charset = part.get_content_charset("utf-8")
    return _content_of(part).decode(_CHARSET_ALIASES.get(charset, charset), "replace")
