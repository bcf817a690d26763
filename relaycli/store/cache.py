"""The batch cache. An answer is kept under what made it, and under nothing else.

A row's file is named for its first request. So the cache costs nothing to open, however large it
is, and a row is found again whatever file it comes from.
"""

import hashlib
import tempfile
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import closing
from pathlib import Path

from relaycli.core.advice import Advice, Wording, advised
from relaycli.core.errors import ReplayMissError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.storage import cache_folder, cache_path
from relaycli.core.types import ModelInvocationRequest
from relaycli.store.cache_file import RowFile, sound_records
from relaycli.store.cache_v1 import FirstCache
from relaycli.store.kinds import typed_record
from relaycli.store.masks.calls import MaskedCall
from relaycli.store.masks.masker import Masks
from relaycli.store.matcher import CassetteMode, Matcher, Repeats
from relaycli.store.records import SCHEMA_VERSION, Invocation, Plan, Record, RecordKey, Source
from relaycli.store.tool_records import ToolRunRecord

_FORGET = "forget"
_VERSION_KEY, _VERSION = "cacheVersion", 3

Successors = Mapping[tuple[str | None, str | None], str]
"""The fingerprint that a profile has today, by its name and the one in its older records."""


def cache_root() -> Path:
    """Return the folder of versions 2 and 3. Version 1's files are in its parent."""
    return cache_path("batches") / "v2"


def require_writable_cache() -> None:
    """Raise `UsageError` now if answers could not be kept."""
    try:
        cache_folder("batches")
        cache_root().mkdir(mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_root()).close()
    except OSError as error:
        raise unwritable_cache(error) from None


def unwritable_cache(error: OSError) -> UsageError:
    """Make the error for a cache that cannot be written."""
    message = f"Cannot write to the cache {cache_root()}: {error.strerror}."
    return UsageError(advised(message, " ", Advice.CACHE_ELSEWHERE))


def row_path(root: Path, *key: object) -> Path:
    """Return the file for a row."""
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return root / f"{name[:2]}/{name[2:]}.jsonl"


def forget(
    path: Path, fingerprints: Collection[str], successors: Successors, *, marks: bool
) -> None:
    """Drop these models' answers for a row. Other models' stay.

    `marks` leaves a line that says so, which keeps version 1's answers from coming back.
    """
    if not (marks or path.exists()):
        return
    with closing(RowFile(path)) as file:
        if not file.try_to_lock():  # Another run is adding to it, so it cannot be rewritten.
            file.content = path.read_bytes()
            file.append(_forgetting(fingerprints))
            return
        file.rewrite(
            CachedRow(file.content, successors=successors).lines_without(fingerprints, marks=marks)
        )


def _forgetting(fingerprints: Iterable[str]) -> JsonObject:
    return {"schemaVersion": SCHEMA_VERSION, "kind": _FORGET, "of": " ".join(fingerprints)}


def _without_request(data: JsonObject) -> JsonObject:
    """A call as version 3 keeps it. The run that asks has the request, so its digest is enough."""
    return data | {"request": {}, _VERSION_KEY: _VERSION} if "request" in data else data


def _is_sound(call: Invocation) -> bool:
    return not (call.shape_fault() if call.data.get(_VERSION_KEY) == _VERSION else call.fault())


