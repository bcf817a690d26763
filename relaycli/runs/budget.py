"""A run's budget, and the layer that holds each call to it."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property

import anyio

from relaycli.config.schema import ModelProfile
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import RequestCancelledError, UsageError
from relaycli.core.events import Charge, Event
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.engine.pricing import Bill, has_price
from relaycli.engine.runner import Runner

LONGEST_ANSWER_TOKENS = 128_000
# What a call may take beside an estimate of its input, and beside the largest call so far.
_INPUT_MARGIN, _MARGIN = 2, 4


class Budget:
    """What a run has spent, and the amount in dollars that its calls have to fit."""

    def __init__(self, max_cost: float | None = None) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise UsageError(f"max_cost must be 0 or more, not {max_cost!r}")
        self.limit = math.inf if max_cost is None else max_cost
        self.bill = Bill()
        self.dearest_call = 0.0
        self.longest_answer = 0
        """In tokens."""
        self._has_refused = False
        self._reserved: dict[anyio.Event, float] = {}
        """The most that each call in flight can cost, by an event that is set when it ends."""

    def note(self, event: Event) -> None:
        """Listen to the run's events."""
        before = self.bill.usd
        self.bill.note(event)
        if isinstance(event, Charge):
            self.dearest_call = max(self.dearest_call, self.bill.usd - before)
            self.longest_answer = max(self.longest_answer, event.reply.usage.output_tokens or 0)

    @property
    def is_limited(self) -> bool:
        return self.limit < math.inf

    @property
    def left(self) -> float:
        """The dollars that remain. After a reply of unknown cost, none are known to."""
        if self.bill.unpriced_calls and self.is_limited:
            return 0
        return self.limit - self.bill.usd

    @property
    def is_spent(self) -> bool:
        return self._has_refused or self.left <= 0

    @property
    def stop_reason(self) -> str:
        """Why it counts as spent."""
        if self.bill.unpriced_calls:
            return "a reply came with no usage to price, or with a charge that has no listed price"
        return "it is spent" if self.left <= 0 else "the next call would pass it"

    def require_prices(self, runner: Runner, target: str) -> None:
        """Raise `UsageError` if the limit could not be kept on `target`, for lack of a price."""
        if not 0 < self.limit < math.inf:
            return
        for name, profile in runner.candidates(target).items():
            if not has_price(profile):
                raise UsageError(
                    advised(
                        Advice.NEEDS_PRICE,
                        f" for {name}, and none is known. "
                        "Give its profile `costs: {input_per_1m: …, output_per_1m: …}`.",
                    )
                )

    @asynccontextmanager
    async def room_for(
        self, least: float, most: Callable[[], float], options: ModelInvocationOptions
    ) -> AsyncIterator[None]:
        """Wait until a call fits beside those in flight, even if all cost their most.

        A call that is alone needs room only for its `least`. So just that one can pass the limit.
        Raises `RequestCancelledError` if the call does not fit.
        """
        ended = anyio.Event()
        with options.waiting():
            async with self._line:
                while (
                    self.is_limited
                    and self._reserved
                    and sum(self._reserved.values()) + most() > self.left
                ):
                    await next(iter(self._reserved)).wait()
                if self.is_spent or least > self.left:
                    self._has_refused = True
                    raise RequestCancelledError
                self._reserved[ended] = most()
        try:
            yield
        finally:
            del self._reserved[ended]
            ended.set()

    def most_for_unknown_call(self) -> float:
        """Return the most that a call can be expected to cost, if nothing is known of it."""
        return _MARGIN * self.dearest_call if self.bill.calls else math.inf

    @cached_property
    def _line(self) -> anyio.Lock:
        """Calls are let through in turn, so that cheap ones do not starve a dear one."""
        return anyio.Lock(fast_acquire=True)


class Budgeted(Layer):
    """Sends a call only if the budget has room for it. `profiles` may answer it."""

    def __init__(self, inner: ModelRuntime, budget: Budget, profiles: list[ModelProfile]) -> None:
        super().__init__(inner)
        self._budget = budget
        self._profiles = profiles

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        budget, tokens = self._budget, request_tokens(request)

        def most() -> float:
            longest = _MARGIN * budget.longest_answer or LONGEST_ANSWER_TOKENS
            costs = [
                _cost(each, _INPUT_MARGIN * tokens, _cap(each, request) or longest)
                for each in self._profiles
            ]
            return max(budget.dearest_call, *costs)

        # A shared prefix may be read from the provider's cache, and files may go as text.
        is_priced_in_full = not (options._context.reuse or request.files)
        least = _cost(self._profiles[0], tokens, 0) if is_priced_in_full else 0
        async with budget.room_for(least, most, options):
            return await self.inner.invoke(request, options)


def _cap(profile: ModelProfile, request: ModelInvocationRequest) -> int | None:
    return request.max_output_tokens or profile.max_output_tokens


def _cost(profile: ModelProfile, input_tokens: int, output_tokens: int) -> float:
    from relaycli.runs.estimate import bill_for

    usage = ModelUsage(input_tokens=input_tokens, output_tokens=output_tokens)
    return bill_for(profile, usage, batched=False).usd
