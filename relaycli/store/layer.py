"""The outermost layer of a stack: it answers from a cassette, and builds the rest on a miss."""

import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial

from relaycli.core.errors import CassetteError, ModelInvocationError, UnrecordedError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import timestamp
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.store import refusals
from relaycli.store.attachments import StoredFile
from relaycli.store.masks.calls import MaskedCall
from relaycli.store.masks.checks import OCCURRENCES_OF_A_VARIANT
from relaycli.store.masks.sealing import can_unseal
from relaycli.store.matcher import Repeats
from relaycli.store.protocol import Store
from relaycli.store.records import Invocation, Source, recorded_result


class CassetteRuntime:
    """Replays what a store has, and records what it lacks.

    `sources` say who answers for each of the target's candidates, by name. `live` builds the rest
    of the stack, and is called only on a miss.

    `is_scored` is for an eval. It takes each call's first answer, complete or not, since asking
    until it passes would raise the score.
    """

    def __init__(
        self,
        store: Store,
        target: str,
        sources: Mapping[str, Source],
        live: Callable[[], ModelRuntime],
        *,
        is_scored: bool = False,
    ) -> None:
        self.id = f"cassette:{target}"
        self._store = store
        self._target = target
        self._sources = sources
        self._live = live
        self._is_scored = is_scored

    def capabilities(self) -> ModelRuntimeCapabilities:
        if self._store.mode == "replay":
            return ModelRuntimeCapabilities.native(streaming=False)
        return self._live().capabilities()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        store, asked = self._store, self._asked(options)
        call = store.masked_call(request.to_json(), asked)
        calls = store.calls(call.digest, asked, first=self._is_scored)
        with options.cancellable(), self._occurrence(call, calls, options) as occurrence:
            # Settled before the lock, so that a client's retry waits for its first attempt.
            if options.repeats_last and store.mode == "auto":
                occurrence = min(occurrence, calls.last())
            async with store.matcher.lock_request(call.digest, occurrence, *self._sources.values()):
                result = self._recorded(call, calls, occurrence, options)
                if result is None:
                    result = await self._ask(request, call, calls, occurrence, options)
        if warning := store.masks.warning(is_replay=result.replayed):
            store.masks.clear_warning()
            options.on_notice(warning)
        return result

    @contextmanager
    def _occurrence(
        self, call: MaskedCall, calls: Repeats[Invocation], options: ModelInvocationOptions
    ) -> Iterator[int]:
        """Number a call. Rows that differ only in masked values still get an answer each."""
        if options.occurrence is not None:
            yield call.variant + options.occurrence
            return
        first, counted_as = 0, call.digest
        if call.variant and calls.at(call.variant):
            first, counted_as = call.variant, call.unmasked_digest
        with self._store.matcher.next_occurrence(counted_as) as count:
            yield first + count

    def _asked(self, options: ModelInvocationOptions) -> Collection[Source]:
        store = self._store
        if options.fits_only_model and store.mode == "replay" and len(store.fingerprints) == 1:
            return [Source(fingerprint) for fingerprint in store.fingerprints]
        return self._sources.values()

    def _recorded(
        self,
        call: MaskedCall,
        calls: Repeats[Invocation],
        occurrence: int,
        options: ModelInvocationOptions,
    ) -> ModelInvocationResult | None:
        if self._store.mode == "record":
            return None
        result_of = cache(lambda record: recorded_result(call.restored(record)))

        def is_good(record: Invocation) -> bool:
            if not can_unseal(record.result_json):
                return False
            if self._is_scored:
                return True
            if record.refusal_status:
                return False
            return not options.accepts or options.accepts(result_of(record))

        if self._is_scored and self._store.mode == "replay":
            occurrence = self._recorded_repeat(call, calls, occurrence)
        match = self._store.matcher.match(calls, occurrence, is_good)
        if match is None:
            return None
        _, record = match
        if record.refusal_status:
            raise refusals.as_error(call.restored(record))
        return result_of(record)

    def _recorded_repeat(
        self, call: MaskedCall, calls: Repeats[Invocation], occurrence: int
    ) -> int:
        """Return the occurrence that holds this very repeat. No other repeat may stand for it."""
        if calls.at(occurrence):
            return occurrence
        last = calls.last()
        if not calls.at(last):
            return occurrence  # The request itself is missing, which is explained later.
        repeat = occurrence - call.variant
        if not calls.at(call.variant):  # It was recorded with other masked values.
            occurrence = last - last % OCCURRENCES_OF_A_VARIANT + repeat
            if calls.at(occurrence):
                return occurrence
        raise self._store.miss(f"The cassette has this request, but not its repeat {repeat + 1}.")

    async def _ask(
        self,
        request: ModelInvocationRequest,
        call: MaskedCall,
        calls: Repeats[Invocation],
        occurrence: int,
        options: ModelInvocationOptions,
    ) -> ModelInvocationResult:
        if self._store.mode == "replay":
            shown = ModelInvocationRequest.model_validate(call.request) if call.variant else request
            raise self._store.miss_of_call(shown, self._target)
        # Read now, since the originals may be gone when the reply has been paid for.
        files = [self._held(part) for part in request.files]
        facts: JsonObject = {"at": timestamp(time.time())}
        if self._is_scored:
            facts["scored"] = True
        elif self._store.mode == "auto" and calls.at(occurrence):
            facts["retry"] = True
        try:
            result = await self._live().invoke(request, options)
        except ModelInvocationError as error:
            if self._is_scored and refusals.is_refusal(error):
                refusal = refusals.as_reply(error, next(iter(self._sources)))
                facts["refusalStatus"] = error.status or 400
                self._record(call, occurrence, refusal, files, facts)
            raise
        # No await from here on, so that a cancellation cannot lose a paid reply.
        if result.tool_calls:
            result = result.replace(record_id=secrets.token_hex(8))
        self._record(call, occurrence, result, files, facts)
        return result

    def _record(
        self,
        call: MaskedCall,
        occurrence: int,
        result: ModelInvocationResult,
        files: list[FilePart],
        facts: JsonObject,
    ) -> None:
        source = self._sources[result.profile or self._target]
        record = Invocation.encode(call.request, call.digest, result, source, occurrence, files)
        record["relay"] |= facts
        try:
            for part in filter(self._lacks, files):
                self._store.append(StoredFile.encode(part))
            self._store.append(call.masked(record))
        except CassetteError as error:
            raise UnrecordedError(str(error), result) from None

    def _lacks(self, part: FilePart) -> bool:
        return self._store.wants_file(part.sha256)

    def _held(self, part: FilePart) -> FilePart:
        return part.replace(source=partial(bytes, part.read())) if self._lacks(part) else part
