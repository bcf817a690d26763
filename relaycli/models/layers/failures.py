"""The kinds of failure, by which retries, the rate limiter and the circuit breaker decide."""

import math
from enum import Enum, auto

from relaycli.core.errors import (
    AllCandidatesFailedError,
    ModelInvocationError,
    ProviderUnavailableError,
    RequestTimeoutError,
)
from relaycli.core.plumbing.limits import MAX_WAIT_SECONDS

_OUTAGE_STATUSES = (502, 503, 504, 529)


class Failure(Enum):
    """Why a call failed, as far as that says whether waiting can help."""

    CANCELLED = auto()
    TIMEOUT = auto()
    RATE_LIMIT = auto()
    OUTAGE = auto()
    """The server is out of reach, overloaded, or broke off."""
    SERVER_ERROR = auto()
    """Such as a 500, which may come of the server or of this one request."""
    PERMANENT = auto()
    """Waiting cannot help, as with a bad request or no quota left."""


def classify(error: ModelInvocationError) -> Failure:
    """Return the kind of a failure."""
    if error.code == "ABORTED":
        return Failure.CANCELLED
    if isinstance(error, RequestTimeoutError):
        return Failure.TIMEOUT
    if not error.retryable or error.retry_after == math.inf:
        return Failure.PERMANENT
    if error.code == "RATE_LIMITED":
        return Failure.RATE_LIMIT
    if error.status is None or error.status in _OUTAGE_STATUSES:
        return Failure.OUTAGE
    return Failure.SERVER_ERROR


def is_fatal(error: ModelInvocationError, *, any_answered: bool) -> bool:
    """Whether every other call would fail in the same way."""
    if isinstance(error, AllCandidatesFailedError):
        return all(is_fatal(cause, any_answered=any_answered) for cause in error.causes.values())
    if error.status in (403, 404):  # A content filter may say this of one prompt alone.
        return not any_answered
    return (
        error.code in ("AUTHENTICATION_FAILED", "ABORTED")
        or error.provider_code == "model_not_found"
        or error.unreachable
        or isinstance(error, ProviderUnavailableError)
        or (error.retry_after or 0) > MAX_WAIT_SECONDS
    )
