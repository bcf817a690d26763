"""Tracking a project's active runs, so that closing it can wait for them."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.runtime import CancelToken
from relaycli.runs.run import Run

_CLEAN_UP_SECONDS = 5


class ActiveRuns:
    """The runs in progress. One may outlive its project's block, as when a `gather` fails."""

    def __init__(self) -> None:
        self._cancel = CancelToken()
        self._runs: dict[anyio.Event, Run] = {}
        """Keyed by an event that is set when the run ends."""
        self._is_finishing = False

    @contextmanager
    def tracking(self, run: Run) -> Iterator[None]:
        """Count a run as active for the length of the block."""
        ended = anyio.Event()
        self._runs[ended] = run
        if self._is_finishing:
            run.stop.cancel()
        try:
            with self._cancel.guard():
                yield
        finally:
            del self._runs[ended]
            ended.set()

    async def finish(self, *, at_once: bool) -> None:
        """Let the calls in flight finish for a while, unless `at_once`. Then cancel the rest."""
        self._is_finishing = True
        for run in self._runs.values():
            run.stop.cancel()
        try:
            with anyio.move_on_after(0 if at_once else GRACE_SECONDS):
                await self._all_ended()
        finally:
            self._cancel.cancel()
            with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                await self._all_ended()

    async def _all_ended(self) -> None:
        while self._runs:
            await next(iter(self._runs)).wait()
