"""Files in folders, cassettes, saved chats and the translating server."""

import base64
import json
import shutil
from pathlib import Path

import anthropic
import openai
import openpyxl
import pytest

import tests.support.responses  # noqa: F401
from tests.support.command import DATA, json_lines, relay, steady
from tests.support.documents import picture, sent_files, write_docx, write_image, write_pdf
from tests.support.serving import TOKEN, serving
from tests.support.upstream import Reply

CASSETTE = Path("calls.jsonl")
INVOICE = {
    "type": "object",
    "properties": {
        "items": {
            "type": "array",
            "items": {"type": "object", "properties": {"name": {"type": "string"}}},
        }
    },
}


@pytest.fixture
def model(upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
    monkeypatch.setenv("RELAY_MODEL", "openai:m")
    return upstream


def kinds(path=CASSETTE):
    return [line.get("kind", "call") for line in json_lines(path)]


def test_a_mixed_folder_becomes_a_workbook_and_a_renamed_file_pays_nothing(model):
    model.script(Reply(value={"items": [{"name": "saw"}, {"name": "awl"}]}))
    Path("invoices/may").mkdir(parents=True)
    Path("invoice.json").write_text(json.dumps(INVOICE))
    sound = [write_pdf("invoices/a.pdf", "Total: 9"), write_image("invoices/may/b.JPG")]
    write_docx("invoices/c.docx")
    Path("invoices/d.txt").write_text("Total: 3")
    write_pdf("invoices/e.pdf", "Total: 1", encrypt="secret")
    Path("invoices/f.txt").write_bytes("Größe".encode("cp1252"))
    openpyxl.Workbook().save("invoices/g.xlsx")
    command = ["run", "extract", "--each", "invoices/**/*", "--schema", "invoice.json"]
    command += ["--explode", "items", "-o", "out.xlsx"]
    relay(*command, exits=1)
    assert sorted(file for r in model.requests for file in sent_files(r)) == sorted(sound)
    header, *lines = openpyxl.load_workbook("out.xlsx").active.values
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    errors = {Path(row["file"]).name: row["error"] for row in rows if row["error"]}
    assert len(rows) == 11
    assert len(model.requests) == 4
    assert list(errors) == ["e.pdf", "f.txt", "g.xlsx"]
    assert "encrypted" in errors["e.pdf"]
    assert "--encoding" in errors["f.txt"]
    assert "has no text" in errors["g.xlsx"]
    assert rows[0]["input"].startswith("[PDF, 1 kB, ")

    Path("invoices/a.pdf").rename("invoices/may/renamed")
    relay(*command, exits=1)
    assert len(model.requests) == 4
    write_pdf("invoices/may/renamed", "Total: 10")
    relay(*command, exits=1)
    assert len(model.requests) == 5


def test_one_document_is_not_taken_for_rows(model):
    write_pdf("a.pdf", "Total: 9", pageCompression=0)
    assert "give it with -f" in relay("run", "ask", "--each", "a.pdf", exits=2).stderr


def test_a_cassette_holds_a_file_once_and_needs_no_original(model):
    first, second = write_image("a.png"), write_pdf("b.pdf", picture())
    for question, name in [("One?", "a.png"), ("Two?", "a.png"), ("Three?", "b.pdf")]:
        relay("run", "ask", question, "-f", name, "--cassette", CASSETTE)
    assert kinds() == ["file", "call", "call", "file", "call"]
    relay("run", "ask", "One?", "--replay", CASSETTE, stdin=first)
    Path("a.png").unlink()
    Path("b.pdf").unlink()

    relay("cassette", "merge", CASSETTE, shutil.copy(CASSETTE, "copy.jsonl"), "-o", "all.jsonl")
    assert sorted(kinds(Path("all.jsonl"))) == sorted(kinds())
    relay("replay", "all.jsonl", "--against", "openai:other")
    assert sorted(sent_files(r) for r in model.requests[3:]) == sorted([[first], [first], [second]])

    CASSETTE.write_text("".join(CASSETTE.read_text().splitlines(keepends=True)[:-1]))
    relay("cassette", "prune", CASSETTE)
    assert kinds() == ["file", "call", "call"]
    CASSETTE.write_text(CASSETTE.read_text().replace('"base64":"i', '"base64":"x'))
    assert "do not match their digest" in relay("replay", CASSETTE, exits=1).stderr


def test_a_stored_file_shows_by_its_name_in_a_transcript_and_in_a_miss(model, snapshot):
    stored = shutil.copy(DATA / "stored" / "files-v1.jsonl", CASSETTE)
    data = base64.b64decode(json_lines(stored)[0]["base64"])
    Path("renamed").write_bytes(data)
    Path("other.png").write_bytes(data + b"\0")
    ask = ["run", "ask", "What is this?", "--replay", stored, "--any-model", "-f"]
    assert relay(*ask, "renamed").stdout == "A dot.\n"
    shown = relay("replay", stored).stdout + relay(*ask, "other.png", exits=6).stderr
    assert steady(shown) == snapshot


def test_a_saved_chat_keeps_its_files(model):
    data = write_image("a.png")
    said = relay("chat", "--session", "mine", stdin="/file a.png\nWhat is this?\n").stderr
    assert "[a.png, PNG, " in said
    Path("a.png").unlink()
    relay("chat", "--session", "mine", "--continue", stdin="And its colour?\n")
    assert list(map(sent_files, model.requests)) == [[data], [data]]
    assert "[a.png, PNG, " in relay("sessions", "show", "mine").stdout


def test_the_sdks_send_files_through_the_server_and_all_formats_are_one_request(model):
    image, pdf = write_image("a.png"), write_pdf("b.pdf", "Total: 9")
    image64, pdf64 = (base64.b64encode(data).decode() for data in (image, pdf))
    url = f"data:image/png;base64,{image64}"
    file = {"filename": "b.pdf", "file_data": f"data:application/pdf;base64,{pdf64}"}

    def user(*content):
        return [{"role": "user", "content": list(content)}]

    def source(media_type, data):
        return {"source": {"type": "base64", "media_type": media_type, "data": data}}

    with serving("-m", "openai:m", "--base-url", model.url, "--cassette", CASSETTE) as server:
        gpt = openai.OpenAI(base_url=server.url, api_key=TOKEN, max_retries=0)
        claude = anthropic.Anthropic(base_url=server.origin, api_key=TOKEN, max_retries=0)
        parts = {"type": "image_url", "image_url": {"url": url}}, {"type": "file", "file": file}
        gpt.chat.completions.create(model="m", max_tokens=9, messages=user(*parts))
        parts = {"type": "input_image", "image_url": url}, {"type": "input_file", **file}
        gpt.responses.create(model="m", max_output_tokens=9, input=user(*parts))
        picture_block = {"type": "image", **source("image/png", image64)}
        blocks = picture_block, {"type": "document", **source("application/pdf", pdf64)}
        claude.messages.create(model="m", max_tokens=9, messages=user(*blocks))
        assert list(map(sent_files, model.requests)) == [[image, pdf]]

        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": [picture_block]}
        history = [*user(*blocks[1:]), {"role": "assistant", "content": [call]}, *user(result)]
        claude.messages.create(model="m", max_tokens=9, messages=history)
        assert [m["role"] for m in model.requests[1].body["messages"][2:]] == ["tool", "user"]
        assert sent_files(model.requests[1]) == [pdf, image]

        link = {"type": "image_url", "image_url": {"url": f"{model.url}/a.png"}}
        with pytest.raises(openai.BadRequestError, match="fetches no URL"):
            gpt.chat.completions.create(model="m", messages=user(link))
