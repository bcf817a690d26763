"""A runtime for tests, which answers from a queue."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relaycli.core.errors import ModelInvocationError
from relaycli.core.outcomes import (
    FulfilledOutcome,
    ModelBatchInvocationOutcome,
    ModelInvocationFailure,
    RejectedOutcome,
)
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)

_MAX_BATCH_SIZE = 100

_Queued = ModelInvocationResult | ModelInvocationFailure


class FakeModelRuntime:
    """Gives each request the next of `results`, and keeps the requests for inspection."""

    def __init__(self, results: Iterable[_Queued | Mapping[str, Any]], id: str = "fake") -> None:
        self.id = id
        self.requests: list[ModelInvocationRequest] = []
        self.batch_requests: list[list[ModelInvocationRequest]] = []
        self.physical_invocation_count = 0
        self._queue = deque(map(_validated, results))

    def capabilities(self) -> ModelRuntimeCapabilities:
        """Declare native tools and physical batches, but no streaming."""
        return ModelRuntimeCapabilities.native(streaming=False).replace(
            physical_batch=True, max_batch_size=_MAX_BATCH_SIZE
        )

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        """Return the next queued result, or raise the next queued failure."""
        with options.cancellable():
            self.physical_invocation_count += 1
            outcome = self._answer(request)
        if isinstance(outcome, RejectedOutcome):
            reason = outcome.reason
            raise ModelInvocationError(reason.code, reason.message, reason.retryable)
        return outcome.value

    async def invoke_batch(
        self,
        requests: Sequence[ModelInvocationRequest],
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
    ) -> list[ModelBatchInvocationOutcome]:
        """Answer up to 100 requests from the queue, counted as one physical call."""
        with options.cancellable():
            if not 1 <= len(requests) <= _MAX_BATCH_SIZE:
                raise ModelInvocationError(
                    "INVALID_REQUEST", f"A batch takes 1 to {_MAX_BATCH_SIZE} requests"
                )
            self.physical_invocation_count += 1
            self.batch_requests.append(list(requests))
            return [self._answer(request) for request in requests]

    def _answer(self, request: ModelInvocationRequest) -> ModelBatchInvocationOutcome:
        self.requests.append(request)
        if not self._queue:
            reason = ModelInvocationFailure(
                code="RUNTIME_FAILURE", message="Fake runtime has no queued result", retryable=False
            )
            return RejectedOutcome(reason=reason)
        queued = self._queue.popleft()
        if isinstance(queued, ModelInvocationFailure):
            return RejectedOutcome(reason=queued)
        return FulfilledOutcome(value=queued.model_copy(deep=True))


def _validated(queued: _Queued | Mapping[str, Any]) -> _Queued:
    if not isinstance(queued, Mapping):
        return queued
    kind = ModelInvocationFailure if "code" in queued else ModelInvocationResult
    return kind.model_validate(queued)
