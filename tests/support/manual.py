"""Following a page of the manual from top to bottom, as a reader would.

CONTRIBUTING.md says what each kind of code block means.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.support.command import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The examples of the library's reference await at the top level.
RUN_PYTHON = """
import ast, asyncio, sys
code = compile(sys.argv[1], "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code, globals()):
    asyncio.run(coroutine)
"""


class Block(NamedTuple):
    language: str
    text: str
    before: str
    """The page up to this block."""

    @property
    def file_name(self):
        saved = re.search(r"Save\s+this\s+as\s+`([^`]+)`:\s*\Z", self.before)
        return saved[1] if saved else None


def blocks_of(page):
    text = page.read_text()
    found = re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [Block(block[1], block[2], text[: block.start()]) for block in found]


def matches(shown, output):
    pattern = re.escape(shown).replace("…\\\n", "(?:.*\n)?", shown.startswith("…\n"))
    return re.fullmatch(pattern.replace("…", ".*"), output, re.DOTALL)


class Reader(ExitStack):
    """Someone at a shell, whose folder and variables last from one block to the next."""

    def __init__(self, variables, *, compares_output=True):
        super().__init__()
        self._variables = variables
        self._compares_output = compares_output
        self._state = Path(self.enter_context(tempfile.TemporaryDirectory()), "state.sh")
        self._state.touch()
        self._python = ""

    def follow(self, page, languages=("sh", "console", "python")):
        for block in blocks_of(page):
            if block.file_name:
                self.run(f"printf %s {shlex.quote(block.text)} > {block.file_name}")
            elif block.language not in languages:
                continue
            elif block.language == "console":
                self._compare(block.text)
            elif block.language == "python":
                self._run_python(block.text)
            elif block.text.startswith("relay serve"):
                self._serve(block.text)
            else:
                self.run(block.text)

    def run(self, script, *, must_succeed=True):
        done = subprocess.run(
            self._bash(f"set -e\n{script}" if must_succeed else script),
            env=self._variables,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert "Traceback" not in done.stdout, done.stdout
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout

    def _bash(self, script):
        save = f'{{ export -p; echo "cd ${{PWD@Q}}"; }} > {self._state}'
        return ["bash", "-c", f". {self._state}\n{script}\n{save}"]

    def _compare(self, session):
        lines = session.splitlines(keepends=True)
        script = "".join(line[2:] for line in lines if line.startswith("$ "))
        shown = "".join(line for line in lines if not line.startswith("$ "))
        # A page shows the exit code wherever it is not 0.
        output = self.run(script, must_succeed="echo $?" not in script)
        assert matches(shown, output) or not self._compares_output, output

    def _run_python(self, source):
        """Each example may use the names of those before it."""
        self._python += source
        self.run(shlex.join(["python", "-c", RUN_PYTHON, self._python]))

    def _serve(self, command):
        """Leave the server running, and paste the lines that it prints."""
        script = f"exec {command.strip()} --port 0"
        server = self.enter_context(
            subprocess.Popen(self._bash(script), env=self._variables, stdout=subprocess.PIPE)
        )
        self.callback(server.terminate)
        self.run((server.stdout.readline() + server.stdout.readline()).decode())


def with_this_relay(variables):
    """Put the `relay`, `python` and `pytest` of the test run first on the PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{variables['PATH']}"
    return {**variables, "PATH": path}
