"""The output of a long run: results on stdout and, for a terminal, a bar on stderr."""

import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import anyio

from relaycli.cli.render import output
from relaycli.cli.render.figures import joined
from relaycli.core.runtime import Status
from relaycli.plumbing.text import printable

_MAX_NOTICES = 10
_POLL_SECONDS = 0.002


class ProgressDisplay:
    """Writes results to stdout, and shows a bar on stderr if that is a terminal."""

    def __init__(self, total: int, unit: str) -> None:
        self._unit = unit
        self._started = time.monotonic()
        self._notices: set[str] = set()
        self._bar = None
        if output.is_terminal(output.STDERR):
            from rich import progress

            from relaycli.cli.render.screen import console_for

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(compact=True),
                progress.TextColumn("{task.description}", markup=False),
                console=console_for(output.STDERR),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: int, details: str = "") -> None:
        if self._bar:
            rate = done / (time.monotonic() - self._started)
            text = joined("left", f"{rate:,.1f} {self._unit}/s", details)
            self._bar.update(self._task, completed=done, description=text)

    def status(self, status: Status) -> None:
        if self._bar:
            share = f" {status.done / status.total:.0%}" if status.total else ""
            self._bar.update(self._task, description=printable(status.label) + share)

    def notice(self, text: str) -> None:
        """Print a warning, unless it is a repeat or ten have been printed already."""
        if text not in self._notices and len(self._notices) < _MAX_NOTICES:
            self._notices.add(text)
            with self._bar_hidden(output.STDERR):
                output.warn(text)

    async def write(self, data: bytes) -> None:
        """Write to stdout. Blocking on a slow reader would time out the calls under way."""
        with self._bar_hidden(output.STDOUT):
            for start in range(0, len(data), select.PIPE_BUF):
                while not select.select([], [output.STDOUT], [], 0)[1]:  # noqa: ASYNC110
                    await anyio.sleep(_POLL_SECONDS)
                output.write(data[start : start + select.PIPE_BUF])

    @contextmanager
    def _bar_hidden(self, descriptor: int) -> Iterator[None]:
        bar = self._bar if output.is_terminal(descriptor) else None
        if bar:
            bar.stop()
        yield
        if bar:
            bar.start()
