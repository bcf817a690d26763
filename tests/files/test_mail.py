"""A message is sent as a mail program shows it."""

from email.message import EmailMessage
from pathlib import Path

import pytest

from relaycli import UsageError
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader
from tests.support.conversions import read
from tests.support.documents import picture, sent_files, write_image, write_pdf


def message_with(*attachments):
    message = EmailMessage()
    message["From"], message["Subject"] = "a@example.org", "Größe"
    message.set_content("Bitte zahlen: 9 €")
    for name, kind, content in attachments:
        message.add_attachment(content, *kind.split("/"), filename=name)
    Path("a.eml").write_bytes(bytes(message))
    return message


@pytest.mark.parametrize("name", ["a.eml", "1700000000.host"])
def test_a_plain_message_loses_its_routing_and_its_preheader(name):
    Path(name).write_text(
        "Received: by relay.example.org\nFrom: a@example.org\nContent-Type: text/html\n\n"
        '<title>News</title><p style="display:none">Open me</p><p>Grüße</p>'
    )
    assert InputReader().read_file(Path(name)) == "From: a@example.org\n\nGrüße"


def test_a_git_patch_stays_as_it_is():
    text = (
        f"From {'a' * 40} Mon Sep 17 00:00:00 2001\nFrom: a@example.org\nMIME-Version: 1.0\n\n+x\n"
    )
    Path("a.patch").write_text(text)
    assert read("a.patch") == (text, [])


@pytest.mark.parametrize("charset", ["unknown-8bit", "x-user-defined", "us-ascii"])
@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_a_charset_that_says_nothing(charset, codec):
    text = f"Subject: Maß\nContent-Type: text/plain; charset={charset}\n\nGrüße"
    Path("a.eml").write_bytes(text.encode(codec))
    assert read("a.eml") == ("Subject: Maß\n\nGrüße", [])


def test_a_bounce_says_who_was_not_reached():
    status = (
        "Reporting-MTA: dns; a.example\n\nFinal-Recipient: rfc822; b@example.org\nStatus: 5.1.1"
    )
    Path("a.eml").write_text(
        "Content-Type: multipart/report; boundary=b\n\n--b\n\nSorry.\n"
        f"--b\nContent-Type: message/delivery-status\n\n{status}\n\n"
        "--b\nContent-Type: text/rfc822-headers\n\nSubject: Saws\n--b--\n"
    )
    assert read("a.eml") == (f"Sorry.\n\n{status}\n\nSubject: Saws", [])


def test_attachments_go_as_text_as_pictures_or_whole(ask, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
    photo, scan = write_image("a.png", size=(400, 300)), write_pdf("scan.pdf", picture())
    message_with(
        ("invoice.pdf", "application/pdf", write_pdf("a.pdf", "Invoice 7")),
        ("photo.png", "application/octet-stream", photo),
        ("scan.pdf", "application/pdf", scan),
        ("logo.png", "image/png", write_image("b.png", size=(40, 40))),
    )
    result = ask("-f", "a.eml", model="openai:m")
    assert sent_files(upstream.requests[0]) == [photo, scan]
    assert "--- Attachment: invoice.pdf ---\nInvoice 7" in upstream.requests[0].prompt
    assert "a.eml" not in result.stderr


def test_a_picture_in_the_body_is_labelled_where_it_stands_unless_it_is_hidden():
    message = EmailMessage()
    page = '<p>Here:</p><img src="cid:a"><p>Bye</p><img hidden src="cid:b">'
    message.set_content(page, subtype="html")
    for name, colour in (("a", "red"), ("b", "blue")):
        picture(colour=colour, size=(400, 300)).save("a.png")
        message.add_related(Path("a.png").read_bytes(), "image", "png", cid=f"<{name}>")
    Path("a.eml").write_bytes(bytes(message))
    content = InputReader().read_file(Path("a.eml"))
    [shown] = files_of(content)
    assert content.startswith(f"Here:\n\n{shown.reference}\n\nBye")


def test_a_forwarded_message_brings_its_attachments():
    inner = message_with(("a.png", "image/png", write_image("a.png", size=(400, 300))))
    outer = message_with()
    outer.add_attachment(inner)
    Path("a.eml").write_bytes(bytes(outer))
    content = InputReader().read_file(Path("a.eml"))
    assert (content.count("Bitte zahlen: 9 €"), len(files_of(content))) == (2, 1)


def test_an_attached_document_that_cannot_be_read_fails_unless_text_is_asked_for():
    message_with(("a.pdf", "application/pdf", write_pdf("a.pdf", "Hi", encrypt="secret")))
    with pytest.raises(UsageError, match="a.eml: a.pdf.*encrypted.*as_text"):
        InputReader().read_file(Path("a.eml"))
    text, losses = read("a.eml")
    assert text.endswith("--- Attachment: a.pdf ---\n(not included)")
    assert "only named" in losses[0]
