"""A batch service as the back end of a stack."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from relaycli.core.errors import DeferredError
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.models.backends.batches.queue import BatchQueue
from relaycli.models.backends.settings import ProviderSettings


class BatchTransport:
    """Answers a call from a queue's results, or defers it. The call's context names its row."""

    def __init__(
        self,
        create: Callable[[ProviderSettings], ModelRuntime],
        settings: ProviderSettings,
        queue: BatchQueue,
        on_deferred: Callable[[str, ModelInvocationRequest], object] = ignore,
    ) -> None:
        self.id = f"{settings.provider}:{settings.model}"
        self._create = create
        self._settings = settings
        self._queue = queue
        self._on_deferred = on_deferred

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=False)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        row = options._context.row
        # An encoder that had learnt from a rejection would write a request differently than when
        # it was sent, and so not find its result. Each call therefore gets a new one.
        encoder = self._create(
            replace(self._settings, answer_from=partial(self._queue.reply_to, row))
        )
        try:
            result = await encoder.invoke(request, options)
        except DeferredError:
            if self._queue.is_gathering:
                self._on_deferred(row, request)
            raise
        return result.replace(batch_result_id=self._queue.last_result_id)
