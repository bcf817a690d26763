"""The circuit breaker, which waits out rate limits and outages so that no row fails for them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

import anyio

from relaycli.core.errors import AllCandidatesFailedError, GaveUpWaitingError, ModelInvocationError
from relaycli.core.events import Waiting
from relaycli.core.plumbing.limits import MAX_WAIT_SECONDS
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.layers.failures import Failure, classify
from relaycli.models.layers.retry import TextWatch

_FAILURES_TO_OPEN = 3
# A call that fails again and again while the server answers others is itself at fault.
_OWN_FAILURES_OF_A_SUSPECT, _MAX_OWN_FAILURES = 2, 10
_MAX_BILLED_FAILURES = 2
_PROBES_BEFORE_A_NEW_CALL = 2
_MIN_TRIES = 4
_FIRST_PROBE_SECONDS, _MAX_PROBE_SECONDS = 0.5, 10.0


class State(Enum):
    """What the breaker knows of its server."""

    UNPROVEN = auto()
    """No call has been answered yet. The server may not exist, so no outage is waited out."""
    CLOSED = auto()
    """The server is answering, and calls go freely."""
    OPEN = auto()
    """The server is down. One call at a time probes it, ever more slowly, and the others wait."""
    GAVE_UP = auto()
    """The time to wait has run out, and every call fails."""


@dataclass(eq=False, slots=True)
class _Call:
    """One call, over all its attempts."""

    watch: TextWatch
    tries: int = 0
    was_billed: bool = False
    """Whether its last attempt broke off after the model had begun."""
    billed_failures: int = 0
    own_failures: int = 0
    """Those that came while the server was answering other calls."""
    failed_at: float = math.inf


@dataclass(slots=True)
class _Outage:
    """What has gone wrong since the last answer."""

    failures: int = 0
    failing_calls: set[_Call] = field(default_factory=set)
    failed_probes: int = 0
    probe_seconds: float = _FIRST_PROBE_SECONDS
    probe_at: float = -math.inf
    has_tried_all_calls: bool = False
    is_announced: bool = False


class CircuitBreaker(Layer):
    """Pauses a run's calls while its server is down or limits their rate, and then repeats them.

    It gives up after `wait` seconds with no answer. `start_another` starts one more call, if any is
    left, which shows whether the server is at fault or the calls that keep failing.
    """

    def __init__(self, inner: ModelRuntime, wait: float, start_another: Callable[[], bool]) -> None:
        super().__init__(inner)
        self._wait = wait
        self._start_another = start_another
        self._outage = _Outage()
        self._gave_up: GaveUpWaitingError | None = None
        self._answered_at: float | None = None
        self._newest_answered_call = -math.inf
        self._unthrottled: set[_Call] = set()
        self._probe = anyio.Lock(fast_acquire=True)
        self._expects_new_call = False

    @property
    def state(self) -> State:
        if self._gave_up:
            return State.GAVE_UP
        if self._answered_at is None:
            return State.UNPROVEN
        return State.OPEN if self._outage.failures >= _FAILURES_TO_OPEN else State.CLOSED

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        call = _Call(TextWatch(options))

        def note_abandoned(attempt: ModelInvocationResult) -> None:
            call.was_billed = True
            options.on_abandoned(attempt)

        context = options._context._replace(is_waited_out=partial(self._waits_out, call))
        own = call.watch.options._replace(paced=True, on_abandoned=note_abandoned, _context=context)
        self._unthrottled.add(call)
        try:
            while True:
                try:
                    return await self._attempt(call, request, own)
                except ModelInvocationError as error:
                    if not self._waits_out(call, error):
                        raise
                    self._give_up_if_late(call, error)
                    if classify(error) is not Failure.RATE_LIMIT:
                        self._count_failure(call)
                    self._announce(error, options)
                    shortest = 0 if self.state is State.OPEN else _FIRST_PROBE_SECONDS
                    pause = max(error.retry_after or 0, shortest)
                with options.waiting():
                    await anyio.sleep(pause)
        finally:
            self._unthrottled.discard(call)

    async def _attempt(
        self, call: _Call, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        if goes_first := not call.tries and self._expects_new_call:
            self._expects_new_call = False
        call.tries += 1
        must_wait = self.state in (State.OPEN, State.GAVE_UP) and not goes_first
        is_probe = must_wait and await self._becomes_probe(options)
        sent_at = anyio.current_time()
        try:
            result = await self.inner.invoke(request, options)
        except ModelInvocationError:
            if is_probe:
                self._note_failed_probe()
            raise
        finally:
            if is_probe:
                self._probe.release()
        self._close(sent_at, options)
        return result

    async def _becomes_probe(self, options: ModelInvocationOptions) -> bool:
        """Wait for this call's turn to probe. Return false if the outage ends meanwhile."""
        with options.waiting():
            await self._probe.acquire()
        is_probe = False
        try:
            if self.state is State.OPEN:
                with options.waiting():
                    await anyio.sleep_until(min(self._outage.probe_at, self._deadline))
            if self._gave_up:
                raise self._gave_up
            is_probe = self.state is State.OPEN
        finally:
            if not is_probe:
                self._probe.release()
        return is_probe

    def _close(self, sent_at: float, options: ModelInvocationOptions) -> None:
        """Take note of an answer, which ends any outage."""
        self._answered_at = anyio.current_time()
        self._newest_answered_call = max(self._newest_answered_call, sent_at)
        ended, self._outage = self._outage, _Outage()
        if ended.is_announced:
            options._context.emit(Waiting())

    @property
    def _deadline(self) -> float:
        return math.inf if self._answered_at is None else self._answered_at + self._wait

    def _waits_out(self, call: _Call, error: ModelInvocationError) -> bool:
        """Whether the failure is the server's or the account's, and not this call's own."""
        if isinstance(error, AllCandidatesFailedError):
            return any(self._waits_out(call, cause) for cause in error.causes.values())
        if call.watch.has_sent_text:
            return False
        match classify(error), self.state:
            case Failure.RATE_LIMIT, State.UNPROVEN:
                # A first wave of calls may pass the limit while its first answers are on their way.
                self._unthrottled.discard(call)
                is_short = (error.retry_after or 0) <= min(MAX_WAIT_SECONDS, self._wait)
                return is_short and bool(self._unthrottled)
            case Failure.RATE_LIMIT, _:
                return True
            case _, State.UNPROVEN:
                return False
            case Failure.OUTAGE | Failure.SERVER_ERROR, _ if call.was_billed:
                # A server that restarts first breaks off what it was writing.
                return call.billed_failures < _MAX_BILLED_FAILURES
            case Failure.OUTAGE, _:
                return call.own_failures < _MAX_OWN_FAILURES
            case Failure.SERVER_ERROR, _:
                return self._is_widespread(call)
        return False

    def _is_widespread(self, call: _Call) -> bool:
        """Whether several calls get server errors. One alone may get them for its prompt."""
        if self._newest_answered_call > call.failed_at or self._outage.has_tried_all_calls:
            return False
        self._outage.failing_calls.add(call)
        return len(self._outage.failing_calls) >= _FAILURES_TO_OPEN

    def _count_failure(self, call: _Call) -> None:
        now = anyio.current_time()
        is_suspect = call.own_failures >= _OWN_FAILURES_OF_A_SUSPECT and self.state is State.CLOSED
        self._outage.failures += not is_suspect
        call.billed_failures += call.was_billed
        call.was_billed = False
        if is_suspect or self._newest_answered_call > call.failed_at:
            call.own_failures += 1
            call.failed_at = now
        call.failed_at = min(call.failed_at, now)

    def _note_failed_probe(self) -> None:
        outage = self._outage
        outage.failed_probes += 1
        outage.probe_seconds = min(outage.probe_seconds * 2, _MAX_PROBE_SECONDS)
        outage.probe_at = anyio.current_time() + outage.probe_seconds
        if outage.failed_probes % _PROBES_BEFORE_A_NEW_CALL == 0:
            self._expects_new_call = self._start_another()
            outage.has_tried_all_calls = not self._expects_new_call

    def _give_up_if_late(self, call: _Call, error: ModelInvocationError) -> None:
        now, asked = anyio.current_time(), error.retry_after or 0
        # However short the wait, a call gets the usual few tries.
        has_usual_tries = call.tries < _MIN_TRIES and self.state is State.CLOSED
        if now + asked < self._deadline or (has_usual_tries and asked <= MAX_WAIT_SECONDS):
            return
        why = f"There has been no answer for {self._wait:g} s."
        if now < self._deadline:
            why = f"It asks for a wait until {_clock_time(asked)}."
        self._gave_up = GaveUpWaitingError(error, why)
        raise self._gave_up

    def _announce(self, error: ModelInvocationError, options: ModelInvocationOptions) -> None:
        """Tell the run of a wait that is long enough for the user to notice."""
        now, asked = anyio.current_time(), error.retry_after or 0
        silence = now - (self._answered_at or now)
        if self.state is State.OPEN or max(asked, silence) > _MAX_PROBE_SECONDS:
            self._outage.is_announced = True
            until = f" until {_clock_time(asked)}" if asked > _MAX_PROBE_SECONDS else ""
            cause = error.message.partition(" (it asks for")[0]
            options._context.emit(Waiting(f"Waiting{until}: {cause}"))


def _clock_time(seconds_from_now: float) -> str:
    moment = time.localtime(time.time() + min(seconds_from_now, 10**9))
    return time.strftime("%H:%M:%S %Z" if seconds_from_now < 3600 else "%Y-%m-%d %H:%M %Z", moment)
