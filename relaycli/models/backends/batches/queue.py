"""Gathering requests into batches, round by round.

A back end whose `answer_from` is `BatchQueue.reply_to` sends nothing. It finds its reply among the
results so far, or else is deferred. So the same calls are simply made again after each round, and
whatever follows from a reply, such as a repair or another try after a rejection, joins the next.
"""

import hashlib
import math
import secrets
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from relaycli.core.errors import DeferredError, ModelInvocationError, UsageError
from relaycli.core.events import BatchSent
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, well_formed_json
from relaycli.core.plumbing.spool import Spool
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.system.files import temporary_file
from relaycli.models.backends.batches.backoff import Backoff
from relaycli.models.backends.batches.collector import Collector
from relaycli.models.backends.batches.journal import Journal, Submission, owner_of
from relaycli.models.backends.batches.service import BatchService, BatchState, Unanswered
from relaycli.models.backends.settings import ProviderSettings

_NONCE_BYTES = 6
_STREAMING = ("stream", "stream_options")
# Fewer than the usual four, so that a round of this size fits a limit in most scripts.
_BYTES_A_TOKEN = 3
_GROWTH = 1.5
# The service's own failures. A gateway's may come while the service is still at work.
_FINAL_STATUSES = (500, 503, 529)


class BatchQueue:
    """Sends requests to a batch service in rounds.

    A round is `reply_to` for each request while `gathering`, then `submit` and `collect`.
    Once a batch exists, failures of the service are waited out for `wait` seconds.
    """

    def __init__(
        self,
        service: BatchService,
        settings: ProviderSettings,
        journal: Journal,
        options: ModelInvocationOptions,
        wait: float,
    ) -> None:
        self.is_gathering = False
        self.last_result_id: str | None = None
        """Names the reply that `reply_to` gave last."""
        self.awaited: dict[str, Submission] = {}
        """The batches that this round waits for, by nonce."""
        self._service = service
        self._journal = journal
        self._options = options
        self._account = hashlib.sha256(json_bytes(settings.secrets)).hexdigest()[:8]
        self._unsent: dict[str, Spool] = {}
        self._packs: dict[str, list[str]] = {}
        self._pack_by_row: dict[str, str] = {}
        self._round_bytes = self._limit_bytes = math.inf

        def seconds_to_wait() -> float:
            return wait if self._collector.has_seen_a_batch else 0

        self._call_backoff = Backoff(options, seconds_to_wait)
        self._creation_backoff = Backoff(options, seconds_to_wait)
        self._queue_backoff = Backoff(options, seconds_to_wait)
        self._collector = Collector(service, journal, self._account, self._call_backoff, options)

    @property
    def collected(self) -> set[str]:
        return self._collector.collected

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Within the block, requests that have no result join the next round."""
        self.is_gathering = True
        self._packs, self._pack_by_row = {}, {}
        for submission in self._journal.submissions():
            self._note_packs(submission)
        try:
            yield
        finally:
            self.is_gathering = False

    def expect_pack(self, owner: str, rows: list[str]) -> None:
        """Note that an owner's request, which is about to be gathered, is for these rows."""
        self._packs[owner] = rows

    def pack_with(self, row: str) -> str | None:
        """Return the owner of a pack that has been sent with this row in it."""
        return self._pack_by_row.get(row)

    def rows_in(self, owner: str) -> list[str]:
        return self._packs[owner]

    def _note_packs(self, submission: Submission) -> None:
        for owner, rows in submission.wanted_packs().items():
            self._packs[owner] = rows
            self._pack_by_row.update(dict.fromkeys(rows, owner))

    def reply_to(
        self, owner: str, route: str, body: JsonObject, sent: JsonObject | None = None
    ) -> object:
        """Return the reply to a body, or raise its failure, or raise `DeferredError`.

        `owner` is up to 24 letters or digits, and tells equal requests apart. `sent` is what to
        send in place of the body, which still names the request.
        """
        data = _unstreamed(body)
        key = f"{owner}_{hashlib.sha256(route.encode() + data).hexdigest()[:20]}"
        if owner in self._packs:  # Whoever collects it may no longer have all of its rows.
            key = f"{owner}_pack"
        if self._collector.has(key):
            self.last_result_id = self._collector.result_id(key)
            return self._collector.reply(key)
        if self.is_gathering:
            self._gather(key, route, _unstreamed(sent) if sent else data)
        raise DeferredError

    def holds(self, result_id: str) -> bool:
        """Whether `reply_to` would give this very reply."""
        _, _, key = result_id.partition("-")
        return self._collector.result_id(key) == result_id

    async def submit(self, owners: Container[str] | None = None) -> None:
        """Send what has been gathered, or as much as the account's queue is known to take.

        With `owners`, the requests of all others are dropped.
        """
        try:
            for route, bodies in self._unsent.items():
                for keys in self._split(route, bodies, owners):
                    await self._send(route, bodies, keys)
                    if self._round_bytes < math.inf:
                        return
        finally:
            self._drop_unsent()

    async def collect(self) -> None:
        """Wait for this round's batches to end, and take their results."""
        over_limit = await self._collector.collect(self.awaited.values())
        self.awaited.clear()
        if over_limit:
            await self._shrink_rounds(*over_limit[0])
        else:
            self._queue_backoff.reset()
            self._round_bytes = min(self._round_bytes * _GROWTH, self._limit_bytes)

    async def cancel(self) -> None:
        """Ask the service to stop this round's batches."""
        for submission in self.awaited.values():
            if submission.batch_id:
                with suppress(ModelInvocationError):
                    await self._service.cancel(submission.batch_id)

    async def aclose(self) -> None:
        self._drop_unsent()
        self._collector.close()
        await self._service.api.aclose()

    def _gather(self, key: str, route: str, data: bytes) -> None:
        if submission := self._journal.submission_with(key):
            self.awaited[submission.nonce] = submission
        elif other := self._journal.uncollected_of(owner_of(key)):
            raise UsageError(
                "An uncollected batch has some of these rows with other settings, so they would be"
                " paid for twice. Run it as it was sent to collect it."
                f" {self._journal.how_to_give_up(other)}"
            )
        else:
            if route not in self._unsent:
                self._unsent[route] = Spool()
            self._unsent[route][key] = data

    def _drop_unsent(self) -> None:
        while self._unsent:
            self._unsent.popitem()[1].close()

    def _line(self, nonce: str, route: str, key: str, body: bytes) -> bytes:
        return self._service.line(f"{nonce}-{key}", route, body)

    def _split(
        self, route: str, bodies: Spool, owners: Container[str] | None
    ) -> Iterator[list[str]]:
        """Yield the keys of each batch."""
        max_bytes = min(self._service.MAX_BYTES, self._round_bytes)
        keys: list[str] = []
        size = 0
        for key, body in bodies.items():
            if owners is not None and owner_of(key) not in owners:
                continue
            length = len(self._line("00" * _NONCE_BYTES, route, key, body))
            if keys and (len(keys) == self._service.MAX_REQUESTS or size + length > max_bytes):
                yield keys
                keys, size = [], 0
            keys.append(key)
            size += length
        if keys:
            yield keys

    async def _send(self, route: str, bodies: Spool, keys: list[str]) -> None:
        nonce, owners = secrets.token_hex(_NONCE_BYTES), list(map(owner_of, keys))
        with temporary_file() as lines:
            lines.writelines(self._line(nonce, route, key, bodies[key]) for key in keys)
            submission = Submission(
                nonce=nonce,
                account=self._account,
                route=route,
                count=len(keys),
                size=lines.tell(),
                ticket=await self._call_backoff.retrying(partial(self._service.prepare, lines)),
                requests=keys,
                packs={each: self._packs[each] for each in owners if each in self._packs} or None,
            )
            self._note_packs(submission)
            while not await self._create(submission, lines):
                pass

    async def _create(self, submission: Submission, lines: BinaryIO) -> bool:
        """Try once. Return false if the batch was certainly not created, and may be tried again."""
        self._journal.save(submission)
        self.awaited[submission.nonce] = submission
        try:
            batch_id = await self._service.create(submission, lines)
        except ModelInvocationError as error:
            if was_rejected := _was_rejected(error):
                self._journal.remove(self.awaited.pop(submission.nonce))
            elif error.status in _FINAL_STATUSES:
                self._collector.failed_creations.add(submission.nonce)
            await self._creation_backoff.pause_after(error)
            return not was_rejected
        self.awaited[submission.nonce] = submission = submission.replace(batch_id=batch_id)
        self._journal.save(submission)
        self._creation_backoff.reset()
        self._collector.has_seen_a_batch = True
        self._options._context.emit(BatchSent(batch_id, submission.count))
        return True

    async def _shrink_rounds(self, submission: Submission, state: BatchState) -> None:
        """Send less at a time, after a batch was over the account's queue limit."""
        self._limit_bytes = (state.queue_limit or math.inf) * _BYTES_A_TOKEN
        is_past_limit = submission.size > self._limit_bytes
        self._round_bytes = self._limit_bytes if is_past_limit else submission.size / 2
        if submission.count > 1:
            self._options.on_notice(
                "The account's queue takes fewer tokens, so this goes in parts."
            )
        elif is_past_limit:
            message = (
                f"the request is too large for the account's queue: {state.unanswered.message}"
            )
            self._collector.fail(submission, Unanswered("INVALID_REQUEST", message))
        else:  # Other batches must be filling it.
            await self._queue_backoff.pause_after(ModelInvocationError(*state.unanswered))


def _was_rejected(error: ModelInvocationError) -> bool:
    """Whether a failure shows that nothing was created."""
    return error.unreachable or (
        300 <= (error.status or 0) < 500 and error.status not in (408, 409)
    )


def _unstreamed(body: JsonObject) -> bytes:
    return well_formed_json({name: value for name, value in body.items() if name not in _STREAMING})
