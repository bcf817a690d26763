"""Every error that relay raises on purpose.

RelayError
├── UsageError                    wrong usage, configuration or input; nothing was sent
│   └── MissingVariablesError
├── CassetteError                 a cassette is damaged, or cannot be written
│   └── UnrecordedError
└── ModelInvocationError          a call failed; `code` says how
    ├── RequestTimeoutError
    ├── RequestCancelledError
    ├── BudgetError               the run has spent its `max_cost`
    ├── GaveUpWaitingError        a rate limit or an outage outlasted the run's `wait`
    ├── DeferredError             a call waits for a provider's batch; callers never see it
    ├── ProviderUnavailableError  an availability check said no
    ├── AllCandidatesFailedError
    ├── IncompleteAnswerError     the answer is cut short, empty or off its schema
    ├── UnstructuredReplyError    a harness gave prose for a forced tool
    ├── UnsendableFileError       the back end cannot take a file, so nothing was sent
    └── ReplayMissError
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from relaycli.core.advice import Advice, advised
from relaycli.core.codes import ModelInvocationErrorCode

if TYPE_CHECKING:
    from relaycli.core.types import ModelInvocationResult, ModelMessage, ModelUsage


_TRANSIENT_CODES = ("PROVIDER_UNAVAILABLE", "RATE_LIMITED")


class RelayError(Exception):
    """The base class of relay's errors. All of them can be pickled."""

    @property
    def message(self) -> str:
        """What went wrong, with its advice. Setting it leaves the old text nowhere."""
        text = self.args[0] if self.args else ""
        return text if isinstance(text, str) else str(text)

    @message.setter
    def message(self, text: str) -> None:
        self.args = (text,)

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `__init__` with `args`, which the subclasses do not take.
        return _new_error, (type(self), self.args), vars(self)


def _new_error(kind: type[RelayError], args: tuple[object, ...]) -> RelayError:
    return kind.__new__(kind, *args)


class UsageError(RelayError, ValueError):
    """Wrong usage, configuration or input. Nothing was sent."""


class FilesTooLargeError(UsageError):
    """A request has more files or pages than its back end takes. Parts of them would fit."""


class BlankRowError(UsageError):
    """A row has nothing for a variable that its recipe needs, so it is skipped."""


class MissingExtraError(RelayError, ImportError):
    """A feature's packages are not installed. Unlike a bad row, that stops a whole batch."""


class MissingVariablesError(UsageError):
    """A recipe needs values for `names`, and got none."""

    def __init__(self, recipe: str, names: Sequence[str]) -> None:
        super().__init__(f"The recipe '{recipe}' needs a value for {', '.join(names)}")
        self.names = names


class CassetteError(RelayError):
    """A cassette is damaged, or cannot be written."""


class UnrecordedError(CassetteError):
    """A reply came, but could not be written to the cassette. `result` is that reply."""

    def __init__(self, message: str, result: "ModelInvocationResult") -> None:
        super().__init__(message)
        self.result = result


class ModelInvocationError(RelayError):
    """A call failed.

    `retryable` follows from the code unless given. `retry_after` is the wait in seconds that the
    provider asked for, and `math.inf` where waiting cannot help (no quota left, no such program).
    `unreachable` says that no connection was made.
    """

    # `send` fills these in, so that a failed turn loses none of its finished steps.
    messages: "Sequence[ModelMessage]" = ()
    usage: "ModelUsage | None" = None
    replies: "Sequence[ModelInvocationResult]" = ()
    values_so_far: Mapping[str, Any] | None = None
    """If a recipe's step failed, the row's values and those of the steps before it."""
    partial_output: Any = None
    """The good part of a failed row's work, in the shape of its task's output."""
    provider_code: str | None = None
    """The provider's own name for the failure, such as `context_length_exceeded`."""

    def __init__(
        self,
        code: ModelInvocationErrorCode,
        message: str,
        retryable: bool | None = None,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        unreachable: bool = False,
    ) -> None:
        super().__init__(message)
        self._code = code
        self._retryable = code in _TRANSIENT_CODES if retryable is None else retryable
        self.status = status
        self.retry_after = retry_after
        self.unreachable = unreachable

    @property
    def summary(self) -> str:
        """The code and the message, as a table's cell has them."""
        return f"{self.code}: {self.message}"

    def to_json(self) -> dict[str, str]:
        """Return the code and the message, as a line of JSON output has them."""
        return {"code": self.code, "message": self.message}

    @property
    def name(self) -> str:
        """The name of the error's class."""
        return type(self).__name__

    @property
    def code(self) -> ModelInvocationErrorCode:
        """What kind of failure this is."""
        return self._code

    @property
    def retryable(self) -> bool:
        """Whether the same call might succeed later."""
        return self._retryable


