"""A run's budget."""

import math

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.engine.pricing import Bill, has_price
from relaycli.engine.runner import Runner


class Budget:
    """What a run has spent, and the amount in dollars past which it starts nothing more."""

    def __init__(self, max_cost: float | None = None) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise UsageError(f"max_cost must be 0 or more, not {max_cost!r}")
        self.limit = math.inf if max_cost is None else max_cost
        self.bill = Bill()

    @property
    def is_limited(self) -> bool:
        return self.limit < math.inf

    @property
    def left(self) -> float:
        """The dollars that remain. After a reply of unknown cost, none are known to."""
        return 0 if self.bill.unpriced_calls and self.is_limited else self.limit - self.bill.usd

    @property
    def is_spent(self) -> bool:
        return self.left <= 0

    @property
    def stop_reason(self) -> str:
        """Why it counts as spent."""
        unknown = "a reply came with no usage to price, or with a charge that has no listed price"
        return unknown if self.bill.unpriced_calls else "it is spent"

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
