"""Following submitted batches to their end, and downloading their results."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import anyio

from relaycli.core.errors import ModelInvocationError
from relaycli.core.events import Status
from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.plumbing.limits import MIB
from relaycli.core.plumbing.spool import Spool
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.system.files import temporary_file
from relaycli.models.backends.batches.backoff import Backoff
from relaycli.models.backends.batches.journal import Journal, Submission
from relaycli.models.backends.batches.service import BatchService, BatchState, Unanswered
from relaycli.models.wire.members import member

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.5, 60
# A service may still be taking in a request whose sender has gone.
_SETTLING_SECONDS, _SETTLING_SECONDS_A_MIB = 30, 0.5
_LISTING_LAG_SECONDS = 3
_LONGEST_CREATION_SECONDS = 3600


@dataclass
class _Watch:
    submission: Submission
    settles_at: float
    batch_ids: list[str] = field(default_factory=list)
    """Its batch or, if it is unconfirmed, all that could match."""
    foreign: set[str] = field(default_factory=set)
    """Batches that turned out to be someone else's."""
    done: int = 0
    is_over: bool = False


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
        self._unanswered: dict[str, Unanswered] = {}
        self.has_seen_a_batch = False
        self.failed_creations: set[str] = set()
        """The nonces of failed creations that the service is known to have finished with."""
        self.collected: set[str] = set()
        """The nonces of the batches whose results are all here."""

    def close(self) -> None:
        self._results.close()

    def has(self, key: str) -> bool:
        return key in self._results or key in self._unanswered

    def result_id(self, key: str) -> str | None:
        """Return what names a collected reply among those of all batches."""
        if key not in self._results:
            return None
        return member(parse_json(self._results[key]), "custom_id", str)

    def reply(self, key: str) -> object:
        """Return a collected reply, or raise the failure that came in its place."""
        if key in self._results:
            return self._service.read_result(parse_json(self._results[key]))
        raise ModelInvocationError(*self._unanswered[key])

    def fail(self, submission: Submission, reason: Unanswered) -> None:
        """Fail those of a submission's requests that have no result."""
        missing = (key for key in submission.requests if key not in self._results)
        self._unanswered.update(dict.fromkeys(missing, reason))

    async def collect(
        self, submissions: Iterable[Submission]
    ) -> list[tuple[Submission, BatchState]]:
        """Wait for the batches to end. Return those that the account's queue limit rejected.

        They leave the journal, as does one that was never created, so they can be sent again.
        """
        started = anyio.current_time()
        watches = [_Watch(each, started + self._settling_seconds(each)) for each in submissions]
        running, over_limit = watches, []
        total = sum(watch.submission.count for watch in watches)
        while True:
            for watch in running:
                if state := await self._check(watch):
                    over_limit.append((watch.submission, state))
            running = [watch for watch in running if not watch.is_over]
            if not running:
                return over_limit
            label = f"the provider has done {sum(w.done for w in watches):,} of {total:,} requests"
            if not all(watch.batch_ids for watch in running):
                label = "making sure that an interrupted creation left no batch"
            self._options.on_status(Status(label))
            pause = (anyio.current_time() - started) / 10
            await self._options.pause(min(max(pause, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))

    def _settling_seconds(self, submission: Submission) -> float:
        """Return how long an unconfirmed batch may take to appear."""
        if self._journal.age(submission) > _LONGEST_CREATION_SECONDS:
            return 0
        if submission.nonce in self.failed_creations:
            return _LISTING_LAG_SECONDS
        return _SETTLING_SECONDS + submission.size / MIB * _SETTLING_SECONDS_A_MIB

    async def _check(self, watch: _Watch) -> BatchState | None:
        submission = watch.submission
        if not watch.batch_ids:
            await self._find(watch)
        for batch_id in list(watch.batch_ids):
            state = await self._backoff.retrying(partial(self._fetch, submission, batch_id))
            watch.done = state.done
            if not state.has_ended:
                continue
            if state.queue_limit is not None:
                watch.is_over = True
                self._journal.remove(submission)
                return state
            is_known = submission.batch_id or self._service.KEEPS_NONCE
            if is_known or any(key in self._results for key in submission.requests):
                watch.is_over = True
                self.fail(submission, state.unanswered)
                self.collected.add(submission.nonce)
                return None
            watch.batch_ids.remove(batch_id)
            watch.foreign.add(batch_id)
        return None

    async def _find(self, watch: _Watch) -> None:
        submission = watch.submission
        if submission.batch_id:
            watch.batch_ids = [submission.batch_id]
            return
        is_settled = anyio.current_time() >= watch.settles_at
        found = await self._backoff.retrying(partial(self._service.search, submission))
        watch.batch_ids = [each for each in found if each not in watch.foreign]
        if is_settled and not watch.batch_ids:
            if submission.account != self._account:
                raise self._collection_error(submission, "is not found")
            watch.is_over = True
            self._journal.remove(submission)

    async def _fetch(self, submission: Submission, batch_id: str) -> BatchState:
        """Return a batch's state, with all its results downloaded if it has ended."""
        try:
            state = await self._service.state(batch_id)
            self.has_seen_a_batch = True
            if state.has_ended:
                lines = sum([await self._download(submission, each) for each in state.result_paths])
                if lines < state.done:  # A download can stop short and seem whole.
                    problem = f"gave only {lines:,} of its {state.done:,} results"
                    raise self._collection_error(submission, problem)
        except ModelInvocationError as error:
            if error.status == 404:
                raise self._collection_error(
                    submission, f"is not found ({error.message})"
                ) from None
            raise
        return state

    async def _download(self, submission: Submission, path: str) -> int:
        """Keep the results that the submission still wants. Return how many there are in all."""
        lines, wanted = 0, set(submission.requests)
        with temporary_file() as file:
            await self._service.api.download(path, file)
            file.seek(0)
            for line in file:
                with suppress(ValueError):
                    nonce, _, key = member(parse_json(line), "custom_id", str).partition("-")
                    lines += 1
                    if nonce == submission.nonce and key in wanted:
                        self._results[key] = line
        return lines

    def _collection_error(self, submission: Submission, problem: str) -> ModelInvocationError:
        message = f"The batch {submission.batch_id or submission.nonce} {problem}."
        if is_other_account := submission.account != self._account:
            message += " It was sent with another key."
        message = f"{message} {self._journal.how_to_give_up(submission)}".rstrip()
        if is_other_account and not self.has_seen_a_batch:
            return ModelInvocationError("AUTHENTICATION_FAILED", message)
        return ModelInvocationError("PROVIDER_UNAVAILABLE", message, retryable=True)
