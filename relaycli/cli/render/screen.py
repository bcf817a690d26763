"""Terminal-only output, drawn with rich: a part of the screen that is redrawn, and a spinner."""

import os
from typing import TextIO

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from relaycli.cli.render.output import STDERR
from relaycli.core.events import Status
from relaycli.core.plumbing.text import printable

FRAMES_PER_SECOND = 12


def console_for(descriptor: int) -> Console:
    """Return a rich console that treats all text as plain."""
    file: TextIO = os.fdopen(descriptor, "w", encoding="utf-8", newline="\n", closefd=False)
    return Console(file=file, markup=False, emoji=False, highlight=False)


def start_live(renderable: RenderableType, console: Console, *, auto_refresh: bool) -> Live:
    """Start a display at the end of the screen, which is erased when it stops."""
    live = Live(
        renderable,
        console=console,
        transient=True,
        auto_refresh=auto_refresh,
        refresh_per_second=FRAMES_PER_SECOND,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    live.start()
    return live


class StatusSpinner:
    """A spinner on stderr, with a label and a download bar when there is one."""

    def __init__(self) -> None:
        self._spinner = Spinner("dots", style="dim")
        self._live = start_live(self._spinner, console_for(STDERR), auto_refresh=True)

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
