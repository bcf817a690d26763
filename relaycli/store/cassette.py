"""An open cassette."""

import os
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from relaycli.core.advice import Advice, Wording, advised, worded
from relaycli.core.errors import CassetteError, ReplayMissError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MIB
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.system.files import lock, unlock
from relaycli.core.types import ModelInvocationRequest
from relaycli.store import cassette_file
from relaycli.store.attachments import StoredFile
from relaycli.store.cassette_file import Damage, RecordReader
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.index import RecordIndex, index_key
from relaycli.store.kinds import typed_record
from relaycli.store.masks.calls import MaskedCall, remasked_call
from relaycli.store.masks.masker import Masks
from relaycli.store.matcher import CassetteMode, Matcher, Repeats
from relaycli.store.records import Invocation, Numbering, Rank, Record, RecordKey, Source
from relaycli.store.remasking import (
    Changes,
    KeyTemplate,
    Remask,
    changes_to,
    key_templates,
    keys_by_template,
    numberings,
    remask_file,
)
from relaycli.store.saved_index import INDEXED_SIZES, SavedIndex

_BYTES_READ_TO_EXPLAIN = 50 * MIB


class Cassette:
    """A cassette file, for a `Runner` to use.

    `record` always calls the model and `replay` never does; `auto` calls for what is missing.
    `any_model` lets another model's record fit. `rerun_tools` runs a tool again that a killed
    run had started. Only offsets stay in memory, so the file may be of any size.
    """

    def __init__(
        self,
        path: str | Path,
        mode: CassetteMode = "auto",
        *,
        any_model: bool = False,
        rerun_tools: bool = False,
        on_notice: Callable[[str], object] = ignore,
    ) -> None:
        if mode not in ("record", "replay", "auto"):
            raise UsageError(f"A cassette's mode is record, replay or auto, not {mode!r}")
        self.path = Path(path)
        self.mode: CassetteMode = mode
        self.rerun_tools = rerun_tools
        self.wording: Wording = {}
        """How the front end that opened it words advice in errors."""
        self.matcher = Matcher(mode)
        self.masks = Masks()
        """What is masked in the calls that relay itself makes."""
        self.on_use: Callable[[Record], object] = ignore
        """Gets each record that is found or written."""
        self.on_miss: Callable[[str], object] = ignore
        """Gets the message of each miss."""
        self.any_model = any_model
        self._on_notice = on_notice
        self.version = 0
        """Grows whenever the records that were read before may have changed or moved."""
        self._remasked: set[type[Record]] = set()
        self._changes: Changes = {}
        self._key_templates: list[KeyTemplate] | None = None
        self._numberings: dict[str, list[Numbering]] = {}
        self._ends_torn = self._has_learnt_masks = False
        self._bytes_read_to_explain = 0
        if mode != "replay":
            self._check_writable()
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def append(self, data: JsonObject) -> None:
        """Add one line to the file, under the lock that all writers share."""
        cassette_file.append(self.path, data, after_torn_line=self._ends_torn)
        self._ends_torn = False
        self.on_use(typed_record(data, 0, 0))

    def use(self, record: Record) -> None:
        """Report that a record was used, as it stands in the file."""
        if record.offset in self._changes:
            record = cassette_file.record_at(self._file, record.offset)
        self.on_use(record)

    def calls(
        self, digest: str, asked: Collection[Source], *, first: bool = False
    ) -> Repeats[Invocation]:
        """Return the latest records of this request that fit any of these sources, verified.

        With `first`, they are the ones that an eval scores.
        """
        tiers = [[rank] for rank in reversed(Rank)] if first else [list(Rank)]

        def at(occurrence: int) -> Invocation | None:
            fitting = self._fitting(asked)
            for ranks in tiers:
                keys = [(digest, source, occurrence, rank) for source in fitting for rank in ranks]
                record = self._last(keys, digest)
                if isinstance(record, Invocation):
                    self._verify(record)
                    return record
            return None

        def last() -> int:
            fitting = self._fitting(asked)
            return max((self._index.last_occurrence(digest, each) for each in fitting), default=0)

        return Repeats(at, last)

    def remask(self, kind: type[Record], remask: Remask) -> bool:
        """Mask the older records of one kind as today's are, once. Return whether any changed.

        A replay leaves the file alone, and keeps the changed records in memory.
        """
        if kind in self._remasked:
            return False
        self._remasked.add(kind)
        version = self.version
        if self.mode == "replay":
            self._change_in_memory(changes_to(self.lines(), remask))
        elif self._is_regular:
            try:
                remask_file(self.path, remask)
            except OSError as error:
                raise CassetteError(f"Cannot mask {self.path}: {error.strerror}") from None
            self._refresh()
        return self.version != version

    def masked_call(self, request: JsonObject, asked: Collection[Source]) -> MaskedCall:
        """Mask a request. If that may keep it from its record, the records are masked alike."""
        call = MaskedCall(self.masks, request)
        if call.variant or self.mode == "record" or not self._has_call(call.digest, asked):
            self._remask_calls()
        is_miss = self.mode == "replay" and not self._has_call(call.digest, asked)
        if is_miss and self._learn_masks():
            return self.masked_call(request, asked)
        if is_miss and self.learn_keys(self.masks, call.request):
            call = MaskedCall(self.masks, request)
        if call.digest in self._numberings:
            call.variant = self._recorded_variant(call, asked)
        return call

    def learn_keys(self, masks: Masks, request: JsonObject) -> bool:
        """Tell `masks` of keys that keep a request from its record. Return whether any do."""
        if self._key_templates is None:
            self._key_templates = key_templates(self.lines())
        known = len(masks.keys)
        masks.add_keys(keys_by_template(self._key_templates, request))
        return len(masks.keys) > known

    def exchanges(self, match_key: str) -> Repeats[RecordedExchange]:
        """Return the records of a program's request, verified."""
        offsets = self.repeats_of(match_key)
        return Repeats(
            lambda place: self.exchange_at(offsets[place]) if place < len(offsets) else None,
            lambda: max(len(offsets) - 1, 0),
        )

    @property
    def fingerprints(self) -> set[str]:
        """The fingerprints of the models that the cassette has calls of."""
        return {source.fingerprint for source in self._index.sources if source.fingerprint}

    def repeats_of(self, digest: str) -> Sequence[int]:
        """Return the offsets of the exchanges with this match key, in recorded order."""
        self._refresh()
        return self._index.repeats_of(digest)

    def exchange_at(self, offset: int) -> RecordedExchange:
        """Return the exchange at one of those offsets, verified."""
        record = self._record_at(offset)
        assert isinstance(record, RecordedExchange)
        self._verify(record)
        return record

    def miss(self, explanation: str = "") -> ReplayMissError:
        """Make the error for something that replay needs and this cassette lacks."""
        message = worded(advised(explanation, "\n", Advice.RECORD_MISSING), self.wording).strip()
        self.on_miss(message)
        return ReplayMissError(message)

    def miss_of_call(self, request: ModelInvocationRequest, target: str) -> ReplayMissError:
        """Make that error for a call, saying how it differs from the nearest record."""
        from relaycli.store.miss import explain_miss

        return self.miss(explain_miss(self, request, target) if self.may_explain_miss() else "")

    def may_explain_miss(self) -> bool:
        """Whether one more miss may be explained. That reads the whole file, so it is rationed."""
        self._bytes_read_to_explain += self.size
        return self._bytes_read_to_explain - self.size <= _BYTES_READ_TO_EXPLAIN

    def find(self, *key: Hashable) -> Record | None:
        """Return the latest record with this key."""
        self._refresh()
        return self._last([key], key[1])

    def has(self, *key: Hashable) -> bool:
        """Whether there is a record with this key, without reading it."""
        self._refresh()
        return self._index.offset_of(key, key[1]) >= 0

    def wants_file(self, sha256: str) -> bool:
        """Whether a file that a request sends is not in the cassette yet."""
        return not self.has(*StoredFile.key_for(sha256))

    @property
    def size(self) -> int:
        """The bytes of the file that have been indexed."""
        return self._reader.offset

    def lines(self, offset: int = 0) -> Iterator[Record]:
        """Read all records from the start, or from a line's offset."""
        self._file.seek(offset)
        for line in RecordReader(self._file, offset):
            if not isinstance(line, Record):
                continue
            if line.offset not in self._changes:
                yield line
            elif changed := self._changes[line.offset]:
                yield typed_record(cassette_file.parse_line(changed), line.number, line.offset)

    def _check_writable(self) -> None:
        """Raise now if the file cannot be written, and not after a call is paid for."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with cassette_file.locked(self.path):
                pass
        except OSError as error:
            message = f"Cannot write to the cassette {self.path}: {error.strerror}"
            raise UsageError(message) from None

    def _open(self) -> None:
        self._is_regular = self.path.is_file()
        # A pipe or a device that is written to has nothing to read.
        is_readable = self._is_regular or self.mode == "replay"
        self._file = cassette_file.open_seekable(self.path if is_readable else Path(os.devnull))
        status = os.fstat(self._file.fileno())
        is_large = self._is_regular and status.st_size in INDEXED_SIZES
        saved = SavedIndex.load(self.path, status) if is_large else None
        self._index = RecordIndex(self._file, saved)
        if saved:
            self._reader = RecordReader(self._file, status.st_size, saved.lines)
            return
        self._reader = RecordReader(self._file)
        if is_large:
            self._index.start_saving()
        try:
            is_whole = self._index_new_lines()
        except CassetteError:
            self.close()
            raise
        if is_large:
            index = self._index.finish_saving(self._reader.finished_lines)
            if is_whole and self.size == status.st_size:
                index.save(self.path, status)

    def _refresh(self) -> None:
        """Index what this process and others have appended since the last lookup."""
        if self.mode == "replay" or not self._is_regular:
            return
        try:
            current = self.path.stat()
        except FileNotFoundError:
            return
        same_file = os.path.samestat(current, os.fstat(self._file.fileno()))
        if not same_file or current.st_size < self.size:
            self.close()
            self._open()
            self.version += 1
        elif current.st_size > self.size:
            self._index_new_lines()

    def _index_new_lines(self) -> bool:
        """Return whether none of them was torn."""
        is_whole = True
        self._file.seek(self.size)
        # Without the lock, a line that is being written would look torn.
        lock(self._file.fileno(), shared=True)
        try:
            for line in self._reader:
                self._ends_torn = isinstance(line, Damage)
                if isinstance(line, Record):
                    self._index.add(line)
                elif line.torn:
                    is_whole = False
                    self._on_notice(line.describe(self.path))
                else:
                    raise self._damaged(line)
        finally:
            unlock(self._file.fileno())
        return is_whole

    def _has_call(self, digest: str, asked: Collection[Source]) -> bool:
        return any(
            self._has_occurrence(digest, source, self._index.last_occurrence(digest, source))
            for source in self._fitting(asked)
        )

    def _has_occurrence(self, digest: str, source: Source, occurrence: int) -> bool:
        keys = ((digest, source, occurrence, rank) for rank in Rank)
        return any(self._index.offset_of(key, digest) >= 0 for key in keys)

    def _recorded_variant(self, call: MaskedCall, asked: Collection[Source]) -> int:
        """Return the call's variant, or the one that its record got when masks were added."""
        sources = self._fitting(asked)
        for variant in (call.variant, *map(call.variant_by, self._numberings[call.digest])):
            if any(self._has_occurrence(call.digest, source, variant) for source in sources):
                return variant
        return call.variant

    def _learn_masks(self) -> bool:
        """Take up the built-in masks that the calls were stored with. Return whether any is new."""
        if self._has_learnt_masks:
            return False
        self._has_learnt_masks = True
        calls = (record for record in self.lines() if isinstance(record, Invocation))
        if not self.masks.add_built_in({name for call in calls for name in call.masks}):
            return False
        self._remasked.discard(Invocation)
        return True

    def _remask_calls(self) -> None:
        if Invocation in self._remasked:
            return
        # Secrets were masked in all calls that name their routing, so no pass is needed for those.
        if self.masks.rules or any(source.routing is None for source in self._index.sources):
            self.remask(Invocation, partial(remasked_call, self.masks))
            self._numberings = numberings(self.lines())

    def _change_in_memory(self, changes: Changes) -> None:
        if not changes:
            return
        self._changes |= changes
        self._index, self._key_templates = RecordIndex(self._file), None
        self.version += 1
        for record in self.lines():
            self._index.add(record)

    def _record_at(self, offset: int) -> Record:
        if line := self._changes.get(offset):
            return typed_record(cassette_file.parse_line(line), 0, offset)
        return cassette_file.record_at(self._file, offset)

    def _last(self, keys: Sequence[RecordKey], subject: Hashable) -> Record | None:
        offset = max((self._index.offset_of(key, subject) for key in keys), default=-1)
        if offset < 0 or index_key(record := self._record_at(offset)) not in keys:
            return None
        self.use(record)
        return record

    def _fitting(self, asked: Collection[Source]) -> list[Source]:
        self._refresh()
        known = self._index.sources
        return [each for each in known if self.any_model or any(map(each.fits, asked))]

    def _verify(self, record: Record) -> None:
        if reason := record.fault():
            number = next(seen.number for seen in self.lines() if seen.offset == record.offset)
            raise self._damaged(Damage(number, reason))

    def _damaged(self, damage: Damage) -> CassetteError:
        if damage.marker:
            return CassetteError(damage.describe(self.path))
        return CassetteError(
            f"{damage.describe(self.path)}\n"
            "The file is damaged, or is no cassette. Fix or delete that line, or use another file."
        )
