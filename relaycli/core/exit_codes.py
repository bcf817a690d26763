"""The exit codes of the command. The log gives them to the library's runs too."""

import signal

from relaycli.core.errors import (
    BudgetError,
    MissingExtraError,
    ModelInvocationError,
    ReplayMissError,
    UnsendableFileError,
    UsageError,
)

FAILURES_FOUND = 1
WRONG_USAGE = 2
BAD_ANSWER = 5
REPLAY_MISS = 6
INTERRUPTED = 128 + signal.SIGINT
BROKEN_PIPE = 141  # As if killed by SIGPIPE.

_BY_ERROR_CODE = {
    "AUTHENTICATION_FAILED": 3,
    "PROVIDER_UNAVAILABLE": 4,
    "RATE_LIMITED": 4,
    "ABORTED": INTERRUPTED,
}


def exit_code(error: BaseException) -> int:
    """Return the exit code for an error, an interruption or a closed pipe."""
    match error:
        case UsageError() | UnsendableFileError() | MissingExtraError():
            return WRONG_USAGE
        case ReplayMissError():
            return REPLAY_MISS
        case BudgetError():
            return FAILURES_FOUND
        case ModelInvocationError():
            return _BY_ERROR_CODE.get(error.code, BAD_ANSWER)
        case BrokenPipeError():
            return BROKEN_PIPE
    return FAILURES_FOUND if isinstance(error, Exception) else INTERRUPTED
