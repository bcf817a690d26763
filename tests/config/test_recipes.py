"""Recipes' files, examples and sampling options."""

import json
from pathlib import Path

import pytest
import yaml

from relaycli import Project, Runner, UsageError, recipe
from tests.support.command import relay
from tests.support.upstream import Reply

LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["bug", "idea"]}},
    "required": ["label"],
}
EXAMPLE = {"input": "It crashes", "output": {"label": "bug"}}
INLINE = {
    "prompt": "Label:\n{{ input }}",
    "system": "For {{ team }}.",
    "schema": LABEL,
    "vars": {"team": "us"},
}


def previewed(*arguments, **settings):
    return json.loads(relay("run", *arguments, "--dry-run", **settings).stdout)


def test_files_give_the_request_that_inline_text_gives(configure, monkeypatch):
    Path("parts").mkdir()
    Path("parts/p.md").write_bytes(b"\xef\xbb\xbfLabel:\r\n{{ input }}\r\n")
    Path("parts/s.md").write_text("For {{ team }}.\n")
    Path("parts/label.YAML").write_text(yaml.safe_dump(LABEL, sort_keys=False))
    files = {"prompt_file": "parts/p.md", "system_file": "parts/s.md", "schema": "parts/label.YAML"}
    configure(recipes={"inline": INLINE, "files": files | {"vars": {"team": "us"}}})
    monkeypatch.chdir("parts")
    assert previewed("files", "x") == previewed("inline", "x")
    assert relay("recipes", "files").stdout == relay("recipes", "inline").stdout
    assert (
        "also an input"
        in relay("run", "files", "--each", "-", "-o", "p.md", stdin="a", exits=2).stderr
    )


def test_sampling_and_examples_reach_the_server(server, configure):
    sampling = {"temperature": 0, "top_p": 0.5, "seed": 7, "stop": "END"}
    configure(recipes={"triage": INLINE | sampling | {"examples": [EXAMPLE]}})
    server.script(Reply(value={"label": "idea"}))
    relay("run", "triage", "Add a button")
    relay("run", "triage", "x", "--temperature", 1, "--option", "top_k=3", "--option", "user=a=b")
    own, overridden = (request.body for request in server.requests)
    assert {name: own[name] for name in sampling} == sampling | {"stop": ["END"]}
    assert [(m["role"], m["content"]) for m in own["messages"][1:]] == [
        ("user", "Label:\nIt crashes"),
        ("assistant", '{"label":"bug"}'),
        ("user", "Label:\nAdd a button"),
    ]
    assert overridden["temperature"] == 1
    assert overridden["top_k"] == 3
    assert overridden["user"] == "a=b"


def test_an_option_is_part_of_what_a_recording_fits(server):
    relay("run", "ask", "hi", "--option", "a=1", "--temperature", 0, "--record", "c.jsonl")
    relay("run", "ask", "hi", "--option", "a=1", "--temperature", 0, "--replay", "c.jsonl")
    relay("run", "ask", "hi", "--option", "a=2", "--temperature", 0, "--replay", "c.jsonl", exits=6)
    relay("run", "ask", "hi", "--option", "a=1", "--replay", "c.jsonl", exits=6)
    assert (
        "takes none"
        in relay("run", "ask", "hi", "-m", "codex:m", "--option", "a=1", exits=2).stderr
    )


def test_a_chat_keeps_its_temperature_and_options(server):
    relay("chat", "--session", "s", "--temperature", 0, "--option", "top_k=3", stdin="one")
    relay("chat", "--session", "s", stdin="two")
    assert [(r.body["temperature"], r.body["top_k"]) for r in server.requests] == [(0, 3)] * 2


async def test_the_library_has_them_too(server):
    server.script(Reply(value={"label": "idea"}))
    async with Project() as project:
        await project.run("ask", "hi", temperature=0, options={"top_k": 3})
        with pytest.raises(UsageError, match="temperature: Input should be a finite number"):
            await project.run("ask", "hi", temperature=float("nan"))
    triage = recipe("p", lambda text: f"Label: {text}", schema=LABEL, seed=1, examples=[EXAMPLE])
    async with Runner(
        {"p": {"provider": "ollama", "model": "m", "base_url": server.url}}
    ) as runner:
        await runner.run(triage, ["x"])
    first, second = (request.body for request in server.requests)
    assert first["temperature"] == 0
    assert first["top_k"] == 3
    assert second["seed"] == 1
    assert second["messages"][0]["content"] == "Label: It crashes"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (
            {"examples": [EXAMPLE | {"output": {"label": "bgu"}}]},
            "example 1 does not match the schema",
        ),
        ({"examples": [EXAMPLE | {"taem": "x"}]}, "Did you mean 'team'"),
        ({"examples": [{"output": "x"}]}, "needs a value for input"),
        ({"examples": [{"input": "x"}]}, "needs an 'output'"),
        ({"prompt_file": "add.py"}, "either 'prompt' or 'prompt_file'"),
        ({"schema": "missing.json"}, "recipes.r.schema: there is no file"),
        ({"schema": "add.py"}, "add.py is not JSON"),
        ({"temperature": -1}, "recipes.r.temperature"),
    ],
)
def test_mistakes_cost_nothing(server, configure, fields, named):
    configure(recipes={"r": INLINE | fields})
    assert named in relay("run", "r", "x", exits=2).stderr
    assert server.requests == []


@pytest.mark.parametrize("name", [".env", "../secret.md", "link.md"])
def test_a_hidden_or_outside_file_needs_approval_even_to_be_shown(monkeypatch, name):
    Path("repo").mkdir()
    monkeypatch.chdir("repo")
    for path in (".env", "../secret.md"):
        Path(path).write_text("hunter2")
    Path("link.md").symlink_to("../secret.md")
    Path("own.md").write_text("plain")
    recipes = {"r": {"prompt_file": name}, "own": {"prompt_file": "own.md"}}
    Path("relay.yaml").write_text(json.dumps({"recipes": recipes}))
    assert "relay trust" in relay("run", "r", "--dry-run", exits=2).stderr
    assert "hunter2" not in relay("recipes", "r").stdout
    assert "plain" in str(previewed("own"))
    relay("trust")
    assert "hunter2" in str(previewed("r"))


def test_headers_need_approval_and_are_checked(upstream):
    def configure(headers):
        profile = {"provider": "ollama", "model": "m", "base_url": upstream.url, "headers": headers}
        Path("relay.yaml").write_text(json.dumps({"default": "p", "profiles": {"p": profile}}))
        return relay("run", "ask", "hi", exits=2).stderr

    assert "relay trust" in configure({"x-a": {"env": "HOME"}})
    assert "one line of ASCII" in configure({"x-a": "1\r\nx-b: 2"})
    assert "Did you mean 'env'" in configure({"x-a": {"envv": "HOME"}})


def test_one_latin_1_line_in_a_diff_is_named_with_advice_that_works(server):
    diff = "+“quoted”\n".encode() + "+café\n".encode("latin-1")
    said = relay("run", "ask", stdin=diff, exits=2).stderr
    assert "on line 2" in said
    relay(
        "run", "ask", "--encoding", said.partition("--encoding ")[2].partition(",")[0], stdin=diff
    )
