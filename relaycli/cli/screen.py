"""What only a terminal gets: live Markdown, and a spinner while it waits."""

import os
from typing import TextIO

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.progress_bar import ProgressBar
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from relaycli.cli.output import STDERR, STDOUT, printable
from relaycli.core.runtime import Status


def console_for(descriptor: int) -> Console:
    file: TextIO = os.fdopen(descriptor, "w", encoding="utf-8", closefd=False)
    return Console(file=file, markup=False, emoji=False, highlight=False)


def _live(renderable: RenderableType, console: Console) -> Live:
    live = Live(
        renderable,
        console=console,
        transient=True,
        refresh_per_second=12,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    live.start()
    return live


def markdown(text: str) -> Markdown:
    """Markdown that loses nothing: tags, line breaks and the targets of links all show."""
    rendered = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    rendered.parsed = parser.disable("reference").parse(printable(text))
    for inline in (child for token in rendered.parsed for child in token.children or ()):
        if inline.type == "softbreak":
            inline.type = "hardbreak"
    return rendered


class LiveMarkdown:
    """Prints each block once it is whole, and redraws only the one that is still growing."""

    def __init__(self) -> None:
        self._console = console_for(STDOUT)
        self._open_block = ""
        self._live = _live(self, self._console)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(markdown(self._open_block), options, pad=False)
        # What has scrolled off the screen could not be erased.
        yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)

    def feed(self, piece: str) -> None:
        self._open_block += piece
        if "\n" in piece:
            self._print_whole_blocks()

    def close(self) -> None:
        self._live.update("")
        self._live.stop()
        self._console.print(markdown(self._open_block))

    def _print_whole_blocks(self) -> None:
        lines = self._open_block.split("\n")
        tokens = markdown("\n".join(lines[:-1])).parsed
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if len(starts) > 1:
            self._open_block = "\n".join(lines[starts[-1] :])
            self._console.print(markdown("\n".join(lines[: starts[-1]])), "")


class Waiting:
    def __init__(self) -> None:
        self._spinner = Spinner("dots", style="dim")
        self._live = _live(self._spinner, console_for(STDERR))

    def show(self, status: Status) -> None:
        row = Table.grid(padding=(0, 1))
        cells: list[RenderableType] = [self._spinner, Text(printable(status.label), style="dim")]
        if status.total:
            figures = f"{status.done / 1e6:,.0f}/{status.total / 1e6:,.0f} MB"
            cells += [ProgressBar(status.total, status.done, width=20), Text(figures, style="dim")]
        row.add_row(*cells)
        self._live.update(row)

    def close(self) -> None:
        self._live.stop()
