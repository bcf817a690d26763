"""A run's budget: what it has spent, and the room that calls in flight hold."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property

import anyio

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import RequestCancelledError, UsageError
from relaycli.core.events import Charge, Event
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationResult, ModelUsage
from relaycli.engine.budgeted import INPUT_MARGIN, LONGEST_ANSWER_TOKENS
from relaycli.engine.pricing import Bill, has_price, prompt_size
from relaycli.engine.runner import Runner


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
        self._dearest_reply: ModelInvocationResult | None = None
        self._has_refused = False
        self._reserved: dict[anyio.Event, float] = {}
        """The most that each call in flight can cost, by an event that is set when it ends."""

    def note(self, event: Event) -> None:
        """Listen to the run's events."""
        before = self.bill.usd
        self.bill.note(event)
        if not isinstance(event, Charge):
            return
        self.longest_answer = max(self.longest_answer, event.reply.usage.output_tokens or 0)
        cost = self.bill.usd - before
        if cost > self.dearest_call:
            self.dearest_call, self._dearest_reply = cost, event.reply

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
        self, least: float, most: float | None, options: ModelInvocationOptions
    ) -> AsyncIterator[None]:
        """Wait until a call fits beside those in flight, even if all cost their most.

        A call that is alone needs room only for its `least`. So just that one can pass the limit.
        `most` is `None` for a program's call. Raises `RequestCancelledError` if it does not fit.
        """
        ended = anyio.Event()
        with options.waiting():
            async with self._line:
                while (
                    self.is_limited
                    and self._reserved
                    and sum(self._reserved.values()) + self._reserve(most) > self.left
                ):
                    await next(iter(self._reserved)).wait()
                if self.is_spent or least > self.left:
                    self._has_refused = True
                    raise RequestCancelledError
                self._reserved[ended] = self._reserve(most)
        try:
            yield
        finally:
            del self._reserved[ended]
            ended.set()

    def _reserve(self, most: float | None) -> float:
        if most is not None:
            return max(most, self.dearest_call)
        if self._dearest_reply is None or not self.is_limited:
            return math.inf
        # Nothing is known of it, so it is taken for the dearest call with the longest answer.
        usage = ModelUsage(
            input_tokens=INPUT_MARGIN * prompt_size(self._dearest_reply),
            output_tokens=LONGEST_ANSWER_TOKENS,
        )
        longest = Bill.of([self._dearest_reply.replace(usage=usage)])
        return math.inf if longest.unpriced_calls else longest.usd

    @cached_property
    def _line(self) -> anyio.Lock:
        """Calls are let through in turn, so that cheap ones do not starve a dear one."""
        return anyio.Lock(fast_acquire=True)