class CachedRow:
    """One row's records, as a `Store`. With no `file`, it only reads.

    `origins` has a digest of each tool whose runs are kept, by name. Other runs are not used.
    """

    mode: CassetteMode = "auto"

    def __init__(
        self,
        content: bytes,
        file: RowFile | None = None,
        *,
        masks: Masks | None = None,
        origins: Mapping[str, str] | None = None,
        first_cache: FirstCache | None = None,
        successors: Successors | None = None,
        rerun_tools: bool = False,
        wording: Wording | None = None,
    ) -> None:
        self.masks = masks or Masks()
        self.rerun_tools = rerun_tools
        self.wording = wording or {}
        self.matcher = Matcher(self.mode)
        self._file = file
        self._origins = origins
        self._first_cache = first_cache
        self._forgotten: set[str] = set()
        self._successors = successors or {}
        self._records: dict[RecordKey, Record] = {}
        self._replaced: list[Invocation] = []
        for record in sound_records(content):
            self._take(record)

    @property
    def fingerprints(self) -> set[str]:
        return {str(call.key[1]) for call in self._calls()}

    def append(self, data: JsonObject) -> None:
        if "kind" not in data:
            data = _without_request(data)
        elif origin := (self._origins or {}).get(data.get("name", "")):
            data = data | {"origin": origin}
        elif not isinstance(typed_record(data, 0, 0), Plan):
            return
        if self._file:
            self._file.append(data)
        self._take(typed_record(data, 0, 0))

    def find(self, *key: Hashable) -> Record | None:
        return self._records.get(key)

    def masked_call(self, request: JsonObject, asked: Collection[Source]) -> MaskedCall:
        return MaskedCall(self.masks, request, is_stored=False)

    def calls(
        self, digest: str, asked: Collection[Source], *, first: bool = False
    ) -> Repeats[Invocation]:
        def at(occurrence: int) -> Invocation | None:
            keys = [(digest, source.fingerprint, occurrence) for source in asked]
            is_known = any(key in self._records or key[1] in self._forgotten for key in keys)
            if self._first_cache and not is_known:
                for data in self._first_cache.lines_for(digest, occurrence):
                    self.append(data)
            calls = [*self._replaced, *self._calls()] if first else reversed(self._calls())
            return next((call for call in calls if call.key in keys and _is_sound(call)), None)

        return Repeats(at, lambda: max((call.occurrence for call in self._calls()), default=0))

    def wants_file(self, sha256: str) -> bool:
        """Return false: the cache stores no file, since a run that asks it has them all."""
        return False

    def miss(self, explanation: str = "") -> ReplayMissError:
        return ReplayMissError(explanation)

    def miss_of_call(self, request: ModelInvocationRequest, target: str) -> ReplayMissError:
        return self.miss()

    def lines_without(self, fingerprints: Collection[str], *, marks: bool) -> list[JsonObject]:
        """Return the lines that still count once these models' calls and tool runs are dropped."""
        marked = self._forgotten.union(fingerprints if marks else ())
        calls = [
            c
            for c in (*self._replaced, *self._calls())
            if c.key[1] not in fingerprints and _is_sound(c)
        ]
        callers = {call.id for call in calls if call.calls_tools}
        runs = (r for r in self._records.values() if isinstance(r, ToolRunRecord))
        return [
            *([_forgetting(sorted(marked))] if marked else []),
            *(_without_request(call.data) for call in calls),
            *(run.data for run in runs if run.invocation_id in callers),
        ]

    def _calls(self) -> list[Invocation]:
        return [record for record in self._records.values() if isinstance(record, Invocation)]

    def _take(self, record: Record) -> None:
        if record.kind == _FORGET:
            gone = str(record.data.get("of")).split()
            self._forgotten.update(gone)
            self._records = {k: r for k, r in self._records.items() if k[1] not in gone}
            self._replaced = [call for call in self._replaced if call.key[1] not in gone]
        elif not isinstance(record, ToolRunRecord) or self._is_current(record):
            record = self._migrated(record)
            replaced = self._records.pop(record.key, None)
            if isinstance(replaced, Invocation):
                self._replaced.append(replaced)
            self._records[record.key] = record

    def _migrated(self, record: Record) -> Record:
        """Give today's fingerprint to a record with no time, from before headers counted in it."""
        if not isinstance(record, Invocation) or "at" in (own := record.data.get("relay", {})):
            return record
        successor = self._successors.get((record.profile, record.key[1]))
        if not successor:
            return record
        return Invocation(record.data | {"relay": own | {"fingerprint": successor}})

    def _is_current(self, run: ToolRunRecord) -> bool:
        origin, name = str(run.data.get("origin")), str(run.data.get("name"))
        return self._origins is None or origin == self._origins.get(name)
