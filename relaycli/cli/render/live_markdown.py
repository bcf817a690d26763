"""Showing an answer on a terminal while it arrives."""

import asyncio
from collections.abc import Iterable

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment, SegmentLines, Segments
from rich.text import Text

from relaycli.cli.render.markdown import MarkdownLines, Shown
from relaycli.cli.render.output import STDOUT
from relaycli.cli.render.screen import FRAMES_PER_SECOND, console_for, start_live
from relaycli.core.plumbing.text import printable


class LiveMarkdown:
    """Prints each line once it is whole, and redraws only the one that is still growing."""

    def __init__(self) -> None:
        self._console = console_for(STDOUT)
        self._lines = MarkdownLines(self._console.width)
        self._unprinted = ""
        # Not redrawn by rich's thread, which can erase lines that are printed at the same moment.
        self._live = start_live(self, self._console, auto_refresh=False)
        self._next_frame: asyncio.TimerHandle | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # Only what fits, since what has scrolled off the screen could not be erased.
        room = max(console.height - 2, 1)
        unfinished = printable(self._unprinted[-room * console.width :].removesuffix("\r"))
        texts = [text for text in self._lines.preview(unfinished)[-room:] if text]
        lines = [line for text in texts for line in console.render_lines(text, options, pad=False)]
        # The cursor rests on an empty line. After a full one, an echoed ^C would move it down.
        yield SegmentLines([*lines[-room:], []], new_lines=True)

    def feed(self, piece: str) -> None:
        self._unprinted += piece
        if self._next_frame is None:
            loop = asyncio.get_running_loop()
            self._next_frame = loop.call_later(1 / FRAMES_PER_SECOND, self._redraw)

    def close(self) -> None:
        if self._next_frame:
            self._next_frame.cancel()
        self._live.update("")
        self._live.stop()
        if self._unprinted and not self._unprinted.endswith("\n"):
            self._unprinted += "\n"
        self._print_whole_lines()
        self._print(self._lines.finish())

    def _redraw(self) -> None:
        self._next_frame = None
        self._print_whole_lines()
        self._live.refresh()

    def _print_whole_lines(self) -> None:
        whole, newline, self._unprinted = self._unprinted.rpartition("\n")
        if newline:
            self._print(self._lines.render(printable(whole + newline).split("\n")[:-1]))

    def _print(self, shown: Iterable[Shown]) -> None:
        parts = list(map(self._untouched, shown))
        if parts:
            self._console.print(*parts, crop=False)

    def _untouched(self, shown: Shown) -> RenderableType:
        """Keep rich from breaking a line or turning its tabs into spaces."""
        if not isinstance(shown, Text):
            return shown
        segments = Segment.apply_style(
            shown.render(self._console), self._console.get_style(shown.style)
        )
        return Segments([*segments, Segment.line()])