class RequestTimeoutError(ModelInvocationError):
    """The back end was silent for longer than its timeout."""

    def __init__(self, message: str = "Request timed out") -> None:
        super().__init__("PROVIDER_UNAVAILABLE", message)


class RequestCancelledError(ModelInvocationError):
    """The call's `CancelToken` was cancelled."""

    def __init__(self, message: str = "Request was cancelled") -> None:
        super().__init__("ABORTED", message)


class BudgetError(ModelInvocationError):
    """The run has spent its `max_cost`, and needs another call."""

    def __init__(self, reason: str) -> None:
        super().__init__("ABORTED", advised(Advice.STOPPED_BY_BUDGET, f": {reason}"))


class GaveUpWaitingError(ModelInvocationError):
    """A rate limit or an outage lasts longer than the run may wait."""

    def __init__(self, cause: ModelInvocationError, why: str) -> None:
        message = advised(cause.message, f"\n{why} ", Advice.WAIT_LONGER)
        super().__init__(cause.code, message, status=cause.status, retry_after=math.inf)


class DeferredError(ModelInvocationError):
    """The request goes into a provider's batch, and its result has not come yet."""

    def __init__(self) -> None:
        super().__init__("ABORTED", "The request waits for a batch")


class ProviderUnavailableError(ModelInvocationError):
    """A profile's availability check failed, so no call was made."""

    def __init__(self, message: str = "Provider is unavailable") -> None:
        super().__init__("PROVIDER_UNAVAILABLE", message)


class AllCandidatesFailedError(ModelInvocationError):
    """No candidate of a composite answered. `causes` has each one's error, by name."""

    def __init__(self, causes: Mapping[str, ModelInvocationError]) -> None:
        errors = list(causes.values())
        # If any candidate may come back, so may the composite.
        decisive = next((error for error in errors if error.retryable), errors[-1])
        lines = (advised(f"\n  {name}: ", error.message) for name, error in causes.items())
        super().__init__(
            decisive.code,
            advised("Every candidate failed:", *lines),
            decisive.retryable,
            retry_after=decisive.retry_after,
            unreachable=all(error.unreachable for error in errors),
        )
        self.causes = dict(causes)


class IncompleteAnswerError(ModelInvocationError):
    """The answer is cut, empty, refused, off its schema or stopped at the step limit."""

    def __init__(self, message: str) -> None:
        super().__init__("RUNTIME_FAILURE", message)


class UnstructuredReplyError(ModelInvocationError):
    """The model did answer, but gave no value for the tool. `reply` is what was paid for."""

    def __init__(
        self, message: str, reply: "ModelInvocationResult", retryable: bool = False
    ) -> None:
        super().__init__("RUNTIME_FAILURE", message, retryable)
        self.reply = reply


class UnsendableFileError(ModelInvocationError):
    """A file cannot be put in any form that the back end takes. Nothing was sent."""

    def __init__(self, message: str) -> None:
        super().__init__("INVALID_REQUEST", message)


class ReplayMissError(ModelInvocationError):
    """No record fits the request. The message shows how the nearest one differs."""

    def __init__(self, explanation: str = "") -> None:
        head = "No replay record matches this invocation"
        super().__init__("INVALID_REQUEST", advised(head, explanation and "\n", explanation))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice closest to a mistyped `word`, or all of them."""
    from difflib import get_close_matches

    known = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean '{known[close[0]]}'?"
    return f"Choose from: {', '.join(known.values())}." if known else "There are none."


def require_counts(**counts: object) -> None:
    """Raise unless each value is `None` or a whole number of at least 1."""
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise UsageError(f"{name} must be a whole number of at least 1, not {count!r}")


def repeated(names: Iterable[str]) -> str | None:
    """Return the name that occurs most often, if any occurs twice."""
    return next((name for name, count in Counter(names).most_common(1) if count > 1), None)
