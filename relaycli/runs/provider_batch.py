"""A map whose calls go to the provider's batch service, at half the price.

The service is a transport under the usual stack. A call whose result has not come is deferred. The
map then looks ahead over the remaining items to gather their requests, sends them as one round,
waits for it, and tries the item again. Repairs and rejected requests simply join the next round.
"""

import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import anyio

from relaycli.core.errors import (
    DeferredError,
    GaveUpWaitingError,
    ModelInvocationError,
    RequestCancelledError,
)
from relaycli.core.events import Status
from relaycli.core.plumbing.spool import SpooledList
from relaycli.core.plumbing.tasks import ignore, is_async, maybe_await
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    CancelToken,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    PromptReuse,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelMessage
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.stack import backend_settings, build_stack
from relaycli.engine.turn import Turn
from relaycli.models.backends.batches.journal import Journal
from relaycli.models.backends.batches.queue import BatchQueue
from relaycli.models.backends.batches.transport import BatchTransport
from relaycli.models.layers.prompt_caching import PromptCaching
from relaycli.runs.map import Item, Map, Result, SharedByRun
from relaycli.runs.packing.pack import Savings, Terms
from relaycli.runs.packing.rounds import RoundPacker
from relaycli.runs.remembering import Remembering
from relaycli.runs.reporting import Reporting
from relaycli.runs.reservations import Reservations
from relaycli.runs.row_cache import RowCache
from relaycli.runs.row_key import RowKey

_HOOKS = ("on_step_finish", "on_text", "on_reasoning", "on_notice")


class _CollectedOnce(Layer):
    """Takes a kept reply, even a cut one, if asking again would only collect and charge it anew."""

    def __init__(self, inner: ModelRuntime, holds: Callable[[ModelInvocationResult], bool]) -> None:
        super().__init__(inner)
        self._holds = holds

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        def accepts(reply: ModelInvocationResult) -> bool:
            return not options.accepts or options.accepts(reply) or self._holds(reply)

        return await self.inner.invoke(request, options._replace(accepts=accepts))


