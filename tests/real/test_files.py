"""Images and PDFs through the real CLIs, litellm, Ollama and a real vision model."""

import json
from pathlib import Path

import pytest
from PIL import ImageChops

import tests.support.gemini  # noqa: F401
from tests.real.harnesses import wire_harness
from tests.support.command import relay
from tests.support.documents import opened, picture, sent_files, write_image, write_pdf
from tests.support.upstream import Reply

WORD = "What word is written in the image?"
SCHEMA = json.dumps({"type": "object", "properties": {"word": {"type": "string"}}})


def ask(profile, *args, exits=0):
    Path("own.yaml").write_text(json.dumps({"profiles": {"p": profile}}))
    return relay("run", "ask", WORD, "-m", "p", "--profiles", "own.yaml", *args, exits=exits)


def is_same_picture(first, second):
    first, second = (opened(data).convert("RGB") for data in (first, second))
    return first.size == second.size and not ImageChops.difference(first, second).getbbox()


@pytest.mark.parametrize("isolate", [True, False])
@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode"])
def test_a_cli_delivers_the_same_pictures(name, isolate, upstream, tmp_path):
    profile = wire_harness(name, upstream.origin, tmp_path) | {"isolate": isolate}
    if name == "opencode":
        profile["model"] = "zai/glm-4.6v"
    given = write_image("secret-name.png"), write_image("b.gif", "WORLD")
    value = {"word": "HELLO"}
    upstream.script(Reply(json.dumps(value)) if name == "opencode" else Reply(value=value))
    done = ask(profile, "-f", "secret-name.png", "-f", "b.gif", "--schema", SCHEMA)
    assert json.loads(done.stdout) == value
    request = upstream.requests[-1]
    assert all(is_same_picture(*pair) for pair in zip(sent_files(request), given, strict=True))
    assert "secret-name" not in json.dumps(request.body)
    if isolate:
        assert len(upstream.requests) == 1
        assert not {"Read", "read", "view_image", "Bash", "bash"} & {*request.tool_names}


@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode"])
def test_no_cli_drops_a_pdf(name, upstream, tmp_path):
    data = write_pdf("a.pdf", "Total: 9.50")
    done = ask(wire_harness(name, upstream.origin, tmp_path), "-f", "a.pdf")
    (request,) = upstream.requests
    if name == "claude-code":
        assert sent_files(request) == [data]
    else:
        assert "Total: 9.50" in json.dumps(request.body)
        assert "so it got its text" in done.stderr


@pytest.mark.parametrize("claim", [{}, {"accepts": ["image"]}])
def test_opencode_is_not_asked_about_an_image_that_it_would_drop(claim, upstream, tmp_path):
    write_image("a.png")
    done = ask(wire_harness("opencode", upstream.origin, tmp_path) | claim, "-f", "a.png", exits=2)
    assert "a.png" in done.stderr
    assert not upstream.requests


@pytest.mark.parametrize(
    "model", ["gemini/gemini-2.5-flash", "anthropic/claude-sonnet-4-6", "openai/gpt-4o"]
)
def test_litellm_delivers_both_kinds(model, upstream):
    given = [write_image("a.png"), write_pdf("b.pdf", "Total: 9.50")]
    url = upstream.origin if model.startswith("anthropic") else upstream.url
    ask({"provider": "litellm", "model": model, "base_url": url}, "-f", "a.png", "-f", "b.pdf")
    assert list(map(sent_files, upstream.requests)) == [given]


def test_ollama_gives_no_answer_about_an_image_that_its_model_cannot_see(ollama):
    write_image("a.png")
    profile = {"provider": "ollama", "model": ollama.model, "base_url": ollama.url}
    done = ask(profile, "-f", "a.png", "--max-output-tokens", 9, "--allow-partial", exits=2)
    assert "takes no images" in done.stderr


def test_a_text_model_refuses_an_image_and_reads_a_pdf(demo_model):
    write_image("a.png")
    write_pdf("b.pdf", "The word is lemon.")
    profile = {"provider": "local", "model": str(demo_model)}
    assert "takes no images" in ask(profile, "-f", "a.png", exits=2).stderr
    assert "lemon" in ask(profile, "-f", "b.pdf").stdout.lower()


def test_a_vision_model_reads_a_png_and_a_scan_and_both_replay_without_it(vision_model):
    write_image("HELLO.png")
    write_pdf("TIGER.pdf", picture("TIGER"))
    Path("model").symlink_to(vision_model)
    profile = {"provider": "local", "model": "./model"}
    for mode in ("--record", "--replay"):
        for name in ("HELLO.png", "TIGER.pdf"):
            assert Path(name).stem in ask(profile, "-f", name, mode, "calls.jsonl").stdout.upper()
        Path("model").unlink(missing_ok=True)


def test_the_image_probe_passes_on_a_vision_model(vision_model):
    done = relay("conformance", f"local:{vision_model}", "--only", "image", "--repeat", 3, "--json")
    assert '"verdict": "pass"' in json.dumps(json.loads(done.stdout))
