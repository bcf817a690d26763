"""Every example in the manual is run or checked."""

import json
import os
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from relaycli.config.discovery import load_config
from relaycli.config.parser import parse_recipe_file
from relaycli.conformance.defects import PROMPT_CUT
from tests.conformance.model import Model, answer_to, think
from tests.support.batch_services import OpenAIBatches
from tests.support.command import ROOT, relay, shell
from tests.support.manual import PAGES, Reader, blocks_of, matches, with_this_relay

TUTORIAL = ROOT / "docs/tutorial.md"
MODEL = "ollama:qwen3:8b"
RUN = ("sh", "console", "python")
WRITTEN = [page for page in PAGES if page.name != "commands.md"]


def named(page):
    return str(page.relative_to(ROOT))


def examples(language):
    pairs = ((page, block) for page in WRITTEN for block in blocks_of(page))
    return [
        pytest.param(page, block, id=named(page))
        for page, block in pairs
        if block.language == language
    ]


def answer(request):
    is_in_a_batch = not request.headers
    return think(request.body, answer_to) if is_in_a_batch else Model()(request)


@pytest.fixture
def variables():
    """A machine on which OpenAI and Ollama both lead to a good scripted model."""
    with OpenAIBatches() as server:
        server.keys.add("your-key")
        server.script(answer)
        own = {"OLLAMA_HOST": server.origin, "RELAY_HISTORY": "text"}
        yield with_this_relay(os.environ | server.env | own)


def has_commands(page):
    return any(block.language in RUN for block in blocks_of(page))


@pytest.mark.parametrize("page", list(filter(has_commands, PAGES)), ids=named)
def test_a_reader_can_follow_the_page(page, variables):
    if page == TUTORIAL:
        variables["RELAY_MODEL"] = MODEL  # It wins over the real model that the page chooses.
    else:
        relay("profiles", "--default", MODEL)
        for folder in ("cassettes", "examples"):
            shutil.copytree(ROOT / folder, folder)
        commit = "git -c user.name=reader -c user.email=reader@example.org commit -qm start"
        assert shell(f"git init -q && git add . && {commit}").returncode == 0
    # The tutorial shows a real model's answers, which tests/real compares.
    with Reader(variables, compares_output=page != TUTORIAL) as reader:
        reader.follow(page)


def test_shown_output_must_match_apart_from_its_gaps():
    assert matches("…\nb…\n", "a\na\nbc\n")
    assert matches("…\nb\n", "b\n")
    assert not matches("…\nb\n", "ab\n")
    assert not matches("a.\n", "ab\n")


def test_no_block_is_of_a_kind_that_goes_unchecked():
    for page in WRITTEN:
        for block in blocks_of(page):
            assert block.file_name or block.language in (*RUN, "yaml", "text", "shell", "py"), page


@pytest.mark.parametrize(("page", "block"), examples("yaml"))
def test_yaml_is_a_valid_recipe_or_profiles_file(page, block):
    Path("example.yaml").write_text(block.text)
    content = yaml.safe_load(block.text)
    if content.keys() & {"prompt", "command"}:
        parse_recipe_file(Path("example.yaml"))
        content = {"recipes": {"example": content}}
    else:
        load_config(Path("example.yaml"), {})
    jsonschema.validate(content, json.loads((ROOT / "profiles/relay.schema.json").read_text()))


@pytest.mark.parametrize(("page", "block"), examples("text"))
def test_an_excerpt_is_what_its_source_says(page, block):
    if page.name == "conformance.md":
        source = repr(PROMPT_CUT)
        quoted = re.findall(r"^(?:fail:|  Breaks|  Fix) +(.*)", block.text, re.MULTILINE)
        assert len(quoted) == 3
        assert all(sentence in source for sentence in quoted)
    elif page.name == "architecture.md":
        source = (ROOT / "relaycli/engine/stack.py").read_text()
        layers = re.findall(r"[A-Z]\w+", block.text.partition("candidate:")[2])
        assert [layer for layer in layers if layer not in source] == []
    else:
        link = re.findall(r"\]\((\S*examples/\S+)\)", block.before)[-1]
        assert block.text in (page.parent / link).read_text()
