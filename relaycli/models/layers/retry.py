"""Trying one model step again. No tool runs in here, so none runs twice."""

import math
import random
from dataclasses import replace
from typing import TypeVar

from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.plumbing.limits import MAX_WAIT_SECONDS
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    RetryPolicy,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.layers.failures import Failure, classify
from relaycli.models.layers.timeout import Timeout

_Runtime = TypeVar("_Runtime", bound=ModelRuntime)

_DEFAULT_BACKOFF_MS = 1000
_MAX_WAIT_WITH_FALLBACK_SECONDS = 2


def _jittered_backoff_ms(attempt: int, _reason: str) -> float:
    return min(500 * 2.0 ** min(attempt - 1, 8), 30_000) * random.uniform(0.5, 1)


RETRY_TRANSIENT = RetryPolicy(
    is_retryable=lambda error: error.retryable, backoff_ms=_jittered_backoff_ms
)
"""The command line's policy: retry whatever may pass, ever more slowly."""


class TextWatch:
    """Notes whether text has reached the caller, after which another attempt would repeat it."""

    def __init__(self, options: ModelInvocationOptions) -> None:
        self.has_sent_text = False
        self._on_text = options.on_text
        self.options = options._replace(on_text=self._pass_on) if options.on_text else options

    def _pass_on(self, piece: str) -> None:
        self.has_sent_text = True
        if self._on_text:
            self._on_text(piece)


class Retry(Layer):
    """Retries timeouts, and whatever else the call's `RetryPolicy` accepts.

    `default_policy` fills in what the call's policy leaves unset.
    """

    def __init__(
        self, inner: ModelRuntime, max_retries: int, default_policy: RetryPolicy | None = None
    ) -> None:
        super().__init__(inner)
        self._default_policy = default_policy
        self._max_retries = max_retries

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if default := self._default_policy:
            policy = replace(
                options.retry,
                is_retryable=options.retry.is_retryable or default.is_retryable,
                backoff_ms=options.retry.backoff_ms or default.backoff_ms,
            )
            options = options._replace(retry=policy)
        watch = TextWatch(options)
        retries = 0
        while True:
            try:
                return await self.inner.invoke(request, watch.options)
            except ModelInvocationError as error:
                spent = watch.has_sent_text or retries == self._max_retries
                if spent or not _is_worth_retrying(error, options):
                    _explain_giving_up(error, retries)
                    raise
                retries += 1
                wait = self._announce(error, retries, options)
            await options.pause(wait)

    def _announce(
        self, error: ModelInvocationError, attempt: int, options: ModelInvocationOptions
    ) -> float:
        """Tell the caller of the retry, and give the seconds to wait for it."""
        policy = options.retry
        reason = "timeout" if isinstance(error, RequestTimeoutError) else error.name
        if policy.on_retry:
            policy.on_retry(attempt, self._max_retries, reason)
        wait_ms = policy.backoff_ms(attempt, reason) if policy.backoff_ms else _DEFAULT_BACKOFF_MS
        wait = max(wait_ms / 1000, error.retry_after or 0)
        options.on_notice(f"{error} (retry {attempt} of {self._max_retries} in {wait:.1f} s)")
        return wait


def with_timeout_and_retries(
    runtime: _Runtime, timeout_ms: float | None, max_retries: int
) -> _Runtime | Timeout | Retry:
    """Give a bare runtime a timeout and retries of its own, if it is to have any."""
    timed = runtime if timeout_ms is None else Timeout(runtime, timeout_ms)
    return Retry(timed, max_retries, RETRY_TRANSIENT) if max_retries > 0 else timed


def _is_worth_retrying(error: ModelInvocationError, options: ModelInvocationOptions) -> bool:
    kind = classify(error)
    if kind in (Failure.TIMEOUT, Failure.CANCELLED):
        return kind is Failure.TIMEOUT
    if options.has_fallback:
        hopeless = error.unreachable or (error.retry_after or 0) > _MAX_WAIT_WITH_FALLBACK_SECONDS
    else:
        hopeless = (error.retry_after or 0) > MAX_WAIT_SECONDS
    is_waited_out, is_retryable = options._context.is_waited_out, options.retry.is_retryable
    if hopeless or (is_waited_out and is_waited_out(error)):
        return False
    return bool(is_retryable and is_retryable(error))


def _explain_giving_up(error: ModelInvocationError, retries: int) -> None:
    if isinstance(error, RequestTimeoutError):
        noun = "retry" if retries == 1 else "retries"
        error.message = f"Request timed out after {retries} {noun}: {error.message}"
    elif error.retry_after and math.isfinite(error.retry_after):
        error.message += f" (it asks for a wait of {error.retry_after:.0f} s)"
