"""A document's pictures reach a model that takes images, by every way in."""

import io
import json
import zipfile
from pathlib import Path

import docx
import pptx
import pytest
from docx.shared import Inches

from relaycli import UsageError
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader
from tests.support.command import relay
from tests.support.documents import opened, picture, sent_files
from tests.support.upstream import Reply

PROSE = "The ferry leaves at nine. " * 40


def png(colour="red", size=(600, 400)):
    picture(colour=colour, size=size).save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def write_report(name, *blocks, width=5):
    document = docx.Document()
    for block in blocks:
        if isinstance(block, str):
            document.add_paragraph(block)
        else:
            document.add_picture(io.BytesIO(block), width=Inches(width))
    document.save(name)


def blind(upstream):
    profile = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    Path("own.yaml").write_text(json.dumps({"profiles": {"p": profile | {"accepts": []}}}))
    return "run", "ask", "--profiles", "own.yaml", "-m", "p"


@pytest.mark.parametrize(
    "way", [("-f", "in/a.docx"), (), ("--each", "in"), ("--each", "rows.csv", "--attach", "path")]
)
def test_a_picture_follows_its_label_and_is_recorded(ask, upstream, way):
    Path("in").mkdir()
    Path("rows.csv").write_text("path\nin/a.docx\n")
    write_report("in/a.docx", "Before", png(), "After", png())
    options = {} if way else {"stdin": Path("in/a.docx").read_bytes()}
    ask(*way, "--record", "calls.jsonl", **options)
    ask(*way, "--replay", "calls.jsonl", **options)
    [request] = upstream.requests
    label, _, text = (part.get("text") for part in request.body["messages"][0]["content"])
    assert text == f"Before\n\n{label}\n\nAfter\n\n{label}"
    assert sent_files(request) == [png()]


def test_a_continued_chat_still_has_the_picture(upstream):
    write_report("a.docx", PROSE, png())
    chat = "chat", "--session", "ferry", "-m", "openai-compatible:m", "--base-url", upstream.url
    relay(*chat, stdin="/file a.docx\nWhat is it?\n")
    relay(*chat, stdin="And then?\n")
    assert list(map(sent_files, upstream.requests)) == [[png()], [png()]]


def test_small_pictures_leave_no_trace(ask, upstream):
    write_report("icon.docx", "Hello", png(size=(32, 32)))
    write_report("logo.docx", "Hello", png(), width=0.8)
    results = [ask("-f", name) for name in ("icon.docx", "logo.docx")]
    assert [each.body["messages"][0]["content"] for each in upstream.requests] == ["Hello"] * 2
    assert not any("picture" in result.stderr for result in results)


def test_a_model_that_takes_no_images_gets_a_text_but_no_scan(upstream):
    write_report("text.docx", PROSE, png())
    write_report("scan.docx", "See below.", png())
    assert "pictures were left out" in relay(*blind(upstream), "-f", "text.docx").stderr
    refused = relay(*blind(upstream), "-f", "scan.docx", exits=2).stderr
    assert "scan.docx: it is mostly pictures" in refused
    assert "--as-text" in refused
    relay(*blind(upstream), "-f", "scan.docx", "--as-text")
    assert list(map(sent_files, upstream.requests)) == [[], []]
    assert upstream.requests[1].prompt == "See below."


def test_each_part_of_a_long_document_gets_its_own_pictures(upstream):
    write_report("a.docx", png("red"), *[PROSE] * 12, png("blue"))
    model = "-m", "openai-compatible:m", "--base-url", upstream.url
    relay("run", "summarise", "-f", "a.docx", "--split", "2500", *model)
    sent = [sent_files(request) for request in upstream.requests]
    assert sorted(filter(None, sent)) == sorted([[png("red")], [png("blue")]])


def test_quotes_are_found_by_line_beside_pictures(ask, upstream):
    write_report("a.docx", png(), "The ferry is late.")
    upstream.script(Reply(value={"quote": "ferry is late"}))
    schema = json.dumps({"type": "object", "properties": {"quote": {"type": "string"}}})
    result = ask("-f", "a.docx", "--schema", schema, "--quote", "quote")
    assert json.loads(result.stdout) == {"quote": "ferry is late", "quote_line": 3}
    assert sent_files(upstream.requests[0]) == [png()]


def test_more_pictures_than_a_request_takes_are_refused(ask, upstream):
    write_report("a.docx", *(png(size=(200 + extra, 200)) for extra in range(101)))
    assert "it has 101 pictures" in ask("-f", "a.docx", exits=2).stderr
    assert not upstream.requests


def test_what_is_cropped_away_is_not_sent():
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    shapes.add_picture(io.BytesIO(png()), 0, 0).crop_right = 0.25
    deck.save("a.pptx")
    [shown] = files_of(InputReader().read_file(Path("a.pptx")))
    assert opened(shown.read()).size == (450, 400)


def with_picture_replaced(content):
    write_report("source.docx", png())
    with zipfile.ZipFile("source.docx") as old, zipfile.ZipFile("a.docx", "w") as new:
        for name in old.namelist():
            new.writestr(name, content if "media/" in name else old.read(name))
    return InputReader().read_file(Path("a.docx"))


def test_a_bitmap_is_converted_and_a_drawing_gives_its_words():
    picture(size=(300, 200)).save(output := io.BytesIO(), "BMP")
    [converted] = files_of(with_picture_replaced(output.getvalue()))
    assert converted.media_type == "image/png"
    assert with_picture_replaced(b"<svg><text>Total 9</text></svg>") == "[Drawing]\nTotal 9"
    with pytest.raises(UsageError, match="mostly pictures that relay cannot read"):
        with_picture_replaced(b"<svg><path/></svg>")


def test_a_picture_in_rtf():
    Path("a.rtf").write_text(rf"{{\rtf1 See {{\pict\pngblip {png().hex()}}}}}")
    content = InputReader().read_file(Path("a.rtf"))
    [shown] = files_of(content)
    assert (content, shown.read()) == (f"See {shown.reference}", png())
