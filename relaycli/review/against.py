"""Sending recorded requests to another model. No tool is run, as requests hold their results."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.spool import Spool
from relaycli.core.plumbing.text import counted, one_line
from relaycli.core.runtime import CancelToken
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.runner import Runner
from relaycli.models.layers.retry import RETRY_TRANSIENT
from relaycli.review.calls import RecordedCall, RecordedCalls
from relaycli.review.comparison import Comparison, FieldChoice
from relaycli.runs.map import Map
from relaycli.runs.remembering import Remembering
from relaycli.runs.row_cache import RowCache
from relaycli.runs.row_key import RowKey


class CallsToAsk(HoldsResources):
    """The calls of some cassettes that another model can be asked.

    The files are checked whole when it is made, so damage is found before anything is paid for.
    """

    def __init__(
        self, paths: Iterable[Path], warn: Callable[[str], object], fields: Sequence[str] = ()
    ) -> None:
        self.fields = FieldChoice(fields)
        self.count = 0
        self._models: set[str] = set()
        self._lost: dict[str, None] = {}
        with self._opening():
            self._cassettes = [
                self._resources.enter_context(RecordedCalls(path, self._note)) for path in paths
            ]
            if left := sum(map(len, self._cassettes)) - self.count:
                warn(
                    f"Left out {counted(left, 'exchange')} that relay cannot put to "
                    f"another model whole: {one_line(', '.join(self._lost), 200)}"
                )
            if not self.count:
                raise UsageError("There is no recorded call to compare")
            self.fields.require_seen()

    def __iter__(self) -> Iterator[RecordedCall]:
        return (call for calls in self._cassettes for call in calls if not call.lost)

    @property
    def model(self) -> str:
        """The model that answered these calls, or "recorded" if several did."""
        return min(self._models) if len(self._models) == 1 else "recorded"

    def _note(self, call: RecordedCall) -> None:
        self._lost |= dict.fromkeys(call.lost)
        if not call.lost:
            self.count += 1
            self._models.add(call.record.model_id)
            self.fields.look_at(call)


async def compare_against(
    runner: Runner,
    target: str,
    calls: CallsToAsk,
    emit: Callable[[Comparison], Awaitable[object]],
    asking: Map,
    *,
    fresh: bool = False,
) -> None:
    """Ask `target` each call, and emit the comparisons in order. A fatal error is raised.

    With `fresh`, the cached answers to these calls are forgotten first.
    """
    cache = RowCache(runner, target, asking.live_stack)
    keys = (RowKey(*call.key) for call in calls)
    cache.prepare(forget=keys if fresh else ())
    recorded = Spool()

    async def ask(call: RecordedCall, stop: CancelToken) -> ModelInvocationResult:
        key = RowKey(*call.key)
        options = replace(
            asking.call_options(stop), retry=RETRY_TRANSIENT, occurrence=key.occurrence
        )
        async with cache.row(key, options) as context:
            runtime = context.runtime
            if cache.mode == "record":  # It reuses no record, so equal calls would each be paid.
                runtime = Remembering(runtime, cache.row_id(key), recorded)
            return await runtime.invoke(call.request(), options)

    with closing(recorded):
        async with asking.running():
            async for call, answer in asking.results(calls, ask):
                await emit(Comparison(call, answer, calls.fields.names))
    if asking.fatal_error:
        raise asking.fatal_error
