"""The .cmd files that npm installs programs as. npm's own code writes them here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from relaycli.core.plumbing.process import run_process
from relaycli.core.system.programs import named, quoted, setting_variables, split_command, startable
from tests.support.command import DATA, relay
from tests.support.system import only_on_windows

pytestmark = [only_on_windows, pytest.mark.anyio]

ODD_ARGUMENTS = ['a "b" & echo c>made', "%PATH% !PATH! ^", "two\nlines", "", "ends\\", "é 日本"]
PRINT_ARGUMENTS = "console.log(JSON.stringify(process.argv.slice(2)))"


@pytest.fixture
def install(monkeypatch):
    """Install a program as `npm install --global` does, in a folder on the PATH."""
    folder = Path("npm (all users)").absolute()
    monkeypatch.setenv("PATH", f"{folder};{os.environ['PATH']}")
    node = Path(shutil.which("node"))

    def write(name, file, content):
        target = folder / "node_modules" / name / file
        target.parent.mkdir(parents=True)
        target.write_bytes(content)
        cmd_shim = node.parent / "node_modules/npm/node_modules/cmd-shim"
        script = "const [, shim, from, to] = process.argv; require(shim)(from, to)"
        subprocess.run([node, "-e", script, cmd_shim, target, folder / name], check=True)
        return target

    return write


async def test_arguments_reach_a_script_as_they_are(install):
    install("tool", "cli.js", f"#!/usr/bin/env node\n{PRINT_ARGUMENTS}".encode())
    done = await run_process(["tool", *ODD_ARGUMENTS])
    assert json.loads(done.stdout) == ODD_ARGUMENTS
    assert not Path("made").exists()


def test_a_native_program_and_an_interpreters_flags(install):
    program = install("native", "native.exe", b"MZ")
    assert startable(["native", "a&b"]) == [str(program), "a&b"]
    script = install("flags", "cli.js", b"#!/usr/bin/env -S node --no-warnings\n")
    assert startable(["flags"])[1:] == ["--no-warnings", str(script)]


async def test_any_other_cmd_file_gets_only_plain_arguments():
    Path("tools").mkdir()
    Path("tools/own.cmd").write_text("@echo %*\n")
    assert (await run_process(["./own", "plain"], cwd="tools")).stdout == "plain\n"
    for argument in ODD_ARGUMENTS[:3]:
        with pytest.raises(OSError, match="cmd.exe runs own.cmd, and would not pass"):
            await run_process(["./own", argument], cwd="tools")


def test_the_working_folder_is_not_searched():
    Path("claude.cmd").write_text("@echo planted\n")
    with pytest.raises(FileNotFoundError):
        startable(["claude"])


def test_a_script_needs_its_interpreter():
    Path("tool.py").write_text("")
    with pytest.raises(OSError, match="Put its interpreter before it"):
        startable(["./tool.py"])


def test_a_cli_login_gets_its_schema_whole(install):
    cases = map(json.loads, (DATA / "harness/claude-code.jsonl").read_bytes().splitlines())
    reply = next(case["stdout"] for case in cases if case["name"] == "structured")
    noted = json.dumps(str(Path("arguments.json").absolute()))
    script = f"""#!/usr/bin/env node
require("fs").writeFileSync({noted}, JSON.stringify(process.argv))
process.stdout.write({json.dumps(reply)})
"""
    install("claude", "cli.js", script.encode())
    schema = {"type": "object", "description": " ".join(ODD_ARGUMENTS)}
    Path("schema.json").write_text(json.dumps(schema))
    done = relay("run", "ask", "Where?", "--schema", "schema.json", "-m", "claude-code:sonnet")
    assert json.loads(done.stdout) == {"city": "Oslo", "n": 1}
    arguments = json.loads(Path("arguments.json").read_bytes())
    sent = json.loads(arguments[arguments.index("--json-schema") + 1])
    assert sent["description"] == schema["description"]


def test_commands_are_read_and_written_as_windows_users_type_them(monkeypatch):
    assert split_command(f'"{sys.executable}" C:\\a\\b.py') == [sys.executable, "C:\\a\\b.py"]
    monkeypatch.delenv("SHELL")
    line = setting_variables({"A": quoted("it's $5"), "B": named("TOKEN", "http://h/", "/v1")})
    assert line == """$env:A = 'it''s $5'; $env:B = "http://h/${env:TOKEN}/v1\""""
