"""The manual's examples are run, and what is generated is checked for drift."""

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
from relaycli.cli.dispatch import is_question, load_command
from relaycli.config.discovery import load_config
from tests.support.command import ROOT, json_lines, relay, shell
from tests.support.generated import GENERATED
from tests.support.upstream import Reply

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, *pages):
    text = "\n".join(page.read_text() for page in pages or PAGES)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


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


def test_the_librarys_examples(upstream, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    addition = Reply(calls=[("add", {"a": 7, "b": 5})])
    upstream.script(lambda request: addition if "7 + 5" in request.prompt else Reply("Fine."))
    source = "\n".join(blocks("python", ROOT / "docs/library.md"))
    assert run_in_a_coroutine(source) == "Fine. 100 None\n"


def test_the_project_example(upstream, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    upstream.script(Reply(value={"name": "Ada"}), Reply("Godmorgen"))
    run_in_a_coroutine(*blocks("python", ROOT / "docs/project.md"))
    assert len(upstream.requests) == 3


def test_the_task_example(upstream, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    upstream.script(Reply("Lyon"), Reply("Paris"))
    [source] = blocks("python", ROOT / "docs/architecture.md")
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


def test_the_codec_example():
    [source] = (block for block in blocks("python", ROOT / "docs/extending.md") if "codec" in block)
    use = """
from relaycli import ModelInvocationRequest
request = ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}])
print((await runtime.invoke(request)).output_text)
"""
    assert run_in_a_coroutine(source + use) == "HI\n"


def test_the_pytest_example(upstream, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", upstream.origin)
    monkeypatch.setenv("RELAY_MODEL", "ollama:m")
    upstream.script(Reply(value={"name": "Ada"}))
    page = ROOT / "docs/testing.md"
    Path("pytest.ini").write_text(*blocks("ini", page))
    Path("support_bot.py").write_text("""
import openai
def answer(text):
    try: return openai.OpenAI().responses.create(model="m", input=text).output_text
    except openai.InternalServerError: return "Please try again later."
""")
    Path("test_example.py").write_text("\n".join(["import support_bot", *blocks("python", page)]))
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    monkeypatch.setenv("OPENAI_API_KEY", "placeholder")
    assert "4 passed" in run_python("-m", "pytest", "--relay-record")


def test_the_git_setting_shows_a_cassette_as_a_transcript():
    [setting] = (block for block in blocks("sh") if "textconv" in block)
    Path("tests/cassettes/test_app").mkdir(parents=True)
    shutil.copy(ROOT / "cassettes/ask.jsonl", "tests/cassettes/test_app/test_one.jsonl")
    path = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH"
    shown = shell(f"unset -f relay; {path}; git init -q; {setting}git add -N .; git diff").stdout
    assert "+assistant  The capital of France is Paris." in shown


@pytest.mark.parametrize(
    "session", [block for block in blocks("console") if re.search("cassettes/|examples/", block)]
)
def test_the_output_that_is_shown_is_real(session, monkeypatch):
    for folder in ("cassettes", "examples"):
        shutil.copytree(ROOT / folder, folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    lines = session.splitlines(keepends=True)
    script = "".join(line[2:] for line in lines if line.startswith("$ "))
    shown = "".join(line for line in lines if not line.startswith("$ "))
    assert shell(f"exec 2>&1\n{script}").stdout == shown


def test_every_command_line_parses():
    script = "".join(blocks("sh")).replace("`relay`", "")
    lines = re.findall(r"(?<!')\brelay ((?:'[^'\n]*'|[^|<>)#\n])+)", script)
    assert len(lines) > 20
    for words in map(shlex.split, lines):
        name, *arguments = ["run", *words] if is_question(words) else words
        command = load_command(name)
        if hasattr(command, "commands") and arguments:
            command = command.commands[arguments.pop(0)]
        command.make_context(name, arguments)


def test_every_yaml_example_loads_and_fits_the_json_schema():
    schema = json.loads((ROOT / "profiles/relay.schema.json").read_text())
    for text in [*blocks("yaml"), *(path.read_text() for path in ROOT.glob("profiles/*.yaml"))]:
        Path("example.yaml").write_text(text)
        load_config(Path("example.yaml"), {})
        jsonschema.validate(yaml.safe_load(text), schema)
    for wrong in ({"modle": "m"}, {"max_steps": 0}, {"provider": "olama"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(
                {"profiles": {"p": {"provider": "ollama", "model": "m"} | wrong}}, schema
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
