"""The three packages, built and installed outside the checkout, and the example for vitest."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.real.conftest import USER_ENVIRONMENT, output_of
from tests.support.command import RELAY, ROOT
from tests.support.documents import write_pdf
from tests.support.upstream import Reply

OLD_LIBRARIES = ("openai<2", "click<8.2", "pytest-xdist")
SUITE = """
import openai, pytest

client = openai.OpenAI(max_retries=0)

@pytest.mark.parametrize("word", "abcd")
def test_it(word, relay):
    messages = [{"role": "user", "content": word}]
    relay.fail(503)
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(model="m", messages=messages)
    reply = client.chat.completions.create(model="m", messages=messages)
    assert reply.choices[0].message.content == relay.calls[0].text == "Paris"
"""


class Venv:
    def __init__(self, folder, python=sys.executable):
        self.folder = Path(folder).absolute()
        output_of(python, "-m", "venv", self.folder, env=USER_ENVIRONMENT)

    def pip(self, *arguments):
        return output_of(self.folder / "bin/pip", *arguments, env=USER_ENVIRONMENT)

    def size(self):
        files = (
            path for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink()
        )
        return sum(path.stat().st_size for path in files if path.suffix != ".pyc")

    def run(self, *command, env=None, cwd=None):
        path = {"PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        environment = os.environ | path | (env or {})
        return subprocess.run(
            command, env=environment, cwd=cwd, input="", capture_output=True, text=True
        )


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each is built by way of its source archive."""
    builder = Venv((folder := tmp_path_factory.mktemp("wheels")) / "builder")
    builder.pip("install", "build")
    for source in (ROOT, *sorted((ROOT / "packages").iterdir())):
        flags = ["--wheel"] if source == ROOT else []
        command = builder.folder / "bin/python", "-m", "build", *flags, "-o", folder, source
        output_of(*command, env=USER_ENVIRONMENT)
    return {path.name.partition("-")[0]: path for path in folder.glob("*.whl")}


@pytest.fixture(scope="module")
def slim(wheels, tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("slim"))
    empty = venv.size()
    venv.pip("install", "-c", ROOT / ".ci/constraints.txt", wheels["relaycli_slim"])
    venv.added_bytes = venv.size() - empty
    return venv


def test_the_slim_package_is_small_and_does_the_three_jobs(slim):
    assert slim.added_bytes <= 60e6
    shutil.copytree(ROOT / "examples", "examples")
    rows = "triage.yaml --each cases.csv -m large --replay calls.jsonl"
    program = f"{sys.executable} app.py 'What is the capital of France?'"
    for folder, command in (
        ("triage", f"run {rows} -o labelled.csv"),
        ("triage", f"eval {rows} --expect label -m small"),
        ("offline", f"exec --replay calls.jsonl --mask date -- {program}"),
        ("offline", "replay calls.jsonl --html page.html"),
    ):
        done = slim.run("relay", *shlex.split(command), cwd=f"examples/{folder}")
        assert done.returncode == 0, done.stderr


def test_a_tool_that_is_no_mcp_server_needs_no_extra(slim, upstream):
    target = "-m", "openai-compatible:m", "--base-url", upstream.url
    done = slim.run("relay", "run", "ask", "hi", "--tool", "read_file", *target)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("run ask -f files/a.pdf", "documents"),
        ("run ask --each files", "documents"),
        ("run ask --each rows.xlsx", "documents"),
        ("run ask --each rows.txt -o out.xlsx", "documents"),
        ("eval ask --each rows.txt -o out.parquet", "parquet"),
        ("run ask --each rows.parquet", "parquet"),
        ("run ask hi -m local:some/model", "local"),
        ("run ask --each rows.txt -m litellm:ollama/m", "litellm"),
        ("run ask hi --tool server --yes", "mcp"),
        ("conformance mine", "documents"),
        ("run ask --each rows.txt --schema label.json --agreement 95%", "agreement"),
    ],
)
def test_a_feature_outside_it_names_its_extra(slim, wheels, upstream, command, extra):
    Path("files").mkdir()
    write_pdf("files/a.pdf", "Invoice")
    for name in ("files/0.txt", "rows.txt", "rows.xlsx", "rows.parquet"):
        Path(name).write_text("Hello")
    Path("label.json").write_text('{"type": "object", "properties": {"ok": {"type": "boolean"}}}')
    mine = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    servers = {"server": {"command": ["x"]}}
    config = {"default": "mine", "profiles": {"mine": mine}, "mcp_servers": servers}
    Path("own.yaml").write_text(json.dumps(config))
    done = slim.run("relay", *command.split(), "--profiles", "own.yaml")
    assert done.returncode == 2, done.stderr
    assert f"install 'relaycli-slim[{extra}] @ {wheels['relaycli_slim'].as_uri()}'" in done.stderr
    assert not upstream.requests


