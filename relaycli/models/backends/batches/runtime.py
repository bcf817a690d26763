"""`invoke_batch`, for a back end whose provider has a batch service."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import anyio
from anyio.lowlevel import checkpoint

from relaycli.core.errors import DeferredError, ModelInvocationError
from relaycli.core.outcomes import (
    FulfilledOutcome,
    ModelBatchInvocationOutcome,
    ModelInvocationFailure,
    RejectedOutcome,
)
from relaycli.core.plumbing.limits import DEFAULT_WAIT_SECONDS, GRACE_SECONDS
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    CallContext,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
)
from relaycli.core.types import ModelInvocationRequest, ModelRuntimeCapabilities
from relaycli.models.backends.settings import ProviderSettings

if TYPE_CHECKING:
    from relaycli.models.backends.batches.service import BatchService


class WithBatches(Layer):
    """Adds `invoke_batch` to a runtime. `create` builds its bare back end."""

    def __init__(
        self,
        inner: ModelRuntime,
        settings: ProviderSettings,
        create: Callable[[ProviderSettings], ModelRuntime],
        create_service: Callable[[ProviderSettings], "BatchService"],
    ) -> None:
        super().__init__(inner)
        self._settings = settings
        self._create = create
        self._create_service = create_service

    def capabilities(self) -> ModelRuntimeCapabilities:
        """Declare what the wrapped runtime does, and physical batches."""
        most = self._create_service(self._settings).MAX_REQUESTS
        return self.inner.capabilities().replace(physical_batch=True, max_batch_size=most)

    async def invoke_batch(
        self,
        requests: Sequence[ModelInvocationRequest],
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
    ) -> list[ModelBatchInvocationOutcome]:
        """Send the requests to the batch service, and wait for it, which can take a day.

        Nothing is written to disk, so a call that is cancelled cancels its batch too.
        """
        from relaycli.models.backends.batches.journal import Journal
        from relaycli.models.backends.batches.queue import BatchQueue
        from relaycli.models.backends.batches.transport import BatchTransport

        service = self._create_service(self._settings)
        if not 1 <= len(requests) <= service.MAX_REQUESTS:
            message = f"A batch takes 1 to {service.MAX_REQUESTS:,} requests"
            raise ModelInvocationError("INVALID_REQUEST", message)
        queue = BatchQueue(service, self._settings, Journal(), options, DEFAULT_WAIT_SECONDS)
        transport = BatchTransport(self._create, self._settings, queue)
        outcomes: dict[int, ModelBatchInvocationOutcome] = {}
        try:
            while True:
                with queue.gathering():
                    for number, request in enumerate(requests):
                        if number in outcomes:
                            continue
                        if outcome := await _outcome(transport, number, request):
                            outcomes[number] = outcome
                if len(outcomes) == len(requests):
                    return [outcomes[number] for number in range(len(requests))]
                await queue.submit()
                await queue.collect()
        finally:
            with anyio.move_on_after(GRACE_SECONDS, shield=True):
                await queue.cancel()
                await queue.aclose()


async def _outcome(
    transport: ModelRuntime, number: int, request: ModelInvocationRequest
) -> ModelBatchInvocationOutcome | None:
    await checkpoint()
    options = ModelInvocationOptions(_context=CallContext(row=str(number)))
    try:
        return FulfilledOutcome(value=await transport.invoke(request, options))
    except DeferredError:
        return None
    except ModelInvocationError as error:
        reason = ModelInvocationFailure(
            code=error.code, message=error.message, retryable=error.retryable
        )
        return RejectedOutcome(reason=reason)
