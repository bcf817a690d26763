"""The rate limiter, which keeps all calls of one account within its limits."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import anyio

from relaycli.core.allowance import Allowance, TokenCounting, Unit
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.limits import MAX_WAIT_SECONDS
from relaycli.core.rates import prompt_tokens
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.models.layers.failures import Failure, classify

_MINUTE = 60.0
_MAX_TICKETS = 4096
# A longer pause means a window that resets all at once, and spacing calls would gain nothing.
_MAX_PAUSE_OF_A_BUCKET = 5.0
_MAX_UNNAMED_PAUSE = 30.0
# A learnt rate doubles after this many pauses' time, and then ever faster, until the next 429.
_DOUBLING_TIME = 4
_LOOK_AGAIN_SECONDS = 0.25
_USUAL_OUTPUT_TOKENS = 200

Demand = Mapping[Unit, float]
"""What a call takes from each kind of limit."""


@dataclass(slots=True)
class Ticket:
    """One call that the limiter has admitted."""

    sent_at: float
    demand: Demand
    totals: Demand
    """The demand of all calls up to this one."""
    is_throttled: bool = False
    used: int | None = None
    """The tokens that its reply reported. Until then, `demand` is an estimate."""


class RateLimiter:
    """Spaces calls by a configured limit, by servers' rate-limit headers, and by their 429s.

    A server throttles when its bucket is empty. So what it accepted between two 429s, over the
    time between them, is the rate at which the bucket fills.
    """

    def __init__(self, tokens_per_minute: int | None = None) -> None:
        self._tokens_per_minute = tokens_per_minute
        self._line = anyio.Lock(fast_acquire=True)
        self._last_minute: deque[Ticket] = deque()
        self._tickets: deque[Ticket] = deque(maxlen=_MAX_TICKETS)
        self._totals: Demand = dict.fromkeys(get_args(Unit), 0)
        self._report: tuple[Ticket, Sequence[Allowance]] | None = None
        self._last_429: ModelInvocationError | None = None
        self._throttled_at = self._throttled_before = self._paused_until = self._next_at = -math.inf
        self._pause = 0.0
        self._rate: tuple[Unit, float] | None = None
        self._best_rates = dict(self._totals)

    async def admit(self, demand: Demand, *, paced: bool) -> Ticket:
        """Wait until a call of this size may go. Unless `paced`, only the configured limit counts.

        During a long pause it raises the 429 that began it: the caller decides whether to wait.
        """
        async with self._line:
            while (wait := self._wait(demand, paced)) > 0:  # noqa: ASYNC110
                await anyio.sleep(min(wait, _LOOK_AGAIN_SECONDS))
            return self._issue(demand)

    def report(self, ticket: Ticket, allowances: Sequence[Allowance]) -> None:
        """Take note of what a server said was left when this call reached it."""
        if allowances and not (self._report and self._report[0].sent_at > ticket.sent_at):
            self._report = ticket, allowances

    def throttle(self, ticket: Ticket, error: ModelInvocationError) -> None:
        """After a 429, pause all calls, and work out the rate at which they may go on."""
        now, ticket.is_throttled = anyio.current_time(), True
        # Calls that were already under way say nothing new.
        if ticket.sent_at > self._throttled_at:
            self._throttled_before, self._throttled_at = self._throttled_at, now
            has_stalled = not self._accepted() and any(not t.is_throttled for t in self._tickets)
            self._pause = min(max(self._pause * 2, 1), _MAX_UNNAMED_PAUSE) if has_stalled else 1
        if error.retry_after is not None:
            self._pause = error.retry_after
        self._last_429 = error
        self._paused_until = max(self._paused_until, now + self._pause)
        self._learn_rate("tokens" if "token" in error.message.lower() else "requests")

    def _accepted(self) -> list[Ticket]:
        return [
            t for t in self._tickets if t.sent_at > self._throttled_before and not t.is_throttled
        ]

    def _learn_rate(self, unit: Unit) -> None:
        if self._last_429 and (self._last_429.retry_after or 0) > _MAX_PAUSE_OF_A_BUCKET:
            self._rate = None
        elif accepted := self._accepted():
            is_first = self._throttled_before < self._tickets[0].sent_at
            start = self._tickets[0].sent_at - self._pause if is_first else self._throttled_before
            seconds = max(self._throttled_at - start, 0.001)
            rate = sum(ticket.demand[unit] for ticket in accepted) / seconds
            if not is_first:
                self._best_rates[unit] = max(self._best_rates[unit], rate)
            elif rate < (reported := self._reported_rate(unit)) <= 2 * rate:
                # One 429 gives only a guess. A report far above it is of some other limit.
                rate = reported
            # 429s that come by chance would drive it to nothing. Too high a rate costs little.
            self._rate = unit, max(rate, self._best_rates[unit] / 2)

    def _reported_rate(self, unit: Unit) -> float:
        allowances = self._report[1] if self._report else ()
        filling = (each for each in allowances if each.unit == unit and each.seconds_to_full)
        return min(((a.limit - a.remaining) / a.seconds_to_full for a in filling), default=0)

    def _wait(self, demand: Demand, paced: bool) -> float:
        now = anyio.current_time()
        moments = [self._room_as_configured(demand["tokens"], now)]
        if paced:
            if self._last_429 and (left := self._paused_until - now) > MAX_WAIT_SECONDS:
                code, message = self._last_429.code, self._last_429.message
                raise ModelInvocationError(code, message, status=429, retry_after=left)
            moments += [self._paused_until, self._next_at, *self._room_as_reported(demand)]
        return max(moments) - now

    def _room_as_configured(self, tokens: float, now: float) -> float:
        if not self._tokens_per_minute:
            return now
        while self._last_minute and self._last_minute[0].sent_at <= now - _MINUTE:
            self._last_minute.popleft()
        used = sum(t.used or t.demand["tokens"] for t in self._last_minute if not t.is_throttled)
        is_full = self._last_minute and used + tokens > self._tokens_per_minute
        return self._last_minute[0].sent_at + _MINUTE if is_full else now

    def _room_as_reported(self, demand: Demand) -> list[float]:
        if self._report is None:
            return []
        ticket, moments = self._report[0], []
        for unit, limit, remaining, seconds_to_full in self._report[1]:
            sent_since = self._totals[unit] - ticket.totals[unit]
            lacking = sent_since + demand[unit] - remaining
            if lacking > 0 and remaining < limit:
                refill = seconds_to_full * lacking / (limit - remaining)
                # A longer wait is for the server to ask for, with a 429.
                moments.append(ticket.sent_at + min(refill, seconds_to_full, MAX_WAIT_SECONDS))
        return moments

    def _issue(self, demand: Demand) -> Ticket:
        now = anyio.current_time()
        self._totals = {unit: total + demand[unit] for unit, total in self._totals.items()}
        ticket = Ticket(now, demand, self._totals)
        self._tickets.append(ticket)
        if self._tokens_per_minute:
            self._last_minute.append(ticket)
        if self._rate:
            unit, per_second = self._rate
            gap = ticket.demand[unit] / per_second
            age = max(now - self._paused_until, 0) / (
                _DOUBLING_TIME * max(min(self._pause, 1), gap)
            )
            self._next_at = now + gap * 0.5 ** min(age * age, 60)
        return ticket


class RateLimited(Layer):
    """Waits for the limiter before each attempt, and tells it how the server responded."""

    def __init__(
        self,
        inner: ModelRuntime,
        limiter: RateLimiter,
        counting: TokenCounting,
        *,
        input_excludes_cache: bool,
    ) -> None:
        super().__init__(inner)
        self._limiter = limiter
        self._counting = counting
        self._input_excludes_cache = input_excludes_cache
        self._last_usage = ModelUsage()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        paced = options.paced and not options.has_fallback
        with options.waiting():
            ticket = await self._limiter.admit(self._demand(request), paced=paced)
        if paced:
            options = options._replace(on_allowances=partial(self._limiter.report, ticket))
        try:
            result = await self.inner.invoke(request, options)
        except ModelInvocationError as error:
            if paced and classify(error) is Failure.RATE_LIMIT:
                self._limiter.throttle(ticket, error)
            raise
        self._last_usage = result.usage
        ticket.used = result.usage.total_tokens
        return result

    def _demand(self, request: ModelInvocationRequest) -> Demand:
        """Estimate what a call takes from each limit, supposing that its reply is like the last."""
        sent, cap, last = request_tokens(request), request.max_output_tokens, self._last_usage
        received = min(last.output_tokens or _USUAL_OUTPUT_TOKENS, cap or math.inf)
        uncached = sent
        if last.cache_read_tokens:
            whole = prompt_tokens(last, input_excludes_cache=self._input_excludes_cache)
            uncached = math.ceil(sent * (whole - last.cache_read_tokens) / whole)
        tokens = {
            "input_and_cap": sent + (cap or 0),
            "input_or_cap": max(sent, cap or 0),
            "as_used": uncached + received,
        }[self._counting]
        return {
            "requests": 1,
            "tokens": tokens,
            "input_tokens": uncached,
            "output_tokens": received,
        }
