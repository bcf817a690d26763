"""`Run`: one job, from its first call to its last."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from relaycli.core.errors import BudgetError, RequestCancelledError
from relaycli.core.events import Ended, Events
from relaycli.core.exit_codes import exit_code
from relaycli.core.plumbing.limits import DEFAULT_WAIT_SECONDS
from relaycli.core.runtime import CancelToken, PromptReuse
from relaycli.engine.history import MessageLike
from relaycli.engine.runner import Runner, turn_context
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.turn import Turn
from relaycli.runs.budget import Budget
from relaycli.runs.reporting import Reporting, reporting_to

if TYPE_CHECKING:
    from relaycli.runs.map import Map


class Run:
    """Owns what all calls of a job share: the budget, the events, and the tokens that stop them.

    Once `stop` is cancelled nothing more is sent, and calls in flight finish. `cancel` drops them
    too. `wait` is the longest time, in seconds, for which a map sits out a rate limit or an outage.
    Enter it with `with`. Blocks may nest, and the run ends with the outermost.
    """

    def __init__(
        self,
        max_cost: float | None = None,
        wait: float = DEFAULT_WAIT_SECONDS,
        cancel: CancelToken | None = None,
    ) -> None:
        self.budget = Budget(max_cost)
        self.events = Events(self.budget.note)
        self.stop = CancelToken()
        self.cancel = cancel
        self.wait = wait
        self._exit_code = 0
        self._depth = 0

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.events.emit(Ended(exit_code(error) if error else self._exit_code))

    def exits_with(self, code: int) -> int:
        """Set the exit code with which the run ends, and return it."""
        self._exit_code = code
        return code

    def turn(
        self,
        runner: Runner,
        options: SessionOptions,
        messages: Iterable[MessageLike],
        recipe: str = "",
        reuse: PromptReuse | None = None,
    ) -> Turn:
        """Set up a single turn as part of this run. Nothing is sent until it is run."""
        context = turn_context(runner, options.profile)
        context = context._replace(
            runtime=Reporting(context.runtime, self.events, recipe), reuse=reuse
        )
        return Turn(context, reporting_to(self.events, options), messages, wind_down=self.stop)

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """Raise `BudgetError` from the block if it needs a call once the budget is spent."""

        def stop_if_spent(_: object = None) -> None:
            if self.budget.is_spent:
                self.stop.cancel()

        stop_if_spent()
        try:
            with self.events.listening(stop_if_spent):
                yield
        except RequestCancelledError as stopped:
            if not self.budget.is_spent or (self.cancel and self.cancel.cancelled):
                raise
            error = BudgetError(self.budget.stop_reason)
            error.messages, error.usage = stopped.messages, stopped.usage
            error.replies = stopped.replies
            raise error from None

    def map(self, concurrency: int, recipe: str = "", *, provider_batch: bool = False) -> "Map":
        """Set up a map over many items. With `provider_batch`, its calls go to a batch service."""
        if provider_batch:
            from relaycli.runs.provider_batch import ProviderBatchMap

            return ProviderBatchMap(self, recipe)
        from relaycli.runs.map import Map

        return Map(self, recipe, concurrency)
