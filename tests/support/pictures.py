"""The README's pictures: the screen of a real terminal session, drawn as SVG."""

import itertools
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from html import escape
from pathlib import Path

from relaycli.models.backends.registry import DEMO_TARGET
from tests.support.command import ROOT
from tests.support.terminal import Terminal

COLUMNS = 116
CELL_WIDTH, LINE_HEIGHT, MARGIN = 7.8, 18, 14
COLOURS = {"default": "#e6edf3", "green": "#7ee787", "red": "#ff7b72", "brown": "#e3b341"}


@contextmanager
def shell_in(folder):
    """A terminal with a shell, in a copy of one of the project's folders."""
    with tempfile.TemporaryDirectory() as home:
        copy = shutil.copytree(ROOT / folder, Path(home, "copy"))
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        variables = [f"HOME={home}", f"PATH={path}", "LANG=C.UTF-8", "TERM=xterm-256color"]
        settings = ["RELAY_HISTORY=off", f"RELAY_MODEL={DEMO_TARGET}"]
        start = f"cd {shlex.quote(str(copy))}; PS1='$ ' exec sh"
        program = ["env", "-i", *variables, *settings, "sh", "-c", start]
        with Terminal(program=program, columns=COLUMNS) as terminal:
            yield terminal


def type_commands(terminal, *commands):
    terminal.wait_for("$")
    for number, command in enumerate(commands, 1):
        terminal.press(command + "\r")
        terminal.wait_for("\n$", times=number)


def spans(cells):
    """Each run of cells that look alike, placed by its column, so that any font lines up."""
    column = 0
    for (colour, is_bold), run in itertools.groupby(cells, lambda cell: (cell.fg, cell.bold)):
        text = "".join(cell.data for cell in run)
        if text.strip():
            fill = COLOURS.get(colour, "#79c0ff")
            weight = ' font-weight="bold"' if is_bold else ""
            place = f'x="{MARGIN + column * CELL_WIDTH:.1f}"'
            yield f'<tspan {place} fill="{fill}"{weight}>{escape(text.rstrip())}</tspan>'
        column += len(text)


def drawn(lines):
    width = round(COLUMNS * CELL_WIDTH + 2 * MARGIN)
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="13" '
        "font-family=\"Menlo, Consolas, 'DejaVu Sans Mono', monospace\">",
        '<rect width="100%" height="100%" rx="8" fill="#161b22"/>',
    ]
    for number, cells in enumerate(lines):
        baseline = MARGIN + number * LINE_HEIGHT + 13
        parts.append(f'<text y="{baseline}" xml:space="preserve">{"".join(spans(cells))}</text>')
    return "\n".join([*parts, "</svg>\n"])


def table():
    rows = "triage.yaml --each cases.csv"
    with shell_in("examples/triage") as terminal:
        type_commands(
            terminal,
            f"relay run {rows} -m large --keep input -o out.csv --replay calls.jsonl",
            "head -n 4 out.csv",
            f"relay eval {rows} --expect label -m small -m large --replay calls.jsonl 2>&1"
            " | tail -n 4",
        )
        return drawn(terminal.cells[:-1])


def chat():
    with shell_in("cassettes") as terminal:
        terminal.wait_for("$")
        terminal.press("relay chat --replay chat.jsonl\r")
        terminal.say("What is the capital of France?")
        terminal.say("Which river runs through it?")
        terminal.wait_for("\n>", times=3)
        last_prompt = terminal.text.splitlines().index(">")
        return drawn(terminal.cells[: last_prompt + 1])
