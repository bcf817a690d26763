"""The output of a long run: results on stdout and, for a terminal, a bar on stderr."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta

import anyio

from relaycli.cli.render import output
from relaycli.cli.render.figures import joined
from relaycli.cli.signals import graceful_stop
from relaycli.core.events import BatchSent, Event, Notice, Progress, Status, Waiting
from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.tasks import background_tasks
from relaycli.core.plumbing.text import counted, printable
from relaycli.core.system.streams import write_patiently
from relaycli.runs.run import Run

_MAX_NOTICES = 10
_FIRST_LINE_SECONDS, _LINE_SECONDS = 10, 30


class ProgressDisplay:
    """Writes results to stdout, and progress to stderr: as a bar, or as a line now and then."""

    def __init__(self, total: int, unit: str) -> None:
        self._total = total
        self._unit = unit
        self._done = 0
        self._details = self._waiting = self._row_progress = ""
        self._started = time.monotonic()
        self._notices: set[str] = set()
        self._bar = None
        if output.is_terminal(output.STDERR):
            from rich import progress

            from relaycli.cli.render.screen import console_for

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=console_for(output.STDERR),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task("", total=total)

    @contextmanager
    def _bar_shown(self) -> Iterator[None]:
        if self._bar:
            self._bar.start()
        try:
            yield
        finally:
            if self._bar:
                with suppress(OSError):
                    self._bar.stop()

    @asynccontextmanager
    async def running(self, run: Run, *, quietly: bool = False) -> AsyncIterator[None]:
        """Show a run's progress and events for the block. The first Ctrl-C or signal stops it.

        `quietly` is for a run that has no calls in flight to wait for.
        """

        def stop() -> None:
            run.stop.cancel()
            if not quietly:
                self._warn(
                    f"Stopping. Calls in flight get {GRACE_SECONDS} s; Ctrl-C again drops them."
                )

        with self._bar_shown(), graceful_stop(stop), run.events.listening(self._show):
            async with background_tasks() as group:
                if not self._bar:
                    group.start_soon(self._log_periodically)
                yield

    def update(self, done: int, details: str = "", cached: int = 0) -> None:
        """Set the progress. `cached` items took no time, so they are left out of the rate."""
        rate = (done - cached) / (time.monotonic() - self._started)
        pace = ""
        if rate:
            left = timedelta(seconds=round((self._total - done) / rate))
            pace = joined(f"{left} left", f"{rate:,.1f} {self._unit}/s")
        self._done, self._details = done, joined(pace, details)
        self._redraw()

    def _show(self, event: Event) -> None:
        match event:
            case Notice(text):
                self.notice(text)
            case Status():
                self._show_status(event)
            case Progress(text):
                self._row_progress = printable(text)
                self._redraw()
            case Waiting(reason):
                self._show_waiting(reason)
            case BatchSent(batch_id, count):
                with self._bar_hidden(output.STDERR):
                    output.note(
                        f"Sent {counted(count, 'request')} as {batch_id}, which can take a day."
                        " Ctrl-C detaches, and the same command collects."
                    )

    def _show_waiting(self, reason: str) -> None:
        """Say why the run has paused. An empty reason says that it goes on."""
        if bool(reason) != bool(self._waiting):
            self._warn(reason or "The server answers again.")
        self._waiting = reason
        self._redraw()

    def _redraw(self) -> None:
        if self._bar:
            text = (
                "waiting for the server"
                if self._waiting
                else joined(self._row_progress, self._details)
            )
            self._bar.update(self._task, completed=self._done, description=text)

    async def _log_periodically(self) -> None:
        await anyio.sleep(_FIRST_LINE_SECONDS)
        while True:
            done = f"{self._done:,} of {self._total:,} {self._unit}"
            output.note(joined(done, self._row_progress, self._waiting or self._details))
            await anyio.sleep(_LINE_SECONDS)

    def _warn(self, text: str) -> None:
        with suppress(OSError), self._bar_hidden(output.STDERR):  # The terminal may have hung up.
            output.warn(text)

    def _show_status(self, status: Status) -> None:
        share = f" {status.done / status.total:.0%}" if status.total else ""
        self._details = printable(status.label) + share
        if not self._done:  # Start-up time is left out of the rate.
            self._started = time.monotonic()
        self._redraw()

    def notice(self, text: str) -> None:
        """Print a warning, unless it is a repeat or ten have been printed already."""
        if text not in self._notices and len(self._notices) < _MAX_NOTICES:
            self._notices.add(text)
            self._warn(text)

    async def write(self, data: bytes) -> None:
        """Write to stdout without blocking the event loop, which would time out running calls."""
        with self._bar_hidden(output.STDOUT):
            await write_patiently(output.STDOUT, data)

    @contextmanager
    def _bar_hidden(self, descriptor: int) -> Iterator[None]:
        bar = self._bar if output.is_terminal(descriptor) else None
        if bar:
            bar.stop()
        yield
        if bar:
            bar.start()
