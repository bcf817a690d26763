"""A tape for a test that has no cassette yet, and may only have been renamed."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from relaycli.core.errors import RelayError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.recorder.requests import StoredRequest
from relaycli.recorder.tape import Tape
from relaycli.store.cassette_file import append
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.masks.masker import Masks
from relaycli.store.records import Record


class _LastUsed(FrontEnd):
    record: Record

    def note_use(self, record: Record) -> None:
        self.record = record


class RenamedTape(Tape):
    """Answers from former cassettes first. None of them is changed."""

    def look_in(self, paths: Sequence[Path], *, adopt: bool) -> None:
        """Name them, the likeliest first. With `adopt`, what is used is copied to its own."""
        self._last, self._adopts = _LastUsed(), adopt
        self._copied: set[tuple[Path | None, int]] = set()
        settings = self.settings._replace(strict=self.settings.strict or not self.is_replay)
        self._former = [Tape(CassetteChoice(p, "replay"), self._last, settings) for p in paths]

    @property
    def hosts(self) -> Collection[str]:
        with suppress(RelayError):
            return {*super().hosts, *self._former[0].hosts}
        return ()

    def look_again(self, request: StoredRequest, masks: Masks | None = None) -> bool:
        may_be_found = super().look_again(request)
        for former in self._former:
            with suppress(RelayError):
                may_be_found |= former.look_again(request, self.masks)
        return may_be_found

    def play(self, request: StoredRequest) -> JsonObject | None:
        for former in self._former:
            with suppress(RelayError):  # A damaged one is not this test's fault.
                response = former.play(request)
                if response and self._takes(former):
                    self.matcher.set_count(
                        request.match_key, former.matcher.count(request.match_key)
                    )
                    if self.exchanges is not None:
                        self.exchanges.append((request.json, response))
                    return response
        return super().play(request)

    async def finish(self, grace_seconds: float) -> None:
        await super().finish(grace_seconds)
        for former in self._former:
            former.close()

    def _takes(self, former: Tape) -> bool:
        record = self._last.record
        assert isinstance(record, RecordedExchange)
        assert self.path
        if record.is_worth_asking_again and not self.is_replay:
            return False
        self._former.sort(key=lambda each: each is not former)
        self.outcomes["from the cassette of a test that is gone"] += 1
        if self._adopts and (former.path, record.offset) not in self._copied:
            self._copied.add((former.path, record.offset))
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append(self.path, record.without_torn_line_mark())
            self._front_end.note_use(record)
        return True
