"""Recording and replay in memory, with no file."""

from collections.abc import Iterable, Mapping
from typing import Any

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import ReplayMissError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import (
    InvocationReplayRecord,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)


class RecordingModelRuntime(Layer):
    """Wraps a runtime, and adds a record to `records` for each call that succeeds."""

    def __init__(self, runtime: ModelRuntime) -> None:
        super().__init__(runtime)
        self.records: list[InvocationReplayRecord] = []

    @property
    def id(self) -> str:
        """The wrapped runtime's id, after `recording:`."""
        return f"recording:{self.inner.id}"

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        """Call the wrapped runtime, and record the request with its result."""
        sent = request.model_copy(deep=True)
        result = await self.inner.invoke(request, options)
        self.records.append(
            InvocationReplayRecord(
                request_digest=invocation_digest(sent),
                request=sent,
                result=result.model_copy(deep=True),
            )
        )
        return result


class ReplayModelRuntime:
    """Answers a request with the last record that has its digest."""

    id = "replay"

    def __init__(self, records: Iterable[InvocationReplayRecord | Mapping[str, Any]]) -> None:
        invocations = (r for r in records if not (isinstance(r, Mapping) and "kind" in r))
        typed = map(InvocationReplayRecord.model_validate, invocations)
        self._results = {record.request_digest: record.result for record in typed}

    def capabilities(self) -> ModelRuntimeCapabilities:
        """Declare native tools, and no streaming."""
        return ModelRuntimeCapabilities.native(streaming=False)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        """Return the recorded result, or raise `ReplayMissError`."""
        with options.cancellable():
            result = self._results.get(invocation_digest(request))
            if result is None:
                raise ReplayMissError
            return result.model_copy(deep=True)
