"""Running a batch's rows through the provider's batch service.

Each round takes every unfinished row as far as the results so far allow, and records its replies
as any others. The batch's usual pass over the rows then finds all of them at hand.
"""

import math
import pickle
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import anyio

from relaycli.backends.batches.journal import Journal, Submission, owner_of
from relaycli.backends.batches.queue import BatchQueue
from relaycli.batch.estimate import Estimate
from relaycli.batch.keeper import Keeper, RowKey
from relaycli.batch.patience import OutOfPatienceError
from relaycli.batch.prompts import RenderedRow, row_key
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import DeferredError, ModelInvocationError
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    Status,
)
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.engine.job import OpenJob, Prompt
from relaycli.engine.pricing import Bill
from relaycli.engine.stack import backend_settings, build_batch_stack
from relaycli.engine.turn import TurnContext
from relaycli.plumbing.spool import Spool, SpooledList
from relaycli.plumbing.tasks import ignore


class Rounds:
    """Stands in for the `Keeper` of a run that uses the provider's batch service.

    `max_cost` is kept by estimate: a row is sent if those before it leave room.
    """

    def __init__(
        self, job: OpenJob, keeper: Keeper, wait: float, max_cost: float | None = None
    ) -> None:
        self.on_sent: Callable[[Submission], object] = ignore
        self.error: ModelInvocationError | None = None
        """What ended the rounds early."""
        self._job = job.with_options(
            on_step_finish=ignore, on_text=None, on_reasoning=ignore, on_notice=ignore
        )
        self._keeper = keeper
        self._wait = wait
        self._profile = job.runner.lead_profile(job.options.profile)
        self._journal = Journal(keeper.journal_folder)
        self._options = DEFAULT_OPTIONS
        self._queue: BatchQueue | None = None
        self._rows: SpooledList[RenderedRow] = SpooledList()
        self._replies = Spool()
        self._bill = Bill()
        self._max_cost = math.inf if max_cost is None else max_cost
        self._admitted: set[str] = set()

    @property
    def open_batches(self) -> list[Submission]:
        """Those that the run was still waiting for when it stopped."""
        return list(self._queue.awaited.values()) if self._queue else []

    @property
    def has_recorded(self) -> bool:
        return self._bill.calls > 0

    async def aclose(self) -> None:
        self._rows.close()
        self._replies.close()
        if self._queue:
            with anyio.CancelScope(shield=True):
                await self._queue.aclose()

    @asynccontextmanager
    async def row(self, key: RowKey, options: ModelInvocationOptions) -> AsyncIterator[TurnContext]:
        """Like `Keeper.row`. A call whose result has not come raises `DeferredError`."""
        row_id = self._keeper.row_id(key)
        live = _Built(partial(self._stack, row_id), self._job.options.profile)
        async with self._keeper.row(key, options, live) as context:
            yield context._replace(
                runtime=_AskedOnce(context.runtime, row_id, self._replies, self._bill)
            )

    async def run(
        self, rows: Iterator[RenderedRow], options: ModelInvocationOptions
    ) -> Iterator[RenderedRow]:
        """Send, wait and collect, until no row can go further. Return the same rows."""

        def again() -> Iterator[RenderedRow]:  # A template may not render the same way twice.
            yield from self._rows
            for row in rows:
                self._rows.append(row)
                yield row

        self._options = options
        unfinished: set[int] | None = None
        try:
            while True:
                async with self._journal.locked(options):
                    unfinished = await self._advance(
                        row for row in again() if unfinished is None or row.number in unfinished
                    )
                    if not (self._queue and self._queue.has_work):
                        break
                    await self._queue.submit()
                await self._queue.collect()
        except ModelInvocationError as error:
            self.error = error
            if error.retryable and error.retry_after != math.inf and self.open_batches:
                self.error = OutOfPatienceError(error, "The batch service keeps failing.")
        return again()

    async def _advance(self, rows: Iterable[RenderedRow]) -> set[int]:
        """Take each row as far as it goes. Return the numbers of those that wait for a result."""
        deferred: set[int] = set()
        finished: set[str] = set()
        reserved = 0.0
        activity = "storing results" if self._queue else "preparing requests"
        if self._queue:
            self._journal.mark_collected(self._queue.collected)
        for number, _, prompt, occurrence in rows:
            if not isinstance(prompt, Prompt):
                continue
            await self._options.pause(0)
            self._options.on_status(Status(f"{activity}, at row {number:,}"))
            key = row_key(self._job, prompt, occurrence)
            row_id = self._keeper.row_id(key)
            if self._bill.usd + reserved < self._max_cost:
                self._admitted.add(row_id)
            try:
                async with self.row(key, self._options) as context:
                    await self._job.turn(prompt, occurrence, self._options.wind_down, context).run()
            except DeferredError:
                deferred.add(number)
                reserved += self._estimate(prompt) if row_id in self._admitted else 0
                continue
            except ModelInvocationError as error:
                if error.code == "ABORTED" or not self._queue:  # As when there is no key.
                    raise
            finished.add(row_id)
        self._journal.release(finished)
        return deferred

    def _estimate(self, prompt: Prompt) -> float:
        if self._max_cost == math.inf:
            return 0
        estimate = Estimate(self._profile, batched=True, seen=self._bill)
        estimate.add(self._job.turn(prompt).first_request(), None)
        return estimate.bill().usd

    def _stack(self, row_id: str) -> ModelRuntime:
        credentials = self._job.runner.credentials
        settings = backend_settings(self._profile, credentials)
        if self._queue is None:
            create_service = self._profile.provider_record.batch_service
            assert create_service
            service = create_service(settings)
            self._queue = BatchQueue(service, settings, self._journal, self._options, self._wait)
            self._queue.on_sent = self.on_sent
        answer_from = partial(self._queue.reply_to, row_id, may_send=row_id in self._admitted)
        settings = replace(settings, answer_from=answer_from)
        return build_batch_stack(settings, self._job.options.profile, self._profile, credentials)


def count_uncollected(keeper: Keeper, keys: Iterable[RowKey]) -> int:
    """Count the rows that have no answer yet, but stand in a batch that was sent."""
    submissions = Journal(keeper.journal_folder).submissions()
    sent = {owner_of(request) for each in submissions for request in each.requests}
    keys = keys if sent else ()
    return sum(keeper.row_id(key) in sent and not keeper.first_reply(key) for key in keys)


class _Built:
    """Builds its runtime for each call.

    One that had learnt from a refusal would encode a request in another way than when it was
    sent, and so not find its result.
    """

    def __init__(self, build: Callable[[], ModelRuntime], id: str) -> None:
        self.id = id
        self._build = build

    def capabilities(self) -> ModelRuntimeCapabilities:
        return self._build().capabilities()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        return await self._build().invoke(request, options)


class _AskedOnce(Layer):
    """Repeats the replies of earlier rounds, so a paid one is not recorded again or a replay."""

    def __init__(self, inner: ModelRuntime, row_id: str, replies: Spool, bill: Bill) -> None:
        super().__init__(inner)
        self._row_id = row_id
        self._replies = replies
        self._bill = bill

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        key = self._row_id + invocation_digest(request)[-16:]
        if key in self._replies:
            kept: ModelInvocationResult = pickle.loads(self._replies[key])
            return kept
        result = await self.inner.invoke(request, options)
        self._replies[key] = pickle.dumps(result)
        if not result.replayed:
            self._bill.add(result)
        return result
