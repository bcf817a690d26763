"""The runs that a project has in progress, which closing it must not cut off."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from relaycli.core.runtime import CancelToken
from relaycli.plumbing.limits import GRACE_SECONDS

_CLEAN_UP_SECONDS = 5


class ActiveRuns:
    """Runs may outlive their project's block, as when one task of a `gather` fails."""

    def __init__(self) -> None:
        self.wind_down = CancelToken()
        self._cancel = CancelToken()
        self._ends: set[anyio.Event] = set()

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Count the block as a run."""
        self._ends.add(ended := anyio.Event())
        try:
            with self._cancel.guard():
                yield
        finally:
            self._ends.remove(ended)
            ended.set()

    async def finish(self, *, at_once: bool) -> None:
        """Let the calls in flight finish for a while, unless `at_once`. Then cancel the rest."""
        self.wind_down.cancel()
        try:
            with anyio.move_on_after(0 if at_once else GRACE_SECONDS):
                await self._all_ended()
        finally:
            self._cancel.cancel()
            with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                await self._all_ended()

    async def _all_ended(self) -> None:
        while self._ends:
            await next(iter(self._ends)).wait()
