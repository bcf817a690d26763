"""A batch service as the back end of a stack."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from relaycli.core.errors import DeferredError
from relaycli.core.plumbing.jsontext import JsonObject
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
        # Cache marks depend on the other rows, and on which are paid for, so they may differ when
        # a result is collected. A request is therefore known by its body without them.
        bare = request.replace(messages=[m.replace(cache_mark=None) for m in request.messages])
        marked = await self._first_body(request) if self._queue.is_gathering else None

        def answer_from(route: str, body: JsonObject) -> object:
            nonlocal marked
            sent, marked = marked, None  # What follows a rejection goes without marks.
            return self._queue.reply_to(row, route, body, sent)

        settings = replace(self._settings, caches_only_where_marked=False, answer_from=answer_from)
        try:
            # An encoder that had learnt from a rejection would write a request differently than
            # when it was sent, and so not find its result. Each call therefore gets a new one.
            result = await self._create(settings).invoke(bare, options)
        except DeferredError:
            if self._queue.is_gathering:
                self._on_deferred(row, request)
            raise
        return result.replace(batch_result_id=self._queue.last_result_id)

    async def _first_body(self, request: ModelInvocationRequest) -> JsonObject:
        """Return the body that a request is first tried with."""
        bodies: list[JsonObject] = []

        def note(_route: str, body: JsonObject) -> NoReturn:
            bodies.append(body)
            raise DeferredError

        with suppress(DeferredError):
            await self._create(replace(self._settings, answer_from=note)).invoke(request)
        return bodies[0]
