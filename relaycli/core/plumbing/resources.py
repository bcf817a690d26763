"""The base of objects that open several things when they are made."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self


class HoldsResources:
    """Use it in a `with` block, or `close` it. If making it fails, it leaves nothing open."""

    _resources: ExitStack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def _opening(self) -> Iterator[None]:
        """What the block puts on `_resources` stays open if it succeeds."""
        with ExitStack() as self._resources:
            yield
            self._resources = self._resources.pop_all()
