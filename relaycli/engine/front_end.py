"""What differs between the callers of the library: Python code, the command and pytest."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from relaycli.config.discovery import LoadedConfig, load_config
from relaycli.config.model import Config
from relaycli.config.trust import Approval
from relaycli.core.advice import Advice, Wording
from relaycli.core.errors import UsageError

if TYPE_CHECKING:
    from relaycli.store.cassette import Cassette
    from relaycli.store.matcher import CassetteMode
    from relaycli.store.records import Record

_LOG = logging.getLogger("relaycli")

PathLike = str | os.PathLike[str]


class FrontEnd:
    """How to find the user's files, and how to talk to the user.

    This base class is for Python callers: it logs, and it cannot ask.
    """

    wording: ClassVar[Wording] = {}

    @property
    def environment(self) -> Mapping[str, str]:
        """The variables from which keys and base URLs are taken."""
        return os.environ

    def load_config(self, profiles_file: Path | None) -> LoadedConfig:
        """Load the named profiles file, or else the ones that apply in the working directory."""
        return load_config(profiles_file, os.environ)

    def note(self, text: str) -> None:
        """Tell the user of a choice that was made for them."""
        _LOG.warning("%s", text)

    def warn(self, text: str) -> None:
        """Tell the user of something that is probably wrong."""
        _LOG.warning("%s", text)

    def note_use(self, record: "Record") -> None:
        """Hear of a record that was replayed or written."""

    def note_miss(self, message: str) -> None:
        """Hear of a replay miss, which is then raised."""

    def obtain(self, approval: Approval) -> None:
        """Get a profiles file approved, or raise `UsageError`."""
        raise approval.denial()

    def ask_for_default(self, config: Config) -> str | None:
        """Have the user choose a model, where none is configured. `None` if nobody can be asked."""
        return None


class CassetteChoice(NamedTuple):
    """The cassette that the caller asked for, if any. Nothing is opened until `open`."""

    path: Path | None = None
    mode: "CassetteMode" = "auto"
    any_model: bool = False
    rerun_tools: bool = False
    already_open: "Cassette | None" = None
    is_named: bool = True
    """False for a file that relay chose."""
    cassette_class: "type[Cassette] | None" = None

    @classmethod
    def from_options(
        cls,
        *,
        record: PathLike | None = None,
        replay: PathLike | None = None,
        cassette: "PathLike | Cassette | None" = None,
        any_model: bool = False,
        rerun_tools: bool = False,
    ) -> Self:
        """Read the three ways to name a cassette, of which at most one may be used."""
        if sum(named is not None for named in (record, replay, cassette)) > 1:
            raise UsageError(Advice.ONE_CASSETTE)
        if cassette is not None and not isinstance(cassette, str | os.PathLike):
            if any_model or rerun_tools:
                raise UsageError("Give any_model and rerun_tools to the Cassette when you open it")
            return cls(cassette.path, cassette.mode, already_open=cassette)
        path = record or replay or cassette
        mode: CassetteMode = "record" if record else "replay" if replay else "auto"
        return cls(Path(path) if path else None, mode, any_model, rerun_tools)

    def at(self, path: Path, mode: "CassetteMode") -> Self:
        """Return the same options for a file and a mode of relay's choosing."""
        return self._replace(path=path, mode=mode, is_named=False)

    def for_preview(self) -> Self | None:
        """Return where a dry run may look for earlier answers, if a run would use any."""
        if self.path is None:
            return self
        return (
            self.at(self.path, "replay") if self.mode != "record" and self.path.is_file() else None
        )

    def open(
        self, front_end: FrontEnd, masks: Sequence[str] = ()
    ) -> "AbstractContextManager[Cassette | None]":
        """Open the cassette for a `with` block. One that the caller opened is left open."""
        if self.already_open or self.path is None:
            return nullcontext(self.already_open)
        from relaycli.store.cassette import Cassette

        cassette = (self.cassette_class or Cassette)(
            self.path,
            self.mode,
            any_model=self.any_model,
            rerun_tools=self.rerun_tools,
            on_notice=front_end.warn,
        )
        cassette.wording = front_end.wording
        cassette.on_use, cassette.on_miss = front_end.note_use, front_end.note_miss
        if masks and self.is_named:
            from relaycli.store.masks.masker import Masks

            cassette.masks = Masks(masks)
        return cassette
