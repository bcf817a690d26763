"""What each back end gets of an image or a document, and what is refused before it is paid for."""

import base64
import json
import zipfile
import zlib
from pathlib import Path

import pytest
from anthropic.types import MessageParam
from openai.types.chat import ChatCompletionContentPartParam
from openai.types.responses import ResponseInputContentParam
from PIL import Image
from pydantic import TypeAdapter
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.pdfgen.canvas import Canvas

import tests.support.responses  # noqa: F401
from relaycli import FilePart, ModelInvocationError, ModelMessage, Project, UsageError
from tests.support.command import relay
from tests.support.documents import opened, picture, sent_files, write_docx, write_image, write_pdf

pytestmark = pytest.mark.anyio


@pytest.fixture
def send(upstream):
    """Asks about files through the library, on a profile with these settings."""

    async def send(*files, provider="openai", as_text=False, **settings):
        url = upstream.origin if provider == "anthropic" else upstream.url
        profile = {"provider": provider, "model": "m", "base_url": url, **settings}
        Path("own.yaml").write_text(json.dumps({"profiles": {"p": profile}}))
        async with Project("own.yaml") as project:
            return await project.run("ask", "What?", model="p", files=files, as_text=as_text)

    return send


@pytest.mark.parametrize(
    ("settings", "part_type"),
    [
        ({"api": "chat"}, ChatCompletionContentPartParam),
        ({"api": "responses"}, ResponseInputContentParam),
        ({"provider": "anthropic"}, None),
    ],
)
async def test_files_arrive_whole_in_the_shape_that_the_sdks_declare(
    send, upstream, settings, part_type
):
    names = ["a.png", "b.jpg", "c.webp", "d.gif"]
    written = [*map(write_image, names), write_pdf("e.pdf", "Total: 9")]
    Path("a.png").rename("a.txt")
    result = await send("a.txt", *names[1:], FilePart.from_path("e.pdf"), **settings)
    (request,) = upstream.requests
    assert sent_files(request) == written
    assert request.prompt == "What?"
    assert result.warnings == []
    (message,) = request.body.get("messages") or request.body["input"]
    if part_type:
        TypeAdapter(list[part_type]).validate_python(message["content"])
    else:
        adapter = TypeAdapter(MessageParam)
        assert len(list(adapter.validate_python(message)["content"])) == 6


async def test_without_pdf_input_each_page_goes_as_text_or_as_an_image(send, upstream):
    write_pdf("mixed.pdf", "Total: 9", picture(), "", "Thanks")
    result = await send("mixed.pdf", provider="ollama")
    parts = upstream.requests[0].body["messages"][0]["content"]
    texts = [part.get("text") for part in parts]
    assert texts == ["[Page 1]\nTotal: 9", None, "[Page 4]\nThanks", "What?"]
    (page,) = map(opened, sent_files(upstream.requests[0]))
    assert page.convert("L").getextrema() == (0, 255)
    assert result.warnings == [
        "FILE_CONVERTED: this back end takes no PDF, so it got its text "
        "and images of its scanned pages"
    ]


async def test_a_stamp_on_a_scan_is_not_its_text_and_a_filled_form_keeps_its_values(send, upstream):
    write_image("page.png")
    canvas = Canvas("form.pdf", (600, 600))
    canvas.drawString(72, 500, "Name:")
    canvas.acroForm.textfield(name="name", value="Ada Lovelace", x=150, y=490)
    canvas.showPage()
    canvas.drawImage("page.png", 0, 0, 600, 600)
    canvas.drawString(10, 10, "Scanned with an app")
    canvas.save()
    await send("form.pdf", provider="ollama")
    assert "Ada Lovelace" in json.dumps(upstream.requests[0].body)
    assert len(sent_files(upstream.requests[0])) == 1


async def test_a_pdf_that_is_only_locked_goes_as_text_where_it_would_be_refused(send, upstream):
    data = write_pdf("locked.pdf", "Total: 9", encrypt=StandardEncryption("", "owner", canModify=0))
    await send("locked.pdf")
    result = await send("locked.pdf", provider="anthropic")
    assert list(map(sent_files, upstream.requests)) == [[data], []]
    assert "takes no encrypted PDF, so it got its text" in result.warnings[0]


async def test_a_large_photo_is_scaled_down_and_upright(send, upstream):
    photo, exif = Image.new("RGB", (9000, 600), "blue"), Image.Exif()
    photo.paste("red", (0, 0, 4500, 600))
    exif[0x0112] = 6  # Its left side is the top.
    photo.save("photo.jpg", exif=exif)
    result = await send("photo.jpg", provider="anthropic")
    (sent,) = map(opened, sent_files(upstream.requests[0]))
    assert sent.size == (533, 8000)
    assert sent.getpixel((200, 100))[0] > 200 > sent.getpixel((200, 7900))[0]
    assert "scaled down" in result.warnings[0]


async def test_a_heavy_image_is_made_to_fit_the_providers_bytes(send, upstream):
    import random

    Image.frombytes("RGB", (1700, 1700), random.Random(1).randbytes(3 * 1700**2)).save("noise.png")
    await send("noise.png", provider="anthropic")
    assert len(base64.b64encode(*sent_files(upstream.requests[0]))) < 10_000_000


