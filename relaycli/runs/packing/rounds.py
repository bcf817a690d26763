"""Packs in a provider's batch.

The batch's journal notes which rows each pack holds. So any later run can collect a row's answer,
whatever has become of the pack's other rows.
"""

from collections import defaultdict

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import DeferredError, ModelInvocationError
from relaycli.core.events import Charge, Event, Events
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.batches.queue import BatchQueue
from relaycli.runs.packing.pack import Pack, Savings, Terms, kind_of
from relaycli.runs.packing.packer import Packer
from relaycli.runs.reporting import Reporting


class _Gathered:
    """A pack of the next round, with the ids of its rows."""

    def __init__(self, pack: Pack, options: ModelInvocationOptions) -> None:
        self.pack, self.options = pack, options
        self.rows: list[str] = []


class RoundPacker(Packer):
    """Defers each row until its pack's result has come. Call `flush` before a round is sent."""

    def __init__(self, stack: Reporting, terms: Terms, savings: Savings, queue: BatchQueue) -> None:
        super().__init__(Reporting(stack.inner, Events(self._note), stack.recipe), terms, savings)
        self._events = stack.events
        self._collecting: str | None = None
        self._charges: defaultdict[str, list[Charge]] = defaultdict(list)
        """By a pack's first row. Two runs may collect a pack, but only one takes that row."""
        self.collected: set[str] = set()
        """The packs whose results it has taken."""
        self._queue = queue
        self._open: dict[str, _Gathered] = {}
        self._gathered_rows: set[str] = set()
        self._pieces: dict[str, ModelInvocationResult | ModelInvocationError] = {}

    async def flush(self) -> None:
        """Add the packs that are not full to the round."""
        while self._open:
            await self._gather(self._open.popitem()[1])
        self._gathered_rows.clear()

    def _note(self, event: Event) -> None:
        if isinstance(event, Charge) and self._collecting:
            self._charges[self._collecting].append(event)
        else:
            self._events.emit(event)

    async def _piece_for(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult | ModelInvocationError:
        row = options._context.row
        owner = self._queue.pack_with(row)
        if row not in self._pieces and owner:
            await self._collect(owner, request, options)
        if row in self._pieces:
            for charge in self._charges.pop(row, ()):
                self._events.emit(charge)
            return self._pieces[row]
        if self._queue.is_gathering and not owner and row not in self._gathered_rows:
            await self._join(row, request, options)
        raise DeferredError

    async def _join(
        self, row: str, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> None:
        kind = kind_of(request, self._terms)
        if kind in self._open and not self._open[kind].pack.has_room_for(request):
            await self._gather(self._open.pop(kind))
        if kind not in self._open:
            self._open[kind] = _Gathered(Pack(request, self._terms), options)
        gathered = self._open[kind]
        gathered.pack.add(request)
        gathered.rows.append(row)
        self._gathered_rows.add(row)

    async def _gather(self, gathered: _Gathered) -> None:
        owner = invocation_digest(gathered.rows)[-24:]
        self._queue.expect_pack(owner, gathered.rows)
        await self._take(owner, gathered.pack, gathered.options)

    async def _collect(
        self, owner: str, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> None:
        """Read a result. That takes only the pack's shape, so one row stands for them all."""
        pack = Pack(request, self._terms)
        for _ in self._queue.rows_in(owner):
            pack.add(request)
        await self._take(owner, pack, options)

    async def _take(self, owner: str, pack: Pack, options: ModelInvocationOptions) -> None:
        options = options._replace(_context=options._context._replace(row=owner))
        self._collecting = self._queue.rows_in(owner)[0]
        try:
            outcome = await self._send(pack, options)
        finally:
            self._collecting = None
        if isinstance(outcome, DeferredError):
            return
        self.collected.add(owner)
        for index, row in enumerate(self._queue.rows_in(owner)):
            self._pieces[row] = outcome[index] if isinstance(outcome, list) else outcome
