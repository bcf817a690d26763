"""The entry point: it runs a command, and turns whatever goes wrong into an exit code."""

import gc
import os
import signal
import sys
from typing import NoReturn

from relaycli.cli import output
from relaycli.core.errors import ModelInvocationError, RelayError, ReplayMissError, UsageError

FAILURES_FOUND = 1
WRONG_USAGE = 2
BAD_ANSWER = 5
REPLAY_MISS = 6

_EXIT_CODES = {
    "AUTHENTICATION_FAILED": 3,
    "PROVIDER_UNAVAILABLE": 4,
    "RATE_LIMITED": 4,
    "ABORTED": 128 + signal.SIGINT,
}


def main() -> NoReturn:
    # Imports make many objects and no garbage. Looking for some, at start and at exit, would take
    # a fifth of a short run.
    gc.set_threshold(100_000)
    code = _run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)


def _run(arguments: list[str]) -> int:
    try:
        # Shell completion waits for this on every Tab, so it goes around the option parser.
        if arguments[:1] == ["--names"]:
            from relaycli.cli.names import print_names

            return print_names(arguments[1:])
        from relaycli.cli.dispatch import dispatch

        return dispatch(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("RELAY_DEBUG") == "1":
            import traceback

            traceback.print_exc()
        output.error(explain(error))
        return exit_code(error)


def exit_code(error: Exception) -> int:
    if isinstance(error, UsageError):
        return WRONG_USAGE
    if isinstance(error, ReplayMissError):
        return REPLAY_MISS
    if isinstance(error, ModelInvocationError):
        return _EXIT_CODES.get(error.code, BAD_ANSWER)
    return FAILURES_FOUND


def explain(error: Exception) -> str:
    """What went wrong and, where the message itself cannot know, what to do."""
    if isinstance(error, ReplayMissError):
        return f"{error}\nUse --cassette in place of --replay to record what is missing."
    if isinstance(error, ModelInvocationError):
        if error.status in (401, 403):
            return f"{error}\nCheck the key or login. A base URL gets a key only by --api-key-env."
        if error.unreachable and error.retryable:
            return f"{error}\nCheck that the server is running; `relay doctor` shows what answers."
    if isinstance(error, RelayError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'Cannot write the output'}: {error.strerror or error}"
    return f"Unexpected {type(error).__name__}: {error}\nRELAY_DEBUG=1 shows where it came from."