async def test_an_animation_goes_as_its_first_frame_on_white(send, upstream):
    frames = [Image.new("RGBA", (40, 40), (0, 0, 0, 0)), Image.new("RGBA", (40, 40), "red")]
    frames[0].save("moving.gif", save_all=True, append_images=frames[1:])
    result = await send("moving.gif")
    (sent,) = map(opened, sent_files(upstream.requests[0]))
    assert sent.format == "PNG"
    assert sent.getpixel((5, 5)) == (255, 255, 255)
    assert "first frame" in result.warnings[0]


@pytest.mark.parametrize(
    ("name", "settings", "told"),
    [
        ("a.png", {"provider": "deepseek"}, "Cannot send a.png: this model takes no images"),
        ("a.png", {"accepts": "PDF"}, "takes no images"),
        ("scan.pdf", {"accepts": []}, "it has 1 page with no text, and this model takes no images"),
        ("long.pdf", {"provider": "ollama"}, "sends 100 pages as images at most"),
    ],
)
async def test_what_cannot_be_sent_is_refused_before_any_call(send, upstream, name, settings, told):
    write_image("a.png")
    write_pdf("scan.pdf", picture())
    write_pdf("long.pdf", *[picture(size=(20, 20))] * 101)
    with pytest.raises(ModelInvocationError, match=told):
        await send(name, **settings)
    assert not upstream.requests


def test_a_composite_goes_on_to_a_model_that_sees(upstream):
    data = write_image("a.png")
    blind, seeing = (
        {"provider": p, "model": p, "base_url": upstream.url} for p in ("deepseek", "openai")
    )
    profiles = {"blind": blind, "seeing": seeing, "both": {"candidates": ["blind", "seeing"]}}
    Path("own.yaml").write_text(json.dumps({"profiles": profiles}))
    relay("run", "ask", "-m", "both", "--profiles", "own.yaml", stdin=data)
    assert [(r.body["model"], sent_files(r)) for r in upstream.requests] == [("openai", [data])]


async def test_a_word_document_is_text_with_its_tables(send, upstream):
    write_docx("invoice.docx")
    await send("invoice.docx")
    assert upstream.requests[0].prompt.split("\n") == [
        *("What?", "", "Acme_Ltd", "", "# Invoice 7", ""),
        "| Group | Item | Price |",
        "| --- | --- | --- |",
        "| Tools | Saw \\| 2 * 3 | 9.50 |",
        "| Tools | Awl | 2.00 |",
    ]


async def test_as_text_reads_a_pdf_and_a_web_page_and_leaves_other_text_alone(send, upstream):
    page = (
        "<!DOCTYPE html><style>p {}</style><script>spy()</script><h1>Caf&eacute;</h1><img alt=Logo>"
    )
    Path("page").write_text(page)
    Path("notes.md").write_text("%PDF-1.7 starts a PDF, <b>and</b> GIF89a a GIF")
    write_pdf("a.pdf", "Total: 9")
    for name in ("page", "notes.md", "a.pdf"):
        await send(name, as_text=True)
    await send("page")
    said = [request.prompt.removeprefix("What?\n\n") for request in upstream.requests]
    assert said == ["# Café\n\nLogo", Path("notes.md").read_text(), "Total: 9", page]
    write_pdf("scan.pdf", picture())
    with pytest.raises(UsageError, match="scan.pdf has no text"):
        await send("scan.pdf", as_text=True)


def huge_png(path):
    Image.new("1", (10_001, 10_000)).save(path, "PNG")


def bomb_docx(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", "<a/>")
        archive.filelist[0].file_size = 2**30 + 1


def bomb_pdf(path):
    stream = b"stream\n" + zlib.compress(bytes(2**24)) + b"\nendstream\n"
    path.write_bytes(write_pdf(path, "Hi") + stream * 65)


def cut(write):
    def write_half(path):
        write(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    return write_half


@pytest.mark.parametrize(
    ("write", "told"),
    [
        (lambda path: write_pdf(path, "Hi", encrypt="secret"), "the PDF is encrypted"),
        (cut(lambda path: write_pdf(path, "Hi")), "the PDF is damaged"),
        (cut(lambda path: write_image(path, format="PNG")), "the image is damaged"),
        (cut(lambda path: write_image(path, format="JPEG")), "the image is damaged"),
        (cut(write_docx), "damaged or cut short"),
        (lambda path: write_image(path, format="BMP"), "is a BMP image"),
        (lambda path: path.write_bytes(bytes(range(256))), "of an unknown kind"),
        (huge_png, "past the limit of 100 million pixels"),
        (bomb_docx, "expands past the limit of 1 GiB"),
        (bomb_pdf, "expands past the limit of 1 GiB"),
    ],
)
async def test_a_bad_file_is_named_with_its_cause_whatever_the_encoding(write, told):
    write(Path("given"))
    async with Project() as project:
        with pytest.raises(UsageError, match=f"given.*{told}"):
            await project.run("ask", files=["given"], encoding="latin-1", model="openai:m")


def test_a_file_is_refused_where_no_model_would_read_it():
    part = FilePart.from_bytes(write_image("a.png"))
    with pytest.raises(ValueError, match="a user's or a tool's message"):
        ModelMessage(role="system", content=[part])
