"""Candidates in order of preference: the first that answers wins."""

from collections.abc import Mapping

import anyio

from relaycli.core.errors import AllCandidatesFailedError, ModelInvocationError, RequestTimeoutError
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.layers.retry import TextWatch

_DEMOTION_SECONDS = 30.0


class Fallback(Layer):
    """Tries candidates in order. One that is down or rate limited is tried last for a while."""

    def __init__(self, candidates: Mapping[str, ModelRuntime]) -> None:
        super().__init__(next(iter(candidates.values())))
        self._candidates = candidates
        self._demoted_until = dict.fromkeys(candidates, -float("inf"))

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        now = anyio.current_time()
        names = sorted(self._candidates, key=lambda name: self._demoted_until[name] > now)
        watch = TextWatch(options)
        causes: dict[str, ModelInvocationError] = {}
        for name, successor in zip(names, [*names[1:], None], strict=True):
            own_options = watch.options._replace(has_fallback=successor is not None)
            try:
                return await self._candidates[name].invoke(request, own_options)
            except ModelInvocationError as error:
                if error.code == "ABORTED" or watch.has_sent_text:
                    raise
                causes[name] = error
                if error.unreachable or error.retry_after or isinstance(error, RequestTimeoutError):
                    rest = min(error.retry_after or _DEMOTION_SECONDS, _DEMOTION_SECONDS)
                    self._demoted_until[name] = anyio.current_time() + rest
                if successor:
                    options.on_notice(f"{name} failed, so {successor} is next: {error}")
        raise AllCandidatesFailedError(causes)