@pytest.mark.parametrize(("version", "more"), [("3.9", ["pytest==7.2.2"]), ("3.13", ["mcp<2"])])
def test_the_small_plugin_changes_no_package(wheels, slim, provider, version, more):
    venv = Venv(".venv", ROOT / f".real/python{version}/bin/python")
    venv.pip("install", *OLD_LIBRARIES, *more)
    before = set(venv.pip("freeze").splitlines())
    venv.pip("install", wheels["pytest_relaycli"])
    [added] = before ^ set(venv.pip("freeze").splitlines())
    assert "relaycli" in added

    provider.script(Reply("Paris"))
    Path("test_app.py").write_text(SUITE)
    suite = "pytest", "--relay-capture", "-n", "2"
    found = {"RELAY_COMMAND": str(slim.folder / "bin/relay")}
    assert "4 recorded" in venv.run(*suite, "--relay-record", env=found | provider.variables).stdout
    provider.stop()
    assert "4 passed" in venv.run(*suite, "--relay-prune", env=found).stdout
    assert "4 passed" in venv.run(*suite[:2], env=found).stdout


def test_all_three_install_from_a_git_url_and_get_along(wheels):
    venv = Venv(".venv")
    url = f"git+file://localhost{ROOT}"  # Beside a name, pip 23 takes no URL without a host.
    venv.pip("install", f"{url}#subdirectory=packages/pytest-relaycli")
    venv.pip("install", f"{url}#subdirectory=packages/slim")
    Path("test_app.py").write_text("def test(relay): assert relay.run and relay.calls == []")
    assert "1 passed" in venv.run("pytest", "--relay-capture").stdout

    advice = venv.run(
        "relay", "run", "ask", "--each", "a.parquet", "-m", "ollama:m"
    ).stderr.splitlines()[-1]
    assert "relaycli-slim[parquet] @ git+" in advice
    venv.pip(*shlex.split(advice)[1:])
    assert (
        "extra"
        not in venv.run("relay", "run", "ask", "--each", "a.parquet", "-m", "ollama:m").stderr
    )

    for source in (url, wheels["relaycli"]):
        venv.pip("uninstall", "--yes", "relaycli", "relaycli-slim")
        venv.pip("install", "--no-deps", source)
        assert "1 passed" in venv.run("pytest", "--relay-capture").stdout


def test_the_example_for_vitest(provider):
    shutil.copytree(ROOT / "examples/vitest", ".", dirs_exist_ok=True)
    Path("node_modules").symlink_to(ROOT / ".real/node_modules")
    path = {"PATH": f"{Path(RELAY[0]).parent}{os.pathsep}{os.environ['PATH']}"}

    def vitest(**variables):
        command = ["node_modules/.bin/vitest", "run", "--no-cache"]
        environment = os.environ | path | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    provider.script(Reply("Paris"))
    assert (done := vitest(RELAY_MODE="record", **provider.variables)).returncode == 0, done.stderr
    provider.stop()
    assert vitest().returncode == 0
    test = Path("app.test.mjs")
    test.write_text(test.read_text().replace("France", "Spain"))
    assert "[-France?-]{+Spain?+}" in vitest().stderr
