"""Following submitted batches to their end, and downloading their results."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio

from relaycli.backends.batches.backoff import Backoff
from relaycli.backends.batches.journal import Journal, Submission
from relaycli.backends.batches.service import BatchService, BatchState, Ending
from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import ModelInvocationOptions, Status
from relaycli.plumbing.jsontext import parse_json
from relaycli.plumbing.limits import MIB
from relaycli.plumbing.spool import Spool
from relaycli.wire.members import member

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.5, 60
# A service may still be taking in a request whose sender has gone.
_SETTLING_SECONDS, _SETTLING_SECONDS_A_MIB = 3, 0.5
_DOWNLOADS = 3


@dataclass
class _Watch:
    submission: Submission
    batch_ids: list[str]
    """Its batch, or after a doubt all that may be."""
    done: int = 0


class Collector:
    """Holds the results of the batches that it has followed, by their requests' keys."""

    def __init__(
        self,
        service: BatchService,
        journal: Journal,
        account: str,
        backoff: Backoff,
        options: ModelInvocationOptions,
    ) -> None:
        self._service = service
        self._journal = journal
        self._account = account
        self._backoff = backoff
        self._options = options
        self._results = Spool()
        self._endings: dict[str, Ending] = {}
        self.has_seen_a_batch = False
        self.sent_now: set[str] = set()
        """The nonces of this run's own batches, which it never sends a second time."""

    def close(self) -> None:
        self._results.close()

    def has(self, key: str) -> bool:
        return key in self._results or key in self._endings

    def reply(self, key: str) -> object:
        """Return a collected reply, or raise the failure that came in its place."""
        if key in self._results:
            return self._service.read_result(parse_json(self._results[key]))
        raise ModelInvocationError(*self._endings[key])

    async def collect(
        self, submissions: Iterable[Submission]
    ) -> list[tuple[Submission, BatchState]]:
        """Wait for all of these. Return those that were turned away for a full queue.

        They leave the journal, as does one that proves not to exist, so they can be sent again.
        """
        watches = [_Watch(each, await self._batch_ids(each)) for each in submissions]
        total = sum(watch.submission.count for watch in watches)
        started, turned_away = anyio.current_time(), []
        running = watches
        while True:
            for watch in running:
                if state := await self._check(watch):
                    turned_away.append((watch.submission, state))
            if not (running := [watch for watch in running if watch.batch_ids]):
                return turned_away
            done = sum(watch.done for watch in watches)
            self._options.on_status(Status(f"the provider has done {done:,} of {total:,} requests"))
            pause = (anyio.current_time() - started) / 10
            await self._backoff.sleep(min(max(pause, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))

    async def _batch_ids(self, submission: Submission) -> list[str]:
        if submission.batch_id:
            return [submission.batch_id]
        search = partial(self._backoff.retrying, partial(self._service.search, submission))
        if self._service.KEEPS_NONCE and (found := await search()):
            return found
        await self._backoff.sleep(
            _SETTLING_SECONDS + submission.size / MIB * _SETTLING_SECONDS_A_MIB
        )
        return await search()

    async def _check(self, watch: _Watch) -> BatchState | None:
        submission = watch.submission
        for batch_id in list(watch.batch_ids):
            try:
                state = await self._backoff.retrying(partial(self._service.state, batch_id))
                self.has_seen_a_batch, watch.done = True, state.done
                if not state.has_ended:
                    continue
                if state.queue_limit is not None:
                    watch.batch_ids.clear()
                    self._journal.remove(submission)
                    return state
                if await self._take(submission, state):
                    watch.batch_ids.clear()
                    return None
            except ModelInvocationError as error:
                if error.status != 404:
                    raise
            watch.batch_ids.remove(batch_id)
        if not watch.batch_ids:
            self._give_up(submission)
        return None

    async def _take(self, submission: Submission, state: BatchState) -> bool:
        """Download an ended batch. Return false if it is somebody else's."""
        is_ours = bool(submission.batch_id) or self._service.KEEPS_NONCE
        for _ in range(_DOWNLOADS):  # A download can stop short and seem whole.
            lines = 0
            for path in state.result_paths:
                lines += await self._backoff.retrying(partial(self._download, submission, path))
            if lines >= state.done or not state.result_paths:
                break
        if not (is_ours or any(key in self._results for key in submission.requests)):
            return False
        missing = (key for key in submission.requests if key not in self._results)
        self._endings.update(dict.fromkeys(missing, state.ending))
        return True

    async def _download(self, submission: Submission, path: str) -> int:
        """Keep the results that carry the submission's nonce. Return how many there are in all."""
        lines = 0
        with tempfile.TemporaryFile() as file:
            await self._service.api.download(path, file)
            file.seek(0)
            for line in file:
                with suppress(ValueError):
                    nonce, _, key = member(parse_json(line), "custom_id", str).partition("-")
                    lines += 1
                    if nonce == submission.nonce:
                        self._results[key] = line
        return lines

    def _give_up(self, submission: Submission) -> None:
        name = f"The batch {submission.batch_id}" if submission.batch_id else "A batch"
        if submission.account != self._account:
            raise ModelInvocationError(
                "AUTHENTICATION_FAILED",
                f"{name} was sent with another key, and this one does not find it. Collect it with"
                f" that key, or delete {self._journal.path(submission)} to pay for its rows again.",
            )
        if submission.batch_id and submission.nonce in self.sent_now:
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", f"{name} was accepted, but the provider does not find it"
            )
        if submission.batch_id:
            self._options.on_notice(f"{name} is gone from the provider, so it is sent again.")
        self._journal.remove(submission)
