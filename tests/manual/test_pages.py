"""The manual's links lead somewhere, and what is generated is current."""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import jsonschema
import pytest
import yaml

import relaycli
from relaycli.config.discovery import load_config
from tests.support.command import ROOT, json_lines, relay, shell
from tests.support.generated import GENERATED
from tests.support.manual import PAGES, blocks_of
from tests.support.upstream import Reply

ALL_PAGES = [*PAGES, *ROOT.glob("C*.md"), *ROOT.glob("examples/*/*.md")]


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_in_a_coroutine(source):
    body = textwrap.indent(source, "    ")
    return run_python("-c", f"import asyncio\nasync def main():\n{body}\nasyncio.run(main())")


@pytest.mark.parametrize("name", GENERATED)
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == GENERATED[name](), "run `make generate`"


def test_the_task_example(upstream, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    upstream.script(Reply("Lyon"), Reply("Paris"))
    source = blocks_of(ROOT / "docs/architecture.md")[-1].text
    use = """
from relaycli import Project
from relaycli.project import tasks
tasks.PromptTask = RevisingTask
rows, options = [{"input": "France's capital?"}] * 2, {"model": "ollama:m"}
async with Project() as project:
    for _ in range(2):
        print((await project.dry_run("ask", rows, **options)).cached)
        async with project.batch("ask", rows, **options) as outcomes:
            print(*[outcome.result.text async for outcome in outcomes])
"""
    assert run_in_a_coroutine(source + use) == "0\nParis Paris\n2\nParis Paris\n"
    assert len(upstream.requests) == 3


def test_the_git_setting_shows_a_cassette_as_a_transcript():
    setting = blocks_of(ROOT / "docs/reference/recording.md")[-1].text
    Path("tests/cassettes/test_app").mkdir(parents=True)
    shutil.copy(ROOT / "cassettes/ask.jsonl", "tests/cassettes/test_app/test_one.jsonl")
    path = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH"
    shown = shell(f"unset -f relay; {path}; git init -q; {setting}git add -N .; git diff").stdout
    assert "+assistant  The capital of France is Paris." in shown


def test_the_example_profiles_load_and_match_the_json_schema():
    schema = json.loads((ROOT / "profiles/relay.schema.json").read_text())
    for text in (path.read_text() for path in ROOT.glob("profiles/*.yaml")):
        Path("example.yaml").write_text(text)
        load_config(Path("example.yaml"), {})
        jsonschema.validate(yaml.safe_load(text), schema)
    for wrong in ({"modle": "m"}, {"max_steps": 0}, {"provider": "olama"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(
                {"profiles": {"p": {"provider": "ollama", "model": "m"} | wrong}}, schema
            )


@pytest.mark.parametrize("page", sorted(ALL_PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


@pytest.mark.parametrize("path", sorted(ROOT.glob("cassettes/*.jsonl")), ids=lambda path: path.name)
def test_the_example_cassettes_replay(path):
    results = [line["result"] for line in json_lines(relay("replay", path, "--json").stdout)]
    assert results
    assert {result["provider"] for result in results} == {"local"}


def test_the_public_names(snapshot):
    stub = ast.parse((ROOT / "relaycli/__init__.pyi").read_text())
    typed = [
        name.asname for node in stub.body if isinstance(node, ast.ImportFrom) for name in node.names
    ]
    assert sorted(typed) == relaycli.__all__ == snapshot
    assert all(getattr(relaycli, name) for name in relaycli.__all__)


def test_importing_the_package_loads_nothing_else():
    loaded = run_python("-c", "import sys, relaycli; print(*sys.modules)").split()
    assert [name for name in loaded if name.startswith(("relaycli.", "pydantic", "anyio"))] == []
