"""The events of a run: what it is doing, and what it has spent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from relaycli.core.types import ModelInvocationResult


@dataclass(frozen=True, slots=True)
class Sending:
    """An attempt is about to go to a model, which is named as `PROVIDER:MODEL`."""

    model: str
    recipe: str


@dataclass(frozen=True, slots=True)
class Charge:
    """An attempt that the provider bills. The usage of an abandoned one is an estimate."""

    model: str
    recipe: str
    reply: ModelInvocationResult
    is_abandoned: bool = False


@dataclass(frozen=True, slots=True)
class Status:
    """What a slow call is busy with. `done` and `total` are the bytes of a download."""

    label: str
    done: int = 0
    total: int = 0


@dataclass(frozen=True, slots=True)
class Progress:
    """How far the parts or the steps of the rows have come."""

    text: str


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user should hear of, such as a retry or a fallback."""

    text: str


@dataclass(frozen=True, slots=True)
class Waiting:
    """The run has paused for a rate limit or an outage. With no `reason`, it goes on again."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class BatchSent:
    """A provider's batch service has accepted `count` requests."""

    batch_id: str
    count: int


@dataclass(frozen=True, slots=True)
class Asked:
    """A single run has this input."""

    text: str


@dataclass(frozen=True, slots=True)
class Answered:
    """A single run has this answer, which may fall short."""

    text: str


@dataclass(frozen=True, slots=True)
class Said:
    """A chat has this further text."""

    text: str


@dataclass(frozen=True, slots=True)
class Ended:
    """The run is over."""

    exit_code: int


Event = (
    Asked
    | Sending
    | Charge
    | Status
    | Progress
    | Notice
    | Waiting
    | BatchSent
    | Answered
    | Said
    | Ended
)
Listener = Callable[[Event], object]


class Events:
    """Passes each event to all listeners, in the order that they were added."""

    def __init__(self, *listeners: Listener) -> None:
        self._listeners = list(listeners)

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def notice(self, text: str) -> None:
        self.emit(Notice(text))

    def add(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def remove(self, listener: Listener) -> None:
        self._listeners.remove(listener)

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Add a listener for the length of the block."""
        self.add(listener)
        try:
            yield
        finally:
            self.remove(listener)
