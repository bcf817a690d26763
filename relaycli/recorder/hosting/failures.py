"""Mapping errors to HTTP statuses."""

import math

from relaycli.core.errors import (
    IncompleteAnswerError,
    ModelInvocationError,
    RelayError,
    ReplayMissError,
    RequestCancelledError,
    RequestTimeoutError,
)
from relaycli.models.wire.members import WireError
from relaycli.models.wire.serving import ApiError

_STATUS_OF_CODE = {
    "INVALID_REQUEST": 400,
    "AUTHENTICATION_FAILED": 401,
    "RATE_LIMITED": 429,
    "RUNTIME_FAILURE": 502,
    "PROVIDER_UNAVAILABLE": 503,
    "ABORTED": 503,
}


def api_error(error: Exception) -> ApiError:
    """Return any error as the client should get it."""
    match error:
        case ApiError():
            return error
        case WireError():
            return ApiError(400, "invalid_request", f"Invalid request: {error}")
        case ReplayMissError():
            return ApiError(400, "replay_miss", str(error))
        case RequestCancelledError():
            return ApiError(503, "aborted", "relay is stopping", retryable=True)
        case IncompleteAnswerError():
            # Many clients retry any 5xx, and would pay for each try.
            return ApiError(422, "invalid_answer", str(error))
        case RequestTimeoutError():
            return ApiError(504, "timeout", str(error), retryable=True)
        case ModelInvocationError():
            is_permanent = error.retry_after == math.inf
            # A client would take a bare 401 to mean that its own token is wrong.
            prefix = (
                "The back end's login failed: " if error.code == "AUTHENTICATION_FAILED" else ""
            )
            own_code = error.provider_code if error.code == "INVALID_REQUEST" else None
            return ApiError(
                _STATUS_OF_CODE[error.code],
                own_code or error.code.lower(),
                f"{prefix}{error}",
                retryable=error.retryable and not is_permanent,
                retry_after=None if is_permanent else error.retry_after,
            )
        case RelayError():
            return ApiError(500, "server_error", str(error))
    return ApiError(500, "server_error", f"Unexpected {type(error).__name__}: {error}")


def no_websocket() -> ApiError:
    """Return the 426 on which a client that prefers WebSocket falls back to HTTP at once."""
    return ApiError(426, "websocket_unsupported", "relay speaks HTTP, and no WebSocket")


def retry_headers(error: ApiError) -> dict[str, str]:
    """Return the headers that tell the official SDKs whether and when to retry."""
    headers = {} if error.retryable else {"x-should-retry": "false"}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    return headers
