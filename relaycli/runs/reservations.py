"""Keeping a budget for provider batches, whose cost is known only when all of it is spent."""

from collections.abc import Container

from relaycli.config.schema import ModelProfile
from relaycli.core.events import Events
from relaycli.core.plumbing.text import counted
from relaycli.core.tokens import request_tokens
from relaycli.core.types import ModelInvocationRequest, ModelUsage
from relaycli.engine.budgeted import INPUT_MARGIN, longest_answer
from relaycli.engine.pricing import bill_for
from relaycli.runs.budget import Budget


class Reservations:
    """Sets aside the most that each request of a round can cost.

    That follows from its token cap. With no cap, a first round assumes the longest answer that a
    model can write, and later ones the longest that this model has written.
    """

    def __init__(self, budget: Budget, events: Events) -> None:
        self._budget = budget
        self._events = events
        self._wanted: dict[str, tuple[ModelProfile, int, int | None]] = {}

    def add(self, profile: ModelProfile, row: str, request: ModelInvocationRequest) -> None:
        """Take note of a request that a row wants sent."""
        if self._budget.is_limited:
            self._wanted[row] = (
                profile,
                request_tokens(request, profile.model),
                request.max_output_tokens,
            )

    def admit(self, *, is_awaiting: bool) -> Container[str] | None:
        """Return the rows for which those before them leave room, or `None` if there is no limit.

        While a batch of an earlier run is awaited, what is left is not known, so none is admitted.
        """
        if not self._budget.is_limited:
            return None
        wanted, self._wanted = self._wanted, {}
        admitted, left = set(), 0 if is_awaiting else self._budget.left
        for row, (profile, input_tokens, cap) in wanted.items():
            if left <= 0:
                break
            admitted.add(row)
            output_tokens = cap or self._budget.longest_answer or longest_answer(profile)
            usage = ModelUsage(
                input_tokens=INPUT_MARGIN * input_tokens, output_tokens=output_tokens
            )
            left -= max(bill_for(profile, usage, batched=True).usd, self._budget.dearest_call)
        if 0 < len(admitted) < len(wanted):
            self._events.notice(
                f"The budget has room for {len(admitted):,} of {counted(len(wanted), 'request')} if"
                " their answers are long. More follow once their cost is known."
            )
        return admitted
