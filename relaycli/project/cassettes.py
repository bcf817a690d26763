"""The cassettes that a project's runs use: its own, or one that a run names."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.project.call_keywords import CassetteKeywords
from relaycli.project.keywords import RunOptions
from relaycli.project.overrides import options_among

if TYPE_CHECKING:
    from relaycli.store.cassette import Cassette
    from relaycli.store.matcher import CassetteMode, Matcher


class Cassettes:
    """Opens cassettes when they are first needed. The project's own then stays open."""

    def __init__(self, choice: CassetteChoice, front_end: FrontEnd, masks: Sequence[str]) -> None:
        self.choice = choice
        self._front_end = front_end
        self._masks = masks
        self._files = ExitStack()
        self._matchers: dict[tuple[Path, CassetteMode], Matcher] = {}

    @property
    def is_replay(self) -> bool:
        return self.choice.mode == "replay"

    @cached_property
    def own(self) -> "Cassette | None":
        return self._files.enter_context(self._open_new(self.choice))

    def choose(self, options: RunOptions) -> CassetteChoice:
        """Return the cassette that a run's options name, or else the project's."""
        given = options_among(options, CassetteKeywords)
        if not given:
            return self.choice
        if not given.keys() & {"record", "replay", "cassette"}:
            given["cassette"] = self.choice.already_open or self.choice.path
        return CassetteChoice.from_options(**given)

    def open(self, choice: CassetteChoice) -> "AbstractContextManager[Cassette | None]":
        if choice == self.choice:
            return nullcontext(self.own)
        return self._open_new(choice)

    def close(self) -> None:
        """Close the project's cassette. A later run opens it again."""
        self._matchers = {}
        vars(self).pop("own", None)
        self._files.close()

    @contextmanager
    def _open_new(self, choice: CassetteChoice) -> "Iterator[Cassette | None]":
        """Open a cassette. Runs share a matcher for each file, to number equal requests alike."""
        with choice.open(self._front_end, self._masks) as cassette:
            if cassette and not choice.already_open:
                key = (cassette.path.resolve(), cassette.mode)
                cassette.matcher = self._matchers.setdefault(key, cassette.matcher)
            yield cassette
