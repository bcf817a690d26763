"""Terminal-only output, drawn with rich: live Markdown and a spinner."""

import asyncio
import os
from typing import ClassVar, TextIO

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown, TableElement
from rich.progress_bar import ProgressBar
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from relaycli.cli.render.output import STDERR, STDOUT
from relaycli.core.events import Status
from relaycli.core.plumbing.text import printable

_FRAMES_PER_SECOND = 12


def console_for(descriptor: int) -> Console:
    """Return a rich console that treats all text as plain."""
    file: TextIO = os.fdopen(descriptor, "w", encoding="utf-8", closefd=False)
    return Console(file=file, markup=False, emoji=False, highlight=False)


def _live(renderable: RenderableType, console: Console, *, auto_refresh: bool) -> Live:
    live = Live(
        renderable,
        console=console,
        transient=True,
        auto_refresh=auto_refresh,
        refresh_per_second=_FRAMES_PER_SECOND,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    live.start()
    return live


class _FoldingTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar = Markdown.elements | {"table_open": _FoldingTable}


def markdown(text: str) -> Markdown:
    """Parse Markdown so that HTML tags, line breaks and link targets all stay visible."""
    rendered = _Markdown("", hyperlinks=False, code_theme="ansi_dark")
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    # References would vanish, and the other two decode characters that may not be printable.
    rendered.parsed = parser.disable(["reference", "autolink", "entity"]).parse(printable(text))
    for block in rendered.parsed:
        _keep_breaks_and_arithmetic(block.children or [])
    return rendered


def _keep_breaks_and_arithmetic(tokens: list[Token]) -> None:
    """Make soft line breaks hard, and keep the stars of `2*3*4` from becoming emphasis."""
    is_arithmetic: list[bool] = []
    for at, token in enumerate(tokens):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type in ("em_open", "strong_open"):
            is_arithmetic.append(at > 0 and tokens[at - 1].content[-1:].isdigit())
        if token.tag in ("em", "strong") and (
            is_arithmetic[-1] if token.nesting > 0 else is_arithmetic.pop()
        ):
            tokens[at] = Token("text", "", 0, content=token.markup)


class LiveMarkdown:
    """Prints each block once it is whole, and redraws only the one that is still growing."""

    def __init__(self) -> None:
        self._console = console_for(STDOUT)
        self._open_block = ""
        self._next_parse_at = 0
        # Not redrawn by rich's thread, which can erase lines that are printed at the same moment.
        self._live = _live(self, self._console, auto_refresh=False)
        self._next_frame: asyncio.TimerHandle | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # Only what fits, since what has scrolled off the screen could not be erased.
        room = max(console.height - 2, 1)
        first, *rest = self._open_block.split("\n")
        end = "\n".join(line[-room * console.width :] for line in [first, *rest[-room:]])
        lines = console.render_lines(markdown(end), options, pad=False)
        # The cursor rests on an empty line. After a full one, an echoed ^C would move it down.
        yield SegmentLines([*lines[-room:], []], new_lines=True)

    def feed(self, piece: str) -> None:
        self._open_block += piece
        if "\n" in piece and len(self._open_block) >= self._next_parse_at:
            self._print_whole_blocks()
            # Reparse less often as a block grows, to avoid quadratic work.
            self._next_parse_at = len(self._open_block) * 9 // 8
        if self._next_frame is None:
            loop = asyncio.get_running_loop()
            self._next_frame = loop.call_later(1 / _FRAMES_PER_SECOND, self._redraw)

    def close(self) -> None:
        if self._next_frame:
            self._next_frame.cancel()
        self._live.update("")
        self._live.stop()
        self._console.print(markdown(self._open_block))

    def _redraw(self) -> None:
        self._next_frame = None
        self._live.refresh()

    def _print_whole_blocks(self) -> None:
        lines = self._open_block.split("\n")
        tokens = markdown("\n".join(lines[:-1])).parsed
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if len(starts) > 1:
            self._open_block = "\n".join(lines[starts[-1] :])
            self._console.print(markdown("\n".join(lines[: starts[-1]])), "")


class StatusSpinner:
    """A spinner on stderr, with a label and a download bar when there is one."""

    def __init__(self) -> None:
        self._spinner = Spinner("dots", style="dim")
        self._live = _live(self._spinner, console_for(STDERR), auto_refresh=True)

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