class ProviderBatchMap(Map):
    """Takes one item at a time, since a call only looks its result up. Items must be picklable.

    A failure of the service is fatal, but the items whose results have come are still yielded.
    """

    runs_items_again = True

    def __init__(self, run: SharedByRun, recipe: str) -> None:
        super().__init__(run, recipe, concurrency=1)
        self._options = self.call_options(run.stop)
        self._journal = Journal()
        self._queue: BatchQueue | None = None
        self._reservations = Reservations(run.budget, self.events)
        self._resources = AsyncExitStack()
        self._hook_calls: Counter[tuple[str, str]] = Counter()
        self._finished_rows: set[str] = set()
        self._settled_items: set[int] = set()
        self._has_more_rounds = True
        self._packers: list[RoundPacker] = []

    @property
    def pending_requests(self) -> int:
        return sum(batch.count for batch in self._queue.awaited.values()) if self._queue else 0

    def _build_stack(self, runner: Runner, target: str) -> ModelRuntime:
        profile = runner.lead_profile(target)
        provider = profile.provider_record
        assert provider.batch_service
        try:
            settings = backend_settings(profile, runner.credentials)
            service = provider.batch_service(settings)
        except ModelInvocationError as error:  # As when there is no key.
            self._fail(error)
            raise DeferredError from None
        self._queue = BatchQueue(service, settings, self._journal, self._options, self._run.wait)
        self._resources.push_async_callback(self._queue.aclose)
        reserve = partial(self._reservations.add, profile)
        transport = BatchTransport(provider.create, settings, self._queue, on_deferred=reserve)
        stack = build_stack(transport, target, profile, runner.credentials, queue=None)
        if profile.caches_prompts:
            stack = PromptCaching(stack)
        return Reporting(stack, self.events, self._recipe)

    def packer(self, stack: ModelRuntime, terms: Terms, savings: Savings) -> ModelRuntime:
        assert self._queue
        assert isinstance(stack, Reporting)
        self._packers.append(RoundPacker(stack, terms, savings, self._queue))
        return self._packers[-1]

    def _finish_packs(self) -> None:
        """Call it once each row has been tried, and so has stored its piece of what has come."""
        for packer in self._packers:
            self._finished_rows |= packer.collected

    def prepare(
        self, cache: RowCache, keys: Callable[[], Iterable[RowKey]], *, fresh: bool
    ) -> None:
        if not self._queue:
            self._journal = Journal(cache.journal_folder)
        cache.prepare(forget=keys() if fresh else ())

    def prepare_row(self, cache: RowCache, key: RowKey, *, fresh: bool) -> None:
        cache.forget([key] if fresh else ())

    async def take_turn(
        self,
        cache: RowCache,
        key: RowKey,
        options: SessionOptions,
        messages: list[ModelMessage],
        stop: CancelToken,
        reuse: PromptReuse | None = None,
    ) -> SendResult:
        row_id = cache.row_id(key)
        async with cache.row(key, self._options) as context:
            kept = _CollectedOnce(context.runtime, self._holds)
            context = context._replace(
                runtime=Remembering(kept, row_id, self._replies), reuse=reuse
            )
            turn = Turn(context, self._without_repeats(options, row_id), messages, key.occurrence)
            try:
                result = await turn.run()
            except ModelInvocationError as error:
                if error.code != "ABORTED":
                    self._finished_rows.add(row_id)
                raise
        self._finished_rows.add(row_id)
        return result

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with super().running():
                yield
            if self._is_drained and not (self._run.stop.cancelled or self.fatal_error):
                self._finish_packs()
            if self._queue:
                with suppress(RequestCancelledError):
                    async with self._journal.locked(self._options):
                        self._journal.release(self._queue.collected, self._finished_rows)
        finally:
            with anyio.CancelScope(shield=True):
                await self._resources.aclose()

    async def results(
        self, items: Iterable[Item], call: Callable[[Item, CancelToken], Awaitable[Result]]
    ) -> AsyncIterator[tuple[Item, Result | ModelInvocationError]]:
        # Kept, since a template may not render the same way twice.
        drawn: SpooledList[Item] = SpooledList()
        self._resources.callback(drawn.close)
        undrawn = iter(items)

        def items_from(start: int) -> Iterator[tuple[int, Item]]:
            for index in count(start):
                if index == len(drawn):
                    try:
                        drawn.append(next(undrawn))
                    except StopIteration:
                        return
                yield index, drawn[index]

        async def call_until_answered(numbered: tuple[int, Item], _: CancelToken) -> Result:
            index, item = numbered
            while True:
                try:
                    return await call(item, self._run.stop)
                except DeferredError:
                    if not self._has_more_rounds:
                        raise
                await self._run_round(items_from(index), call)

        async for (_, item), outcome in super().results(items_from(0), call_until_answered):
            yield item, outcome

    async def _run_round(
        self,
        items: Iterable[tuple[int, Item]],
        call: Callable[[Item, CancelToken], Awaitable[object]],
    ) -> None:
        queue = self._queue
        assert queue  # Only its transport defers a call that may yet be sent.
        try:
            async with self._journal.locked(self._options):
                self._journal.release(queue.collected, self._finished_rows)
                with queue.gathering():
                    self.is_looking_ahead = True
                    await self._look_ahead(items, call)
                    for packer in self._packers:
                        await packer.flush()
                self._finish_packs()
                self._journal.release(queue.collected, self._finished_rows)
                await queue.submit(self._reservations.admit(is_awaiting=bool(queue.awaited)))
            self._has_more_rounds = bool(queue.awaited)
            await queue.collect()
        except ModelInvocationError as error:
            self._fail(error)
        finally:
            self.is_looking_ahead = False

    async def _look_ahead(
        self,
        items: Iterable[tuple[int, Item]],
        call: Callable[[Item, CancelToken], Awaitable[object]],
    ) -> None:
        """Take each item as far as the results so far allow."""
        activity = (
            "storing results" if self._queue and self._queue.collected else "preparing requests"
        )
        for index, item in items:
            if index in self._settled_items:
                continue
            await self._options.pause(0)
            self.events.emit(Status(f"{activity}, at row {index + 1:,}"))
            try:
                await call(item, self._run.stop)
            except DeferredError:
                continue
            except ModelInvocationError as error:
                if error.code == "ABORTED":
                    raise
            self._settled_items.add(index)

    def _holds(self, reply: ModelInvocationResult) -> bool:
        if not (self._queue and reply.batch_result_id):
            return False
        return self._queue.holds(reply.batch_result_id)

    def _fail(self, error: ModelInvocationError) -> None:
        self._has_more_rounds = False
        if error.retryable and error.retry_after != math.inf and self.pending_requests:
            error = GaveUpWaitingError(error, "The batch service keeps failing.")
        if not self._run.stop.cancelled:
            self.fatal_error = self.fatal_error or error

    def _is_fatal(self, error: ModelInvocationError) -> bool:
        """Only a cancellation is fatal, since the other results are already paid for."""
        return error.code == "ABORTED"

    def _without_repeats(self, options: SessionOptions, row_id: str) -> SessionOptions:
        """A row's turn starts over in each round. Call its hooks only for what is new."""

        def once(name: str, hook: Callable[[Any], object]) -> Callable[[Any], object]:
            calls = count(1)

            def call_if_new(argument: object) -> object:
                number = next(calls)
                if number <= self._hook_calls[row_id, name]:
                    return None
                self._hook_calls[row_id, name] = number
                return hook(argument)

            async def await_if_new(argument: object) -> None:
                await maybe_await(call_if_new(argument))

            return await_if_new if is_async(hook) else call_if_new

        hooks = {name: getattr(options, name) for name in _HOOKS}
        own: dict[str, Any] = {n: once(n, h) for n, h in hooks.items() if h not in (None, ignore)}
        return replace(options, **own)
