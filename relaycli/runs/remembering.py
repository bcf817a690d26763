"""Answering a request that a run makes again from what it got the first time."""

import pickle

from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.spool import Spool
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class Remembering(Layer):
    """Remembers this run's replies for a row, so that each is billed and recorded once.

    With `marks_replayed`, whoever asks again is another row, which gets the reply for nothing.
    """

    def __init__(
        self, inner: ModelRuntime, row_id: str, replies: Spool, *, marks_replayed: bool = False
    ) -> None:
        super().__init__(inner)
        self._marks_replayed = marks_replayed
        self._row_id = row_id
        self._replies = replies

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        key = self._row_id + invocation_digest(request)[-16:]
        if key in self._replies:
            kept: ModelInvocationResult = pickle.loads(self._replies[key])
            return kept.replace(replayed=True) if self._marks_replayed else kept
        options = options._replace(_context=options._context._replace(row=self._row_id))
        result = await self.inner.invoke(request, options)
        self._replies[key] = pickle.dumps(result)
        return result
