"""Error codes, which both errors and batch outcomes carry."""

from typing import Literal

ModelInvocationErrorCode = Literal[
    "ABORTED",
    "AUTHENTICATION_FAILED",
    "INVALID_REQUEST",
    "PROVIDER_UNAVAILABLE",
    "RATE_LIMITED",
    "RUNTIME_FAILURE",
]


def code_for_status(status: int) -> ModelInvocationErrorCode:
    """The code for an HTTP status, whichever back end reports it."""
    if status in (401, 403):
        return "AUTHENTICATION_FAILED"
    if status == 429:
        return "RATE_LIMITED"
    if status in (408, 409) or (status >= 500 and status != 501):
        return "PROVIDER_UNAVAILABLE"
    if status in (400, 404, 413, 422):
        return "INVALID_REQUEST"
    return "RUNTIME_FAILURE"


PROMPT_TOO_LONG = "context_length_exceeded"
"""The `provider_code` of a prompt that is past the window, whatever its server calls that."""
